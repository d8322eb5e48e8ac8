"""Whole programs: importing, building, exiting, and the example."""

import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ONE_RANK = """
import torch, torch.distributed as dist
dist.init_process_group("unisono", store=dist.HashStore(), rank=0, world_size=1)
"""


def _python(*arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_import_is_quiet_and_exit_is_clean_with_work_in_flight() -> None:
    program = f"""
import time, torch, unittest.mock
with unittest.mock.patch("torch.cuda.is_available") as starts_the_driver:
    import unisono.torch
assert not starts_the_driver.called and not torch.cuda.is_initialized()
{ONE_RANK}
data = torch.ones(3)
received = dist.group.WORLD.recv([data], 0, 0).get_future()
received.then(lambda _: (time.sleep(0.3), print("called back")))
dist.group.WORLD.send([torch.zeros(3)], 0, 0).wait()
received.wait()
dist.group.WORLD.recv([torch.ones(3)], 0, 1).get_future().then(lambda _: None)
"""
    result = _python("-W", "ignore", "-c", program)
    assert (result.returncode, result.stdout) == (0, "called back\n"), result.stderr
    assert "unisono" not in result.stderr


def test_exit_handlers_may_use_the_backend() -> None:
    program = f"""
import atexit, unisono.torch

@atexit.register
def last_words():
    received = dist.group.WORLD.recv([torch.ones(3)], 0, 0).get_future()
    dist.group.WORLD.send([torch.zeros(3)], 0, 0).wait()
    print(received.wait()[0].tolist())
{ONE_RANK}
"""
    result = _python("-c", program)
    assert (result.returncode, result.stdout) == (0, "[0.0, 0.0, 0.0]\n"), result.stderr


@pytest.mark.parametrize("ending", ["pass", "raise KeyError(7)"])
def test_exit_finishes_unwaited_calls_unless_the_rank_failed(tmp_path: Path, ending: str) -> None:
    program = f"""
import atexit, os, time, torch, torch.distributed as dist, unisono.torch
store = dist.FileStore({str(tmp_path / "store")!r})
rank = int(os.fork() != 0)
dist.init_process_group("unisono", store=store, rank=rank, world_size=2)
total, message = torch.ones(1 << 20), torch.full((1 << 20,), rank + 5.0)
if rank == 0:
    dist.all_reduce(total, async_op=True)
    dist.isend(message, 1)
    atexit.register(store.set, "exiting", "")
    {ending}
else:
    store.get("exiting")
    time.sleep(3) if {ending == "pass"} else os.wait()
    dist.all_reduce(total)
    dist.recv(message, 0)
    print(total[-1].item(), message[-1].item())
"""
    result = _python("-c", program)
    if ending == "pass":
        assert (result.returncode, result.stdout) == (0, "2.0 5.0\n"), result.stderr
    else:
        assert re.search(r"rank 0 .*KeyError\(7\)", result.stderr), result.stderr


@pytest.mark.skipif(torch.__version__ < "2.14", reason="this torch has no lazy registration")
@pytest.mark.skipif(
    not importlib.metadata.entry_points(group="torch.distributed.backends", name="unisono"),
    reason="the package was not installed by pip",
)
def test_torch_loads_the_backend_only_when_asked() -> None:
    program = f"import sys, torch\nassert 'unisono' not in sys.modules\n{ONE_RANK}\ndist.barrier()"
    result = _python("-c", program)
    assert result.returncode == 0, result.stderr


def test_a_cached_build_needs_no_compiler() -> None:
    result = _python("-m", "unisono.torch", "build", CXX="no-such-compiler")
    assert Path(result.stdout.strip()).is_file(), result.stderr


def test_a_missing_compiler_is_named_on_first_use(tmp_path: Path) -> None:
    program = f"import unisono.torch\nprint('imported')\n{ONE_RANK}"
    result = _python("-c", program, TORCH_EXTENSIONS_DIR=str(tmp_path), CXX="", PATH="")
    assert result.stdout == "imported\n"
    assert "no C++ compiler was found" in result.stderr


@pytest.mark.parametrize(
    ("name", "value"), [("CXX", "g++'"), ("TORCH_EXTENSIONS_DIR", "~no-such-user/cache")]
)
def test_a_bad_build_setting_is_named(tmp_path: Path, name: str, value: str) -> None:
    variables = {"TORCH_EXTENSIONS_DIR": str(tmp_path), name: value}
    result = _python("-m", "unisono.torch", "build", **variables)
    assert result.stderr.startswith("unisono: cannot build"), result.stderr
    assert name in result.stderr


def test_ranks_that_start_together_compile_once(tmp_path: Path) -> None:
    compiler = tmp_path / "a compiler"
    compiler.write_text(
        '#!/bin/sh\nsleep 1\nwhile [ "$1" != -o ]; do shift; done\necho built >"$2"\n'
    )
    compiler.chmod(0o755)
    program = "import os, torch\nos.fork()\nimport unisono.torch"
    result = _python("-c", program, TORCH_EXTENSIONS_DIR=str(tmp_path), CXX=f"'{compiler}'")
    assert result.stderr.count("unisono: compiling") == 1, result.stderr
    assert [file.read_text() for file in tmp_path.rglob("*.so")] == ["built\n"]


@pytest.mark.parametrize("device", ["cpu", "cuda", "cudaMallocAsync"])
def test_the_example_learns(device: str) -> None:
    allocator = {"PYTORCH_CUDA_ALLOC_CONF": f"backend:{device}"} if "Async" in device else {}
    device = device.removesuffix("MallocAsync")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    example = Path(__file__).parents[2] / "examples" / "torch" / "train_transformer.py"
    result = _python(str(example), "--device", device, "--steps", "4", "--width", "32", **allocator)
    assert result.returncode == 0, result.stderr
    ddp, fsdp2 = (
        [float(loss) for loss in line.split("loss ")[1].split(" to ")]
        for line in result.stdout.splitlines()
    )
    assert ddp[1] < ddp[0]
    assert fsdp2 == pytest.approx(ddp, abs=0.002)
