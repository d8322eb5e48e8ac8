import pickle
from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rank_runners import local_ranks, on_threads

import unisono


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c, a: c.all_reduce(a, "total"), "op must be 'sum'.* not 'total'"),
        (lambda c, a: c.all_reduce(a, None), "op must be"),
        (lambda c, a: c.all_reduce(a, unisono.ScaledSum("2")), "scale must be"),
        (lambda c, a: c.all_reduce(a, stream="default"), "stream must be"),
        (lambda c, a: c.async_.all_reduce(a, np.add), "only in synchronous calls"),
        (lambda c, a: c.async_.broadcast(a, 1.0), "root must be an integer, not 1.0"),
        (lambda c, a: c.broadcast(a, 2**40), "root must be an integer in range"),
        (lambda c, a: c.broadcast(a, 2), "root"),
        (lambda c, a: c.all_gather(a, counts=[3, -1]), r"counts\[1\] must be a size, not -1"),
        (lambda c, a: c.all_gather(a, counts=2), "counts must be a sequence"),
        (lambda c, a: c.all_gather(a, offsets=[0, 1]), "offsets needs counts"),
        (lambda c, a: c.all_to_all(a, a.copy(), counts=[1, 1]), "out_counts"),
        (lambda c, a: c.all_reduce_parts([a, b"1"]), r"arrays\[1\] is read-only"),
        (lambda c, a: c.all_reduce_parts([]), "empty"),
        (lambda c, a: c.all_reduce_parts([a], streams=[]), "one entry for each"),
        (lambda c, a: c.split("red"), "color must be an integer"),
        (lambda c, a: c.reject("no batch"), "no batch"),
    ],
)
def test_a_bad_argument_fails_every_rank_and_harms_none(call, cause):
    bad, good = local_ranks(2)
    array = np.ones(2)
    work = good.async_.barrier()
    with pytest.raises(unisono.InvalidArgument, match=cause):
        call(bad, array)
    with pytest.raises(unisono.MismatchError, match=f"(?s)rank 0.*{cause}"):
        work.wait()
    good.async_.all_reduce(np.ones(2))
    bad.all_reduce(array)
    assert_array_equal(array, 2)


def test_a_bad_send_involves_no_peer():
    first, second = local_ranks(2)
    work = second.async_.barrier()
    with pytest.raises(unisono.InvalidArgument, match="destination"):
        first.send(b"x", None)
    first.barrier()
    assert work.wait()


@pytest.mark.parametrize(
    ("broken", "error", "cause"),
    [
        (lambda a, b: 1 // 0, ZeroDivisionError, "by zero"),
        (lambda a, b: a.astype("f"), unisono.InvalidArgument, "like its arguments"),
        (lambda a, b: None, unisono.InvalidArgument, "the result of op"),
    ],
)
def test_a_callable_that_fails_on_one_rank_fails_all(broken, error, cause):
    def body(comm):
        with pytest.raises(error if comm.rank == 0 else unisono.MismatchError, match=cause):
            comm.all_reduce(np.ones(100_000), broken if comm.rank == 0 else np.add)
        comm.barrier()

    on_threads(2, body)


def test_a_time_out_names_the_rank_and_survives_pickling():
    first, _stalled = unisono.Communicator.in_process(2, timeout=timedelta(seconds=2))
    assert first.timeout == 2
    first.timeout = 0.05
    with pytest.raises(TimeoutError, match="rank 1") as caught:
        first.barrier()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.rank, str(copy)) == (unisono.TimeoutError, 1, str(caught.value))
    assert isinstance(copy, unisono.PeerError)


@pytest.mark.parametrize("timeout", [-1, float("nan"), "5"])
def test_bad_time_outs(timeout):
    with pytest.raises(unisono.InvalidArgument, match="timeout must be"):
        unisono.Communicator.in_process(1, timeout=timeout)


def test_abort():
    first, second = local_ranks(2)
    second.abort("out of data")
    with pytest.raises(unisono.PeerError, match="out of data") as caught:
        first.barrier()
    assert caught.value.rank == 1
    with pytest.raises(unisono.AbortedError):
        second.barrier()


def test_a_with_block_closes():
    with local_ranks(1)[0] as comm:
        assert repr(comm) == "<unisono.Communicator: rank 0 of 1>"
    with pytest.raises(unisono.AbortedError):
        comm.barrier()
    comm.close()


def test_an_exception_in_a_with_block_aborts():
    first, second = local_ranks(2)
    with pytest.raises(ValueError, match="bad batch"), second:
        raise ValueError("bad batch")
    with pytest.raises(unisono.PeerError, match="ValueError: bad batch"):
        first.barrier()
