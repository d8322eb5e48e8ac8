"""The drivers of bench/, on stand-in programs that print known times."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[2] / "bench"


def program(path: Path, body: str) -> str:
    """A script in which `row(bytes, time, ...)` prints a result as `unisono bench` does."""
    path.write_text(
        f"#!{sys.executable}\n"
        "import json, os, sys, time\n"
        "def row(size, us, **fields):\n"
        "    usual = dict(library='x', ranks=2, operation='all_reduce', memory='ordinary',\n"
        "                 mode='sync', calls=1, between='nothing', bytes=size, median_us=us)\n"
        "    print(json.dumps(usual | fields) + ',', flush=True)\n"
        f"{body}\n"
    )
    path.chmod(0o755)
    return str(path)


def drive(driver: str, folder: Path, *arguments: str) -> "subprocess.CompletedProcess[str]":
    command = [sys.executable, BENCH / driver, "--bin", folder, "--json", folder / "out.json"]
    return subprocess.run(
        [*map(str, command), *arguments], capture_output=True, text=True, check=False
    )


def test_compares_with_the_fastest_mpi_at_each_size(tmp_path: Path) -> None:
    program(tmp_path / "unisono", "row(8, 1); row(1024, 1)")
    mpich = program(tmp_path / "mpich", "row(8, 2); row(1024, 50)")
    openmpi = program(
        tmp_path / "openmpi", "row(8, 3); row(1024, 8 if os.getenv('OMPI_MCA_smsc') else 9)"
    )
    run = drive("compare_mpi.py", tmp_path, "all_reduce", "--mpich", mpich, "--openmpi", openmpi)
    (report,) = json.loads((tmp_path / "out.json").read_text())
    assert [result["speedup"]["unisono ordinary"] for result in report["results"]] == [2, 8]
    assert report["geometric_mean_speedup"] == {"unisono ordinary": pytest.approx(4)}
    assert report["results"][0]["rounds_us"]["MPICH"] == [2] * 5
    assert "4.00x" in run.stdout


def test_gives_no_ratio_when_a_whole_mpi_fails(tmp_path: Path) -> None:
    program(tmp_path / "unisono", "row(8, 1)")
    mpich = program(tmp_path / "mpich", "row(8, 2); sys.exit('wrong result')")
    run = drive("compare_mpi.py", tmp_path, "all_reduce", "--mpich", mpich)
    assert run.returncode == 1
    assert "MPICH failed" in run.stderr
    assert "wrong result" in run.stderr
    assert not run.stdout


def test_gpu_ratios_survive_a_job_that_hangs(tmp_path: Path) -> None:
    program(
        tmp_path / "unisono",
        "row(1 << 28, 100, operation='copy', bus_gb_per_s=5369)\n"
        "row(1 << 28, 250, memory='allocate')\n"
        "row(1024, 10, memory='allocate')\n"
        "row(1024, 15, memory='allocate', mode='group', calls=100)\n"
        "time.sleep(600)",
    )
    run = drive("one_gpu.py", tmp_path, "--processes", "2", "--threads", "--timeout", "3")
    assert run.returncode == 1
    assert "2 processes, after 4 rows: not done after 3.0 s" in run.stderr
    assert "80.0% of the copy rate" in run.stdout
    assert "group of 100: 1.50x" in run.stdout
