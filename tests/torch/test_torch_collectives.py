"""Every collective, across shapes, dtypes, layouts and operators."""

import functools
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch import Tensor
from torch_ranks import Rank, all_gather_flat, assert_same, reduce_scatter_flat


class Case:
    """Makes each collective's tensors in one layout, calls it, and checks the outputs."""

    def __init__(
        self,
        rank: Rank,
        shape: Any = (4, 5),
        dtype: torch.dtype = torch.float32,
        layout: Callable[[Tensor], Tensor] = torch.clone,
        async_op: bool = False,
    ) -> None:
        self.rank, self.me, self.dtype = rank, rank.index, dtype
        self.shape = shape if callable(shape) else lambda _block: shape
        self.layout, self.async_op = layout, async_op

    def block(self, source: int, block: int) -> Tensor:
        return self.rank.data(100 * source + block, self.shape(block), self.dtype)

    def own_blocks(self) -> list[Tensor]:
        return [self.block(r, r) for r in self.rank.all]

    def sent(self) -> list[Tensor]:
        return [self.block(self.me, r) for r in self.rank.all]

    def received(self, block: int) -> list[Tensor]:
        return [self.block(r, block) for r in self.rank.all]

    def blank(self, like: Tensor) -> Tensor:
        return self.layout(self.rank.data(9999, like.shape, self.dtype))

    def call(self, collective: Callable[..., Any], *arguments: Any) -> None:
        work = collective(*arguments, async_op=self.async_op)
        if self.async_op:
            work.wait()

    def check(self, collective: Callable[..., Any], sent: Any, expected: Any) -> None:
        def each(function: Callable[[Tensor], Tensor], value: Any) -> Any:
            return [function(x) for x in value] if isinstance(value, list) else function(value)

        output, inputs = each(self.blank, expected), each(self.layout, sent)
        self.call(collective, output, inputs)
        for actual, wanted in [(output, expected), (inputs, sent)]:
            pairs = (
                [(actual, wanted)] if torch.is_tensor(wanted) else zip(actual, wanted, strict=True)
            )
            for pair in pairs:
                assert_same(*pair)

    def broadcast(self) -> None:
        data = self.layout(self.block(self.me, 0))
        self.call(dist.broadcast, data, 1)
        assert_same(data, self.block(1, 0))

    def all_gather(self) -> None:
        self.check(dist.all_gather, self.block(self.me, self.me), self.own_blocks())

    def all_gather_flat(self) -> None:
        self.check(all_gather_flat, self.block(self.me, self.me), _joined(self.own_blocks()))

    def gather(self) -> None:
        def to_last(outputs: list[Tensor], data: Tensor, async_op: bool) -> Any:
            return dist.gather(data, outputs or None, self.rank.last, async_op=async_op)

        expected = self.own_blocks() if self.me == self.rank.last else []
        self.check(to_last, self.block(self.me, self.me), expected)

    def scatter(self) -> None:
        def from_one(output: Tensor, inputs: list[Tensor], async_op: bool) -> Any:
            return dist.scatter(output, inputs or None, 1, async_op=async_op)

        self.check(from_one, self.sent() if self.me == 1 else [], self.block(1, self.me))

    def all_to_all(self) -> None:
        self.check(dist.all_to_all, self.sent(), self.received(self.me))

    def all_to_all_single(self) -> None:
        self.check(dist.all_to_all_single, _joined(self.sent()), _joined(self.received(self.me)))

    def send_recv(self) -> None:
        def ring(output: Tensor, data: Tensor, async_op: bool) -> Any:
            receive = dist.irecv(output, self.rank.left)
            dist.send(data, self.rank.right)
            return receive if async_op else receive.wait()

        self.check(ring, self.block(self.me, 0), self.block(self.rank.left, 0))

    def all_reduce(self) -> None:
        data = self.layout(self.block(self.me, 0))
        self.call(dist.all_reduce, data)
        assert_same(data, sum(self.received(0)))

    def reduce(self) -> None:
        data = self.layout(self.block(self.me, 0))
        self.call(dist.reduce, data, 1)
        assert_same(data, sum(self.received(0)) if self.me == 1 else self.block(self.me, 0))

    def reduce_scatter(self) -> None:
        self.check(dist.reduce_scatter, self.sent(), sum(self.received(self.me)))

    def reduce_scatter_flat(self) -> None:
        total = torch.atleast_1d(sum(self.received(self.me)))
        self.check(reduce_scatter_flat, _joined(self.sent()), total)


