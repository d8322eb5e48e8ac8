#!/usr/bin/env python3
"""Measures the step time of examples/torch/train_transformer.py on Gloo and on unisono.

Arguments go to the example, as in `--device cuda`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from runs import print_table

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "torch" / "train_transformer.py"
STYLES = ["ddp", "fsdp2"]


def step_times(backend: str) -> list[str]:
    """Gloo crashes in FSDP2 on a GPU, so a run that fails still gives the rows before that."""
    result = subprocess.run(
        [sys.executable, str(EXAMPLE), *sys.argv[1:], "--backend", backend],
        env={"GLOO_SOCKET_IFNAME": "lo", **os.environ},
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        print(f"{backend} failed:", *result.stderr.splitlines()[-3:], sep="\n", file=sys.stderr)
    times = dict(re.findall(r"^(\w+) on \S+: ([\d.]+) ms", result.stdout, re.MULTILINE))
    return [times.get(style, "failed" if result.returncode else "not run") for style in STYLES]


def main() -> None:
    lines = [[backend, *step_times(backend)] for backend in ["gloo", "unisono"]]
    print_table("Milliseconds a step, median", [["backend", *STYLES], *lines])


if __name__ == "__main__":
    main()
