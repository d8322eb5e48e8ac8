import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rank_runners import on_threads

import unisono

SIZE = 3
COUNTS = [2, 0, 3]


def data(rank, count=6):
    return np.arange(count, dtype=np.int32) + 10 * rank + 1


def everyone(count=6):
    return np.stack([data(rank, count) for rank in range(SIZE)])


def zeros(count):
    return np.zeros(count, np.int32)


class Form:
    """A communicator's calls in one of their forms, made to finish before they return."""

    def __init__(self, comm, form):
        self.comm, self.form = comm, form

    def __getattr__(self, name):
        def call(*args, **kwargs):
            group = unisono.Group()
            calls = {
                "sync": self.comm,
                "blocking": self.comm.blocking,
                "async": self.comm.async_,
                "group": group.on(self.comm),
            }[self.form]
            result = getattr(calls, name)(*args, **kwargs)
            if self.form == "async":
                assert result.wait() is True
            else:
                assert result is None
            group.run()

        return call


@pytest.fixture(params=["sync", "blocking", "async", "group"])
def run(request):
    return lambda body: on_threads(SIZE, lambda comm: body(Form(comm, request.param), comm.rank))


def test_all_reduce(run):
    def body(comm, rank):
        array, out = data(rank), zeros(6)
        comm.all_reduce(array, "max", out=out)
        assert_array_equal(out, everyone().max(0))
        assert_array_equal(array, data(rank))
        comm.barrier()
        comm.all_reduce(array)
        assert_array_equal(array, everyone().sum(0))

    run(body)


def test_all_reduce_parts(run):
    def body(comm, rank):
        parts = [data(rank), 2 * data(rank)]
        comm.all_reduce_parts(parts)
        assert_array_equal(parts, [3 * everyone().sum(0)] * 2)

    run(body)


def test_reduce(run):
    def body(comm, rank):
        array, out = data(rank), zeros(6) if rank == 2 else None
        comm.reduce(array, 2, "min", out=out)
        comm.reduce(array, root=1)
        assert_array_equal(array, everyone().sum(0) if rank == 1 else data(rank))
        return out

    assert_array_equal(run(body)[2], data(0))


def test_broadcast(run):
    def body(comm, rank):
        array, out = data(rank), zeros(6)
        comm.broadcast(array if rank == 1 else None, 1, out=out)
        comm.broadcast(array, root=2)
        assert_array_equal([out, array], [data(1), data(2)])

    run(body)


def test_all_gather(run):
    def body(comm, rank):
        out, in_place = np.zeros((2, SIZE, 6), np.int32)
        comm.all_gather(data(rank), out)
        in_place[rank] = data(rank)
        comm.all_gather(in_place)
        assert_array_equal([out, in_place], [everyone()] * 2)

        packed, placed = zeros(5), zeros(6)
        comm.all_gather(data(rank, COUNTS[rank]), packed, counts=COUNTS)
        comm.all_gather(
            data(rank, COUNTS[rank]), placed, counts=np.array(COUNTS), offsets=(4, 0, 0)
        )
        assert_array_equal(packed, [1, 2, 21, 22, 23])
        assert_array_equal(placed, [21, 22, 23, 0, 1, 2])

    run(body)


def test_reduce_scatter(run):
    def body(comm, rank):
        array, out, uneven = data(rank), zeros(2), zeros(COUNTS[rank])
        comm.reduce_scatter(array, out)
        assert_array_equal(out, everyone().sum(0).reshape(SIZE, 2)[rank])
        comm.reduce_scatter(array, uneven, "max", counts=COUNTS, offsets=[4, 0, 1])
        assert_array_equal(uneven, [[25, 26], [], [22, 23, 24]][rank])
        comm.reduce_scatter(array)
        assert_array_equal(array.reshape(SIZE, 2)[rank], out)

    run(body)


def test_gather(run):
    def body(comm, rank):
        even, uneven = (zeros((SIZE, 6)), zeros(5)) if rank == 1 else (None, None)
        comm.gather(data(rank), even, 1)
        comm.gather(data(rank, COUNTS[rank]), uneven, 1, counts=COUNTS if rank == 1 else ())
        return even, uneven

    even, uneven = run(body)[1]
    assert_array_equal(even, everyone())
    assert_array_equal(uneven, [1, 2, 21, 22, 23])


