#!/usr/bin/env python3
"""Measures float32 all_reduce between ranks that share one GPU. See docs/benchmarking.md."""

import argparse
import json
import sys
import time
from pathlib import Path

from runs import DEFAULT_BIN, Row, print_table, run_job, size_text, time_text

SIZES = "8,256K,4M,64M,256M"
GROUP_CALLS = 100

# All in one job, since every process pays about a second for its CUDA context.
PROCESS_CASES = [
    "--collective=copy",
    "--sizes=256M",
    f"--also=--memory allocate --between nothing,kernel --sizes {SIZES}",
    f"--also=--memory ordinary --between kernel --sizes {SIZES}",
    "--also=--memory allocate --between nothing,kernel --sizes 1K",
    f"--also=--memory allocate --between nothing,kernel --sizes 1K --mode group -k {GROUP_CALLS}",
]
THREAD_CASES = ["--threads", "--between=nothing,kernel", "--sizes=8,1K,256K"]


def label_of(row: Row) -> str:
    memory = {"allocate": "mapped", "ordinary": "staged"}[row["memory"]]
    words = [
        f"{row['ranks']} threads" if row["threads"] else f"{row['ranks']} processes, {memory}",
        "kernel between" if row["between"] == "kernel" else "back to back",
    ]
    if row["mode"] == "group":
        words.append(f"group of {row['calls']}")
    return ", ".join(words)


def print_times(reductions: list[Row]) -> None:
    sizes = sorted({row["bytes"] for row in reductions})
    times: dict[str, dict[int, str]] = {}
    for row in reductions:
        times.setdefault(label_of(row), {})[row["bytes"]] = time_text(row["median_us"])
    lines = [[label, *(cells.get(size, "") for size in sizes)] for label, cells in times.items()]
    print_table("float32 all_reduce in place", [["median us", *map(size_text, sizes)], *lines])


def print_ratios(reductions: list[Row], copies: list[Row]) -> None:
    copy = max(copies, key=lambda row: row["bus_gb_per_s"])
    print(f"\nCopy rate: {copy['bus_gb_per_s']:.0f} GB/s, bytes read plus bytes written")
    for row in reductions:
        if row["bytes"] == copy["bytes"]:
            # Each rank's buffer is read once and written once, as in one copy.
            share = row["ranks"] * copy["median_us"] / row["median_us"]
            print(f"{label_of(row)}, {size_text(row['bytes'])}: {share:.1%} of the copy rate")

    times = {(label_of(row), row["bytes"]): row["median_us"] for row in reductions}
    for row in reductions:
        if row["mode"] == "group":
            single = times[label_of({**row, "mode": "sync"}), row["bytes"]]
            print(f"{label_of(row)}: {row['median_us'] / single:.2f}x the time of one call")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bin", type=Path, default=DEFAULT_BIN, help="the folder of the unisono command")
    add("--device", default="cuda")
    add("--processes", type=int, nargs="*", default=[2, 4], metavar="RANKS")
    add("--threads", type=int, nargs="*", default=[2, 4], metavar="RANKS")
    add("--seconds", default="0.2", help="how long to time each case")
    add("--timeout", type=float, default=20, help="seconds for one job")
    add("--deadline", type=float, default=43, help="seconds for all jobs")
    add("--json", type=Path, metavar="FILE", help="also write every row there")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    deadline = time.monotonic() + options.deadline
    bench = [str(options.bin / "unisono"), "bench", f"--device={options.device}"]
    jobs = [(ranks, False) for ranks in options.processes]
    jobs += [(ranks, True) for ranks in options.threads]

    rows: list[Row] = []
    failed = False
    for ranks, threads in jobs:
        cases = THREAD_CASES if threads else PROCESS_CASES
        outcome = run_job(
            [*bench, "-n", str(ranks), f"--seconds={options.seconds}", *cases],
            {},
            max(0, min(options.timeout, deadline - time.monotonic())),
        )
        rows += [{**row, "threads": threads} for row in outcome.rows]
        if outcome.failure:
            failed = True
            job = f"{ranks} {'threads' if threads else 'processes'}"
            print(f"{job}, after {len(outcome.rows)} rows: {outcome.failure}", file=sys.stderr)

    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
    reductions = [row for row in rows if row["operation"] == "all_reduce"]
    copies = [row for row in rows if row["operation"] == "copy"]
    if reductions:
        print_times(reductions)
    if copies:
        print_ratios(reductions, copies)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