def _joined(blocks: list[Tensor]) -> Tensor:
    return torch.cat([torch.atleast_1d(block).cpu() for block in blocks]).to(blocks[0].device)


def _column_major(tensor: Tensor) -> Tensor:
    return tensor.mT.contiguous().mT


MOVES = ["broadcast", "all_gather", "all_gather_flat", "gather", "scatter", "all_to_all"]
MOVES += ["all_to_all_single", "send_recv"]
EVERYTHING = [*MOVES, "all_reduce", "reduce", "reduce_scatter", "reduce_scatter_flat"]


@pytest.mark.parametrize("name", EVERYTHING)
def test_shapes(rank: Rank, name: str) -> None:
    for shape in [(), (0,), (2, 0), (1,), (7, 3), (70_001,)]:
        for async_op in [False, True]:
            getattr(Case(rank, shape, async_op=async_op), name)()


DTYPES = ["bool", "uint8", "int16", "uint32", "int64", "float16", "bfloat16", "float64"]
DTYPES += ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "complex64", "complex128"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_dtype_moves(rank: Rank, dtype: str) -> None:
    for name in MOVES:
        getattr(Case(rank, dtype=getattr(torch, dtype)), name)()


@pytest.mark.parametrize("name", EVERYTHING)
@pytest.mark.parametrize("async_op", [False, True])
def test_strides_are_matched_by_index(rank: Rank, name: str, async_op: bool) -> None:
    frames = []

    def with_gaps(tensor: Tensor) -> Tensor:
        frame = tensor.new_full((2 * tensor.numel() + 1,), -1)
        frames.append(frame)
        return frame[1::2].view(tensor.shape).copy_(tensor)

    layouts = [torch.clone, _column_major, with_gaps]
    for shift, shape in enumerate([(4, 5), (4, 5), (150, 130)]):
        layout = layouts[(rank.index + shift) % 3]
        getattr(Case(rank, shape, layout=layout, async_op=async_op), name)()
    assert all((frame[::2] == -1).all() for frame in frames), "the gaps were written"


@pytest.mark.parametrize("name", ["all_gather", "reduce_scatter", "all_to_all"])
def test_uneven_lists(rank: Rank, name: str) -> None:
    getattr(Case(rank, lambda block: (4 * block, 3)), name)()


def test_split_sizes(rank: Rank) -> None:
    case = Case(rank, lambda block: (4 * block, 3))
    rows_out, rows_in = [4 * rank.index] * rank.size, [4 * r for r in rank.all]
    split = functools.partial(
        dist.all_to_all_single, output_split_sizes=rows_out, input_split_sizes=rows_in
    )
    case.check(split, _joined(case.sent()), _joined(case.received(rank.index)))


def test_in_place_forms(rank: Rank) -> None:
    case = Case(rank)
    flat = _joined(case.sent())
    dist.all_to_all_single(flat, flat)
    assert_same(flat, _joined(case.received(rank.index)))

    chunks = list(flat.chunk(rank.size))
    for gather, output in [(all_gather_flat, flat), (dist.all_gather, chunks)]:
        flat.copy_(_joined(case.sent()))
        gather(output, chunks[rank.index])
        assert_same(flat, _joined(case.own_blocks()))
    for scatter, inputs in [(reduce_scatter_flat, flat), (dist.reduce_scatter, chunks)]:
        flat.copy_(_joined(case.sent()))
        scatter(chunks[rank.index], inputs)
        assert_same(chunks[rank.index], sum(case.received(rank.index)))


