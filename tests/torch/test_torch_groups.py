"""Barriers, and the life of process groups."""

import time
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch_ranks import Rank, assert_same


def _check_members(rank: Rank, group: dist.ProcessGroup, members: list[int]) -> None:
    if rank.index in members:
        found = [rank.data(99) for _ in members]
        dist.all_gather(found, rank.data(rank.index), group=group)
        assert_same(found, [rank.data(member) for member in members])


@pytest.mark.parametrize("kind", ["plain", "async", "monitored"])
def test_nobody_leaves_a_barrier_early(rank: Rank, kind: str) -> None:
    time.sleep(0.05 if rank.index == rank.last else 0)
    (rank.folder / f"{kind}-{rank.index}").touch()
    if kind == "monitored":
        dist.monitored_barrier()
    elif work := dist.barrier(async_op=kind == "async"):
        work.wait()
    assert len(list(rank.folder.glob(f"{kind}-*"))) == rank.size


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize("absent", [0, 2])
def test_monitored_barrier_names_the_absent_rank(rank: Rank, absent: int) -> None:
    group = dist.new_group()
    if rank.index != absent:
        with pytest.raises(RuntimeError, match=f"rank {absent} did not reach"):
            dist.monitored_barrier(group, timedelta(seconds=0.2))
    rank.check_group_works(group)
    dist.destroy_process_group(group)


def test_overlapping_groups(rank: Rank) -> None:
    memberships = [[1], [0, 2], [1, 2]]
    groups = [dist.new_group(members) for members in memberships]
    for group, members in zip(groups, memberships, strict=True):
        _check_members(rank, group, members)
        dist.destroy_process_group(group)
    rank.check_group_works()


@pytest.mark.own_ranks(join=False)
def test_bound_device_and_split_group(rank: Rank) -> None:
    if rank.device.type == "cuda":
        rank.join(device_id=rank.device)
    elif torch.__version__ >= "2.14":
        rank.join(device_id=torch.device("cpu", 0))
    else:
        rank.join()
        dist.group.WORLD.bound_device_id = torch.device("cpu", 0)  # This torch binds only GPUs.
    halves = dist.split_group(split_ranks=[[0, 2], [1]])
    _check_members(rank, halves, [1] if rank.index == 1 else [0, 2])
    _check_members(rank, dist.split_group(split_ranks=[[1, 2]]), [1, 2])
    if rank.device.type == "cuda" or torch.__version__ >= "2.14":
        _check_members(rank, dist.new_group([0, 1]), [0, 1])
    dist.barrier()


@pytest.mark.own_ranks(size=4, join=False)
def test_a_mesh_of_two_dimensions(rank: Rank) -> None:
    rank.join(device_id=rank.device if rank.device.type == "cuda" else None)
    mesh = init_device_mesh(rank.device.type, (2, 2))
    _check_members(rank, mesh.get_group(0), [rank.index % 2, rank.index % 2 + 2])
    _check_members(rank, mesh.get_group(1), [rank.index & 2, (rank.index & 2) + 1])


@pytest.mark.own_ranks(join=False)
def test_destroy_and_init_again_on_one_store(rank: Rank) -> None:
    for generation in range(3):
        time.sleep(0.05 if rank.index == generation else 0)
        rank.join(rank=(rank.index + generation) % rank.size)
        rank.check_group_works(dist.new_group())
        dist.destroy_process_group()


@pytest.mark.only_on("cpu")
@pytest.mark.own_ranks(size=2, join=False)
@pytest.mark.parametrize("backend", ["cpu:unisono", "cpu:unisono,cuda:gloo", "cpu:gloo,cuda:gloo"])
def test_backend_strings(rank: Rank, backend: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rank.join(backend)
        world = dist.group.WORLD
        assert world.name() != "undefined"
        assert f"cpu:{world._get_backend(rank.device).name()}" in backend
        rank.check_group_works()
        dist.monitored_barrier() if "unisono" in backend else dist.barrier()
        dist.destroy_process_group()


@pytest.mark.only_on("cuda")
@pytest.mark.own_ranks(size=1, join=False)
def test_beside_nccl(rank: Rank) -> None:
    rank.join("cpu:unisono,cuda:nccl")
    assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == "unisono"
    rank.check_group_works()
    rank.device = torch.device("cpu")
    rank.check_group_works()


def test_forked_loader_workers_do_no_harm(rank: Rank) -> None:
    total = rank.data(rank.index)
    work = dist.all_reduce(total, async_op=True)
    loader = torch.utils.data.DataLoader(range(4), num_workers=2, multiprocessing_context="fork")
    for _ in loader:
        rank.check_group_works()
    work.wait()
    assert_same(total, sum(rank.inputs()))
    rank.check_group_works()
