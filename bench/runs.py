"""What the drivers share: running one benchmark job, and printing tables."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEFAULT_BIN = Path(__file__).resolve().parent.parent / "build" / "bin"
SECONDS_TO_STOP = 2

Row = dict[str, Any]


@dataclass
class Outcome:
    """The rows that a job printed, and why it stopped early if it did."""

    rows: list[Row]
    failure: str | None


def stop(job: "subprocess.Popen[bytes]") -> None:
    """Lets a launcher end its ranks, and kills its process group if it does not."""
    job.terminate()
    try:
        job.wait(SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()


def run_job(command: Sequence[str], variables: Mapping[str, str], timeout: float) -> Outcome:
    """Runs `unisono bench` or a twin of it, with --json."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        try:
            job = subprocess.Popen(
                [*command, "--json"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env={**os.environ, **variables},
                start_new_session=True,
            )
        except OSError as error:
            return Outcome([], str(error))
        try:
            status = job.wait(timeout)
            failure = f"exit status {status}" if status else None
        except subprocess.TimeoutExpired:
            failure = f"not done after {timeout:.1f} s"
        finally:
            if job.poll() is None:
                stop(job)
        output.seek(0)
        errors.seek(0)
        # Line by line, so that the rows of a job that was stopped are kept.
        lines = (line.rstrip(",\n") for line in output)
        rows = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
        return Outcome(rows, failure and f"{failure}\n{errors.read()[-2000:]}".strip())


def size_text(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):g} {unit}"
    return f"{size} B"


def time_text(microseconds: float) -> str:
    return f"{microseconds:.0f}" if microseconds >= 100 else f"{microseconds:#.3g}"


def print_table(title: str, lines: Sequence[Sequence[str]]) -> None:
    """Prints Markdown that also reads well as text. The first line is the heading."""
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print(f"\n{title}\n")
    for first, *rest in (lines[0], rule, *lines[1:]):
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("|", " | ".join([first.ljust(widths[0]), *cells]), "|", flush=True)
