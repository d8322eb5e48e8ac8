"""Streams, graphs and the caching allocator."""

import pytest
import torch
import torch.distributed as dist
from torch_ranks import Rank, all_gather_flat, assert_same

import unisono

pytestmark = pytest.mark.only_on("cuda")

MIB = 1 << 20


def _keep_stream_busy() -> None:
    torch.cuda._sleep(20_000_000)  # Cycles: about 10 ms.


def _memory_free_on_the_gpu(rank: Rank) -> int:
    torch.cuda.synchronize()
    rank.meet()
    free, _ = torch.cuda.mem_get_info()
    rank.meet()
    return free


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("through", ["work", "future"])
def test_a_call_follows_its_stream_and_any_stream_can_wait(
    rank: Rank, strided: bool, through: str
) -> None:
    values = rank.data(rank.index, (300, 200))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        data = torch.zeros(200, 300, device=rank.device).mT if strided else torch.zeros_like(values)
        _keep_stream_busy()
        work = dist.all_reduce(data.copy_(values), async_op=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        (work if through == "work" else work.get_future()).wait()
        assert_same(data, sum(rank.inputs((300, 200))))


def test_an_input_is_not_reused_while_a_peer_lags(rank: Rank) -> None:
    data, output = rank.data(rank.index, MIB), torch.empty(rank.size * MIB, device=rank.device)
    if rank.index == 1:
        _keep_stream_busy()
    work = all_gather_flat(output, data, async_op=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        work.wait()
    del data, work
    scribbles = [torch.full((MIB,), -1.0, device=rank.device) for _ in range(8)]
    torch.cuda.synchronize()
    assert_same(output, torch.cat(rank.inputs(len(scribbles[0]))))


def test_a_segment_is_registered_on_first_sight(rank: Rank) -> None:
    torch.cuda.empty_cache()
    seen, unseen = (torch.ones(32 * MIB, device=rank.device) for _ in range(2))  # A segment each.
    dist.all_reduce(seen[5:10])
    assert unisono.deregister_gpu_memory(seen)
    assert not unisono.deregister_gpu_memory(unseen)
    del seen
    torch.cuda.empty_cache()


def test_empty_cache_gives_mapped_memory_back(rank: Rank) -> None:
    """Another program that allocates on this GPU meanwhile would disturb it."""
    rank.check_group_works()
    torch.cuda.empty_cache()
    before = _memory_free_on_the_gpu(rank)
    for value in range(3):  # The same address may come back, as other memory.
        data = torch.full((256 * MIB,), float(value), device=rank.device)
        dist.all_reduce(data)
        assert data.min() == data.max() == value * rank.size
        del data
        torch.cuda.empty_cache()
    assert before - _memory_free_on_the_gpu(rank) < 512 * MIB


@pytest.mark.own_ranks(size=2)
def test_expandable_segments_and_uncached_memory_are_staged(rank: Rank) -> None:
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    for caching in [True, False]:
        torch.cuda.memory.caching_allocator_enable(caching)
        for count in [5, 40 * MIB]:
            data = torch.full((count,), rank.index + 1.0, device=rank.device)
            dist.all_reduce(data)
            assert data.min() == data.max() == 3
            segments = torch.cuda.memory_snapshot()
            assert {segment["is_expandable"] for segment in segments} == (
                {True} if caching else set()
            )
            del data
            torch.cuda.empty_cache()


@pytest.mark.parametrize("async_op", [False, True])
def test_graph_capture(rank: Rank, async_op: bool) -> None:
    data = torch.zeros(1000, device=rank.device)
    gathered = [torch.zeros_like(data) for _ in rank.all]

    def step() -> torch.Tensor:
        total = data * 2
        works = [
            dist.all_reduce(total, async_op=async_op),
            dist.all_gather(gathered, data, async_op=async_op),
        ]
        for work in filter(None, works):
            work.wait()
        return total + 1

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    for replay in range(3):
        data.copy_(rank.data(rank.index, 1000) + replay)
        graph.replay()
        inputs = [x + replay for x in rank.inputs(1000)]
        assert_same([result, *gathered], [2 * sum(inputs) + 1, *inputs])
    rank.check_group_works()


def test_barrier_waits_for_the_current_stream(rank: Rank) -> None:
    rank.check_group_works()
    _keep_stream_busy()
    dist.barrier()
    assert torch.cuda.current_stream().query()
