#!/usr/bin/env python3
"""Measures unisono beside Open MPI and MPICH. docs/benchmarking.md gives the method."""

import argparse
import json
import os
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from runs import DEFAULT_BIN, Row, print_table, run_job, size_text, time_text


@dataclass(frozen=True)
class Suite:
    operations: str
    sizes: str
    timing: str
    seconds: float
    memory: str = "ordinary"
    ranks: int = 2


SUITES = {
    "all_reduce": Suite(
        "all_reduce", "8,1K,16K,256K,4M,64M", "back_to_back", 0.04, memory="ordinary,allocate"
    ),
    "collectives": Suite(
        "barrier,all_reduce,reduce,broadcast,inclusive_scan,exclusive_scan,"
        "all_gather,all_gather_uneven,reduce_scatter,reduce_scatter_uneven,gather,gather_uneven,"
        "scatter,scatter_uneven,all_to_all,all_to_all_uneven,send,ring",
        "64,64K,4M",
        "isolated",
        0.01,
    ),
    "subgroup": Suite("subgroup,split", "0", "isolated", 0.1, ranks=4),
}

# No one setting is Open MPI's best at every size, so each runs as a contender of its own.
# Versions 4 and 5 both know the shared-memory transport as vader.
OPEN_MPI_SETTINGS = {
    "cma": {"pml": "ob1", "btl": "self,vader"},
    "copy": {
        "pml": "ob1",
        "btl": "self,vader",
        "smsc": "^cma",
        "btl_vader_single_copy_mechanism": "none",
    },
    "ucx": {"pml": "ucx", "btl": "self", "pml_ucx_tls": "any", "pml_ucx_devices": "any"},
}

# Without the first two, MPI's large temporary buffers are mapped and faulted in at every call.
COMMON_VARIABLES = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 36),
    "UCX_TLS": "self,sm",
}


@dataclass
class Contender:
    library: str
    setting: str
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    failure: str | None = None


def one_thread_a_core() -> list[int]:
    """The CPUs that this process may use, with second hardware threads last."""

    def is_second_thread(cpu: int) -> bool:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.exists() and int(siblings.read_text().replace("-", ",").split(",")[0]) < cpu

    return sorted(os.sched_getaffinity(0), key=lambda cpu: (is_second_thread(cpu), cpu))


