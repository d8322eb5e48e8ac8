"""Two processes on one GPU. Each framework's cases share a launch, as CUDA is slow to start."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from rank_runners import on_processes

import unisono

pytestmark = pytest.mark.skipif(unisono.gpu_count() == 0, reason="needs a GPU")


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_gpu_arrays(framework):
    if find_spec(framework) is None:
        pytest.skip(f"needs {framework}")
    source = f"""
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import gpu_cases_{framework} as cases
        comm = join()
        for name, case in vars(cases).items():
            if name.startswith("check_"):
                print(name, flush=True)
                case(comm)
        print("passed")
    """
    assert [output.splitlines()[-1] for output in on_processes(2, source)] == ["passed"] * 2
