"""Compiles the C++ adapter against the installed torch, once, and caches it.

torch.utils.cpp_extension would need ninja and setuptools, and importing it can start CUDA.
"""

import fcntl
import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import torch

_OLDEST_TORCH = "2.11"
_PACKAGE = Path(__file__).parent.parent
_SOURCES = _PACKAGE / "torch" / "src"
_TORCH = Path(torch.__file__).parent


class BuildError(RuntimeError):
    """The backend could not be compiled."""


def library_path() -> Path:
    """The compiled adapter. A process tries to build it once, and then repeats the outcome."""
    outcome = _outcome()
    if isinstance(outcome, str):
        raise BuildError(outcome)
    return outcome


@functools.cache
def _outcome() -> Path | str:
    try:
        return _find_or_build()
    except BuildError as error:
        return f"unisono: cannot build the torch backend: {error}"
    except (OSError, RuntimeError) as error:  # The second, for a user without a home folder.
        return (
            f"unisono: cannot build the torch backend: {error}. "
            "TORCH_EXTENSIONS_DIR names the folder to build it in."
        )


def _find_or_build() -> Path:
    if torch.__version__ < f"{_OLDEST_TORCH}.dev0":  # Compares as a version.
        raise BuildError(f"it needs torch {_OLDEST_TORCH} or later, not {torch.__version__}")
    library = _cache_folder() / f"unisono_torch-{torch.__version__}-{_fingerprint()}.so"
    if library.exists():  # Before the lock, as an image's cache may be read-only.
        return library

    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            _compile(library)
    return library


def _cache_folder() -> Path:
    if folder := os.environ.get("TORCH_EXTENSIONS_DIR"):
        return Path(folder).expanduser().absolute() / "unisono"
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "unisono"


def _fingerprint() -> str:
    """Changes with the torch build, whose C++ classes differ in layout, and with our sources."""
    build = [
        torch.version.git_version,
        torch.version.cuda,
        (_TORCH / "version.py").read_text(),
        platform.machine(),
        platform.libc_ver(),
        _own_library().name,
        _cuda_headers() is not None,
    ]
    digest = hashlib.sha256(repr(build).encode())
    headers = (_PACKAGE / "include").rglob("*.hpp")
    for file in [Path(__file__), *sorted(_SOURCES.glob("*.?pp")), *sorted(headers)]:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _own_library() -> Path:
    return min((_PACKAGE / "lib").glob("libunisono.so*"))


def _compiler() -> list[str]:
    try:
        chosen = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise BuildError(f"CXX is not a command: {error}") from None
    if chosen:
        if not shutil.which(chosen[0]):
            raise BuildError(f"CXX names the compiler {chosen[0]!r}, which was not found")
        return chosen
    for name in ["c++", "g++", "clang++"]:
        if shutil.which(name):
            return [name]
    raise BuildError(
        "no C++ compiler was found. Install g++ 11 or later (apt install g++, dnf install "
        "gcc-c++), or name one in CXX. For an image without a compiler, run "
        "`python -m unisono.torch build` while building it and keep the file that it prints."
    )


@functools.cache
def _cuda_headers() -> Path | None:
    """The CUDA runtime's headers, which those of torch's allocator include.

    NVIDIA's wheels lack the crt/ folder, but Triton, which comes with torch, has a full set.
    """
    if torch.version.cuda is None:
        return None
    candidates = [
        Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda") / "include",
        Path(sys.prefix, "targets", f"{platform.machine()}-linux", "include"),  # conda
    ]
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        candidates.insert(0, Path(triton.origin).parent / "backends" / "nvidia" / "include")
    needed = ["cuda.h", "cuda_runtime.h", "crt/host_defines.h"]
    return next((c for c in candidates if all((c / name).exists() for name in needed)), None)


def compile_flags() -> list[str]:
    """For the compiler, and for tools that parse the adapter's sources."""
    # conda keeps torch's headers in the environment's own folder.
    headers = _TORCH / "include"
    if not (headers / "ATen").exists():
        headers = Path(sys.prefix, "include")
    flags = ["-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-pthread"]
    flags += [f"-I{_PACKAGE / 'include'}", f"-isystem{headers}"]
    if cuda := _cuda_headers():
        flags += ["-DUNISONO_TORCH_CUDA_ALLOCATOR", f"-isystem{cuda}"]
    return flags


def _link_flags() -> list[str]:
    # No run path: all of these are loaded before the adapter is, wherever they are installed.
    folders = [_TORCH / "lib", Path(sys.prefix, "lib")]
    names = ["c10", "torch_cpu", "dl", *(["c10_cuda"] if _cuda_headers() else [])]
    return [str(_own_library()), *(f"-L{f}" for f in folders), *(f"-l{n}" for n in names)]


def _compile(library: Path) -> None:
    compiler = _compiler()
    notice = f"unisono: compiling the backend for torch {torch.__version__}, once (about 20 s)"
    if torch.version.cuda and not _cuda_headers():
        notice += "; without CUDA's headers (set CUDA_HOME), so CUDA tensors will be staged"
    print(notice, file=sys.stderr, flush=True)

    # One unit, since nearly all of the time goes to torch's headers.
    unit = "".join(f'#include "{file.name}"\n' for file in sorted(_SOURCES.glob("*.cpp")))
    unfinished = library.with_suffix(".part")
    command = [*compiler, *compile_flags(), "-shared", "-o", str(unfinished)]
    command += ["-x", "c++", "-", "-x", "none", *_link_flags()]
    result = subprocess.run(
        command,
        input=unit,
        cwd=_SOURCES,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        raise BuildError(
            f"{shlex.join(compiler)} failed with status {result.returncode}; it must know C++20."
            f"\n{result.stdout[:8000]}"
        )
    unfinished.replace(library)
