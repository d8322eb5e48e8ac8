#!/usr/bin/env python3
"""Measures float32 dist.all_reduce on unisono and on Gloo, by turns in the same processes.

With --device cuda all ranks share GPU 0, and each runs a kernel of its own between calls.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from runs import print_table, size_text, time_text

import unisono.torch  # noqa: F401

SIZES = [8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]
SECONDS_PER_ROUND = 0.15


def seconds_per_call(data: torch.Tensor, group: dist.ProcessGroup, calls: int) -> float:
    """On the slowest rank."""
    counter = data.new_zeros(1)
    dist.barrier()
    start = time.perf_counter()
    if data.is_cuda:
        for _ in range(calls):
            counter.add_(1)
            dist.all_reduce(data, group=group)
        torch.cuda.synchronize()
    else:
        for _ in range(calls):
            dist.all_reduce(data, group=group)
    seconds = torch.tensor((time.perf_counter() - start) / calls, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def calibrate(data: torch.Tensor, group: dist.ProcessGroup) -> int:
    """Checks the result, and gives the number of calls that fill a round."""
    dist.all_reduce(data.fill_(1), group=group)
    if not (data == dist.get_world_size()).all():
        raise RuntimeError(f"{dist.get_backend(group)} gave a wrong sum")
    calls = 2
    while (seconds := calls * seconds_per_call(data.zero_(), group, calls)) < SECONDS_PER_ROUND / 3:
        calls *= 4
    return max(3, round(calls * SECONDS_PER_ROUND / seconds))


def run_rank(rank: int, store: Path, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("unisono", store.as_uri(), rank=rank, world_size=options.ranks)
    groups = [dist.new_group(backend=name) for name in ["gloo", "unisono"]]

    lines, ratios = [["size", "Gloo", "unisono", "ratio"]], []
    for size in SIZES:
        data = torch.empty(size // 4, device=options.device)
        plan = [(group, calibrate(data, group)) for group in groups]
        rounds = [[seconds_per_call(data, *turn) for turn in plan] for _ in range(options.rounds)]
        gloo, ours = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
        ratios.append(gloo / ours)
        lines.append([size_text(size), time_text(gloo), time_text(ours), f"{ratios[-1]:.1f}"])

    if rank == 0:
        lines.append(["geometric mean", "", "", f"{statistics.geometric_mean(ratios):.1f}"])
        cores = f"{len(os.sched_getaffinity(0))} cores"
        place = torch.cuda.get_device_name() if options.device == "cuda" else cores
        title = f"{options.ranks} ranks on {place}, torch {torch.__version__}"
        print_table(f"{title}: microseconds, median of {options.rounds} rounds", lines)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.ranks < 2 or options.rounds < 1:
        parser.error("it takes at least 2 ranks and 1 round")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if options.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (Path(folder, "store"), options)
        torch.multiprocessing.start_processes(
            run_rank, arguments, options.ranks, start_method="fork"
        )


if __name__ == "__main__":
    main()
