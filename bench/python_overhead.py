"""What the Python API adds to the C++ call: an 8-byte all_reduce, in interleaved rounds.

    python bench/python_overhead.py
    unisono run -n 2 python bench/python_overhead.py

It needs NumPy, torch and a C++ compiler.
"""

import array
import ctypes
import functools
import os
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import unisono

CALLS = 20_000
ROUNDS = 21

BASELINE = """
#include <unisono/unisono.hpp>
extern "C" void run(int calls, int asynchronous) {
  static auto comm = unisono::Communicator::from_env();
  float data[2] = {};
  for (int i = 0; i < calls; ++i) {
    asynchronous ? comm.async().all_reduce(data).wait() : comm.all_reduce(data);
  }
}
"""


def compile_baseline() -> ctypes.CDLL:
    package = Path(unisono.__file__).parent
    library = next(package.glob("lib/libunisono.so*"))
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "baseline.cpp"), Path(folder, "baseline.so")
        source.write_text(BASELINE)
        flags = ["-std=c++20", "-O2", "-shared", "-fPIC", f"-I{package / 'include'}"]
        compiler = os.environ.get("CXX", "c++")
        subprocess.run([compiler, *flags, source, library, "-o", output], check=True)
        return ctypes.CDLL(str(output))


def main() -> None:
    comm = unisono.Communicator.from_env()
    baseline = compile_baseline()
    arrays = {
        "array.array": array.array("f", [0, 0]),
        "NumPy": np.zeros(2, np.float32),
        "torch": torch.zeros(2),
        "torch, 1 element": torch.zeros(1, dtype=torch.float64),
    }
    forms = {
        "synchronous": "comm.all_reduce(data, op='sum')",
        "asynchronous": "comm.async_.all_reduce(data, op='sum').wait()",
    }
    for asynchronous, (form, statement) in enumerate(forms.items()):
        run_baseline = functools.partial(baseline.run, CALLS, asynchronous)
        contenders: dict[str, Callable[[], float]] = {
            "C++": functools.partial(timeit.timeit, run_baseline, number=1)
        }
        for name, data in arrays.items():
            timer = timeit.Timer(statement, globals={"comm": comm, "data": data})
            contenders[name] = functools.partial(timer.timeit, CALLS)
        rounds = [{name: run() for name, run in contenders.items()} for _ in range(ROUNDS)]
        if comm.rank == 0:
            print(f"{form}, {comm.size} rank(s): median microseconds a call, and above C++")
            for name in contenders:
                total = statistics.median(one[name] for one in rounds) / CALLS * 1e6
                added = statistics.median(one[name] - one["C++"] for one in rounds) / CALLS * 1e6
                print(f"  {name:18}{total:6.2f}{added:+7.2f}")


if __name__ == "__main__":
    main()