def contenders_of(options: argparse.Namespace, ranks: int, memory: str) -> list[Contender]:
    count = ["-n", str(ranks)]
    crowded = str(int(ranks > len(options.cores)))
    twins = options.twins or options.bin
    ours = [str(options.bin / "unisono"), "bench", *count, "--memory", memory]
    contenders = [Contender("unisono", "", ours)]
    if options.openmpi:
        launch = [options.openmpi, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        command = [*launch, *count, str(twins / "bench_openmpi")]
        for setting in options.openmpi_settings:
            parameters = {**OPEN_MPI_SETTINGS[setting], "mpi_yield_when_idle": crowded}
            variables = {f"OMPI_MCA_{name}": value for name, value in parameters.items()}
            contenders.append(Contender("Open MPI", setting, command, variables))
    if options.mpich:
        command = [options.mpich, *count, str(twins / "bench_mpich")]
        contenders.append(
            Contender("MPICH", "", command, {"MPIR_CVAR_ENABLE_HEAVY_YIELD": crowded})
        )
    return contenders


def run_rounds(contenders: list[Contender], cases: list[str], rounds: int, timeout: float) -> None:
    """Each round starts with the next contender. One that fails loses all its rows."""
    for number in range(rounds):
        first = number % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            if contender.failure:
                continue
            variables = {**COMMON_VARIABLES, **contender.variables}
            outcome = run_job([*contender.command, *cases], variables, timeout)
            contender.rows += outcome.rows
            if outcome.failure:
                contender.rows, contender.failure = [], outcome.failure
                if not any(c.library == contender.library and not c.failure for c in contenders):
                    sys.exit(f"{contender.library} failed: {outcome.failure}")
                name = f"{contender.library} {contender.setting}"
                print(f"{name} failed and is left out: {outcome.failure}", file=sys.stderr)


def compare(contenders: list[Contender]) -> list[Row]:
    """For each case: every round's time, the medians, and the fastest MPI's time over ours."""
    cases: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    ours = set()
    for contender in contenders:
        for row in contender.rows:
            name = f"{contender.library} {contender.setting}".strip()
            if contender.library == "unisono":
                name += f" {row['memory'] or 'ordinary'}"
                ours.add(name)
            cases[row["operation"], row["bytes"]][name].append(row["median_us"])

    results = []
    for (operation, size), rounds in cases.items():
        medians = {name: statistics.median(times) for name, times in rounds.items()}
        fastest_mpi = min(time for name, time in medians.items() if name not in ours)
        ratios = {name: fastest_mpi / time for name, time in medians.items() if name in ours}
        results.append(
            {
                "operation": operation,
                "bytes": size,
                "median_us": medians,
                "speedup": ratios,
                "rounds_us": rounds,
            }
        )
    return results


def geometric_means(results: list[Row]) -> dict[str, float]:
    ratios = defaultdict(list)
    for result in results:
        for name, ratio in result["speedup"].items():
            ratios[name].append(ratio)
    return {name: statistics.geometric_mean(values) for name, values in ratios.items()}


def spread(results: list[Row], name: str) -> float:
    """How far a contender's rounds lie apart, in its median case."""
    rounds: list[list[float]] = [r["rounds_us"][name] for r in results if name in r["rounds_us"]]
    return statistics.median(max(times) / min(times) for times in rounds)


def print_comparison(title: str, results: list[Row]) -> None:
    def case_of(result: Row) -> str:
        return str(result["operation"]) + (f" {size_text(result['bytes'])}" * bool(result["bytes"]))

    names = list(dict.fromkeys(name for result in results for name in result["median_us"]))
    means = geometric_means(results)
    lines = [["median us", *names, *(name.replace("unisono", "speed-up,") for name in means)]]
    for result in results:
        times, ratios = result["median_us"], result["speedup"]
        lines.append(
            [
                case_of(result),
                *(time_text(times[name]) if name in times else "" for name in names),
                *(f"{ratios[name]:.2f}x" if name in ratios else "" for name in means),
            ]
        )
    lines.append(["geometric mean", *[""] * len(names), *(f"{m:.2f}x" for m in means.values())])
    print_table(title, lines)
    worst = sorted((min(result["speedup"].values()), case_of(result)) for result in results)[:5]
    print("\nWorst:", ", ".join(f"{case} {ratio:.2f}x" for ratio, case in worst))
    print("Slowest round over fastest:", ", ".join(f"{n} {spread(results, n):.2f}x" for n in names))


def run_suite(name: str, options: argparse.Namespace) -> Row:
    suite = SUITES[name]
    ranks = options.ranks or suite.ranks
    timing = options.timing or suite.timing
    cores = ",".join(map(str, options.cores[:ranks]))
    cases = [
        f"--collective={options.operations or suite.operations}",
        f"--sizes={options.sizes or suite.sizes}",
        f"--timing={timing}",
        f"--seconds={options.seconds or suite.seconds}",
        f"--cores={cores}",
    ]
    contenders = contenders_of(options, ranks, options.memory or suite.memory)
    run_rounds(contenders, cases, options.rounds, options.timeout)

    results = compare(contenders)
    versions = sorted({row["library"] for contender in contenders for row in contender.rows})
    print_comparison(
        f"{name}: {ranks} ranks on cores {cores}, {timing}, {options.rounds} rounds; "
        + ", ".join(versions),
        results,
    )
    return {
        "suite": name,
        "ranks": ranks,
        "rounds": options.rounds,
        "arguments": cases,
        "libraries": versions,
        "failures": {f"{c.library} {c.setting}": c.failure for c in contenders if c.failure},
        "geometric_mean_speedup": geometric_means(results),
        "results": results,
    }


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def core_list(text: str) -> list[int]:
    ranges = (word.partition("-") for word in text.split(","))
    return [core for first, _, last in ranges for core in range(int(first), int(last or first) + 1)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="+", choices=SUITES)
    add("--openmpi", metavar="MPIEXEC", help="Open MPI's mpiexec")
    add("--mpich", metavar="MPIEXEC", help="MPICH's mpiexec")
    add("--bin", type=Path, default=DEFAULT_BIN, help="the folder of the unisono command")
    add("--twins", type=Path, help="the folder of bench_openmpi and bench_mpich, if another")
    add("--openmpi-settings", nargs="+", choices=OPEN_MPI_SETTINGS, default=[*OPEN_MPI_SETTINGS])
    add("-n", "--ranks", type=positive, help="default: 2, or 4 for subgroup")
    add("--cores", type=core_list, default=one_thread_a_core(), help="as in 0-3,8")
    add("--rounds", type=positive, default=5)
    add("--timeout", type=float, default=60, help="seconds for one contender's round")
    add("--json", type=Path, metavar="FILE", help="also write every round's times there")
    for name in ("operations", "sizes", "memory", "timing", "seconds"):
        add(f"--{name}", help="in place of the suite's own; see `unisono bench --help`")
    options = parser.parse_args()
    if not options.openmpi and not options.mpich:
        parser.error("name an MPI with --openmpi or --mpich")
    return options


def main() -> None:
    options = parse_options()
    reports = []
    for name in options.suites:
        reports.append(run_suite(name, options))
        if options.json:
            options.json.write_text(json.dumps(reports, indent=1) + "\n")


if __name__ == "__main__":
    main()