@pytest.mark.parametrize("async_op", [False, True])
def test_an_input_may_overlap_its_output_anywhere(rank: Rank, async_op: bool) -> None:
    def call(function: Any, *arguments: Any) -> None:
        flat.copy_(_joined(case.sent()))
        if work := function(*arguments, async_op=async_op):
            work.wait()

    case = Case(rank)
    flat = _joined(case.sent())
    chunks = list(flat.chunk(rank.size))
    other = chunks[rank.right]
    gathered = _joined([case.received((peer + 1) % rank.size)[peer] for peer in rank.all])
    for gather, output in [(all_gather_flat, flat), (dist.all_gather, chunks)]:
        call(gather, output, other)
        assert_same(flat, gathered)
    for scatter, inputs in [(reduce_scatter_flat, flat), (dist.reduce_scatter, chunks)]:
        call(scatter, other, inputs)
        assert_same(other, sum(case.received(rank.index)))

    at_root = chunks if rank.index == 1 else None
    call(dist.scatter, other, at_root, 1)
    assert_same(other, case.received(rank.index)[1])
    call(dist.gather, other, at_root, 1)
    assert_same(flat, gathered if at_root else _joined(case.sent()))


def test_parameters_and_inference_tensors_are_outputs(rank: Rank) -> None:
    with torch.inference_mode():
        frozen = _column_major(rank.data(rank.index, (4, 5)))
    for tensor in [frozen, torch.nn.Parameter(_column_major(rank.data(rank.index, (4, 5))))]:
        dist.broadcast(tensor, 0, async_op=True).wait()
        assert_same(tensor, rank.data(0, (4, 5)))


FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
OPERATORS = {
    "SUM": (torch.add, [*FLOATS, *INTEGERS, torch.bool, torch.complex64]),
    "PRODUCT": (torch.mul, [torch.float16, torch.float64, *INTEGERS, torch.bool]),
    "MIN": (torch.minimum, [*FLOATS, *INTEGERS, torch.bool]),
    "MAX": (torch.maximum, [*FLOATS, *INTEGERS, torch.bool]),
    "BAND": (torch.bitwise_and, [*INTEGERS, torch.bool]),
    "BOR": (torch.bitwise_or, [*INTEGERS, torch.bool]),
    "BXOR": (torch.bitwise_xor, [*INTEGERS, torch.bool]),
}


def _check_reductions(rank: Rank, op: Any, inputs: list[Tensor], expected: Tensor) -> None:
    data = inputs[rank.index].clone()
    share = torch.empty_like(data.chunk(rank.size)[0])
    reduce_scatter_flat(share, data, op)
    dist.all_reduce(data, op)
    assert_same(data, expected)
    assert_same(share, expected.chunk(rank.size)[rank.index])


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(rank: Rank, name: str) -> None:
    fold, dtypes = OPERATORS[name]
    for dtype in dtypes:
        inputs = rank.inputs(41 * rank.size, dtype)
        _check_reductions(
            rank, getattr(dist.ReduceOp, name), inputs, functools.reduce(fold, inputs)
        )


def test_average_and_premultiplied_sum(rank: Rank) -> None:
    premul_sum = getattr(dist, "_make_nccl_premul_sum", None) or dist.ReduceOp.PREMUL_SUM
    for dtype in FLOATS:
        inputs = rank.inputs(41 * rank.size, dtype)
        total = sum(x.cpu().double() for x in inputs)
        _check_reductions(rank, dist.ReduceOp.AVG, inputs, (total / rank.size).to(dtype))
        for factor in [0.25, torch.tensor([0.25], dtype=dtype, device=rank.device)]:
            _check_reductions(rank, premul_sum(factor), inputs, (total / 4).to(dtype))