def test_scatter(run):
    def body(comm, rank):
        even, uneven = zeros(6), zeros(COUNTS[rank])
        comm.scatter(everyone() if rank == 2 else None, even, 2)
        comm.scatter(data(0, 5) if rank == 0 else None, uneven, counts=COUNTS)
        assert_array_equal(even, data(rank))
        assert_array_equal(uneven, [[1, 2], [], [3, 4, 5]][rank])

    run(body)


def test_all_to_all(run):
    def body(comm, rank):
        array, out = data(rank, SIZE), zeros(SIZE)
        comm.all_to_all(array, out)
        comm.all_to_all(array)
        assert_array_equal([out, array], [everyone()[:, rank]] * 2)

        out = zeros((SIZE, COUNTS[rank]))
        comm.all_to_all(
            data(rank),
            out,
            counts=COUNTS,
            offsets=[4, 0, 0],
            out_counts=[COUNTS[rank]] * SIZE,
            out_offsets=[COUNTS[rank] * block for block in (2, 1, 0)],
        )
        assert_array_equal(out, everyone()[::-1, [[4, 5], [], [0, 1, 2]][rank]])

    run(body)


def test_scans(run):
    def body(comm, rank):
        array, out = data(rank), zeros(6)
        comm.exclusive_scan(array, out=out)
        comm.inclusive_scan(array, "product")
        assert_array_equal(out, everyone()[:rank].sum(0))
        assert_array_equal(array, everyone()[: rank + 1].prod(0))

    run(body)


@pytest.mark.parametrize(
    ("op", "combine"),
    [
        ("sum", np.add),
        ("product", np.multiply),
        ("prod", np.multiply),
        ("min", np.minimum),
        ("max", np.maximum),
        ("bit_and", np.bitwise_and),
        ("bit_or", np.bitwise_or),
        ("bit_xor", np.bitwise_xor),
        (np.subtract, np.subtract),
        (lambda a, b: 2 * a - b, lambda a, b: 2 * a - b),
    ],
)
@pytest.mark.parametrize("count", [6, 100_000])
def test_operators(op, combine, count):
    def body(comm):
        array = data(comm.rank, count)
        comm.all_reduce(array, op=op)
        return array

    assert_array_equal(on_threads(SIZE, body), [functools.reduce(combine, everyone(count))] * SIZE)


@pytest.mark.parametrize("op", ["average", "avg", "mean"])
def test_average(op):
    def body(comm):
        array = np.array([comm.rank**2], np.float64)
        comm.all_reduce(array, op)
        return array[0]

    assert on_threads(SIZE, body) == [5 / 3] * SIZE


def test_scaled_sum_takes_each_ranks_own_scale():
    def body(comm):
        reals, integers = np.ones(2), np.ones(2, np.int64)
        comm.all_reduce(reals, unisono.ScaledSum([0.5, np.float32(0.25), 2][comm.rank]))
        comm.all_reduce(integers, unisono.ScaledSum([2**60, np.int64(2**55 + 1), 2][comm.rank]))
        assert_array_equal(reals, 2.75)
        assert_array_equal(integers, 2**60 + 2**55 + 3)

    on_threads(SIZE, body)


def test_a_callable_may_keep_its_arguments():
    kept = []

    def add(a, b):
        kept.append((a, a.copy()))
        return a + b

    def body(comm):
        for step in range(4):
            comm.all_reduce(data(comm.rank + step), add)

    on_threads(2, body)
    assert kept
    for argument, copy in kept:
        assert_array_equal(argument, copy)


def test_send_and_recv():
    def body(comm):
        if comm.rank == 1:
            comm.send(data(1), 0, tag=7)
            comm.send(data(2), destination=0)
            return
        first, second = zeros((2, 6))
        assert comm.recv(second) == 1
        assert comm.blocking.recv(first, 1, 7) == 1
        assert_array_equal([first, second], [data(1), data(2)])

    on_threads(2, body)


def test_split_and_subgroup():
    def body(comm):
        pair = comm.split(None if comm.rank == 1 else 0, key=-comm.rank)
        if comm.rank == 1:
            return pair
        with pair, comm.subgroup([0, 2]) as same:
            array = data(comm.rank)
            pair.broadcast(array, 0)
            same.all_reduce(array)
            assert_array_equal(array, 2 * data(2))
            return pair.rank, pair.size, same.rank

    assert on_threads(SIZE, body) == [(1, 2, 0), None, (0, 2, 1)]