def test_sums_are_chained_in_rank_order_and_rounded_once(rank: Rank) -> None:
    for dtype in [torch.float32, torch.bfloat16]:
        noise = [(rank.data(r, 3000 * rank.size) / 7).to(dtype) for r in rank.all]
        _check_reductions(rank, dist.ReduceOp.SUM, noise, sum(x.float() for x in noise).to(dtype))


@pytest.mark.parametrize("name", ["SUM", "MIN", "MAX"])
def test_nan_reaches_every_rank(rank: Rank, name: str) -> None:
    inputs = rank.inputs(4 * rank.size)
    for index, data in enumerate(inputs):
        data[3 * index] = torch.nan
    expected = functools.reduce(OPERATORS[name][0], inputs)
    _check_reductions(rank, getattr(dist.ReduceOp, name), inputs, expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_coalesced_forms(rank: Rank) -> None:
    inputs = [rank.inputs(count * rank.size) for count in [1, 300, 7]]
    mine = [everyone[rank.index] for everyone in inputs]

    totals = [x.clone() for x in mine]
    dist.all_reduce_coalesced(totals)
    assert_same(totals, [sum(everyone) for everyone in inputs])

    lists = [[torch.empty_like(x) for x in mine] for _ in rank.all]
    dist.all_gather_coalesced(lists, mine)
    assert_same(lists, [[everyone[r] for everyone in inputs] for r in rank.all])

    for collective, expected in [
        (all_gather_flat, [torch.cat(everyone) for everyone in inputs]),
        (reduce_scatter_flat, [total.chunk(rank.size)[rank.index] for total in totals]),
    ]:
        for device in [None, rank.device]:
            outputs = [torch.empty_like(x) for x in expected]
            with dist._coalescing_manager(device=device, async_ops=True) as manager:
                for output, data in zip(outputs, mine, strict=True):
                    collective(output, data)
            manager.wait()
            assert_same(outputs, expected)


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="this torch has no gather_single")
def test_gather_into_one_tensor(rank: Rank) -> None:
    output = torch.empty(11 * rank.size, device=rank.device) if rank.index == 1 else None
    dist.gather_single(rank.data(rank.index), output, dst=1)
    if output is not None:
        assert_same(output, torch.cat(rank.inputs()))


def test_objects(rank: Rank) -> None:
    objects = [{"rank": r, "text": "ü" * 30_000 * r} for r in rank.all]
    mine, on_root = objects[rank.index], rank.index == 1
    found: list[Any] = [None] * rank.size
    dist.all_gather_object(found, mine)
    assert found == objects

    found = [None] * rank.size
    dist.gather_object(mine, found if on_root else None, dst=1)
    dist.broadcast_object_list(found, src=1)
    assert found == objects

    found = [None]
    dist.scatter_object_list(found, objects if on_root else None, src=1)
    assert found == [mine]
    if on_root:
        dist.send_object_list([mine], 0)
    elif rank.index == 0:
        assert (dist.recv_object_list(found, 1), found) == (1, [objects[1]])


@pytest.mark.parametrize("name", ["SUM", "AVG"])
def test_sparse_all_reduce(rank: Rank, name: str) -> None:
    """Rank 0 has no entries, and the others repeat indices."""
    inputs = []
    for r in rank.all:
        indices = rank.data(r, (2, 30 * r), torch.int64) % 5
        values = rank.data(r, (30 * r, 2)) * rank.size
        inputs.append(torch.sparse_coo_tensor(indices, values, (5, 6, 2), check_invariants=True))
    data = inputs[rank.index].clone()
    (result,) = (
        dist.all_reduce(data, getattr(dist.ReduceOp, name), async_op=True).get_future().wait()
    )
    total = sum(x.to_dense() for x in inputs)
    for tensor in [data, result]:
        torch.testing.assert_close(tensor.to_dense(), total / (rank.size if name == "AVG" else 1))
