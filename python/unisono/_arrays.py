"""Makes arrays of the caller's framework, which is imported only when one is asked for."""

import importlib
import math
import operator
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from unisono._core import Communicator
from unisono._errors import InvalidArgument


def allocate(comm: Communicator, shape: Any, dtype: Any, device: Any) -> Any:
    sizes = _read_shape(shape)
    gpu = _read_device(device, dtype)

    def memory(item_size: int) -> Any:
        size = math.prod(sizes) * item_size
        if size > sys.maxsize:
            raise InvalidArgument(f"shape {sizes} needs more bytes than an address space has")
        return comm._allocate_bytes(size, gpu)

    if dtype is None:
        return memory(1)
    if _is_torch(dtype, "dtype"):
        torch = sys.modules["torch"]
        return torch.from_dlpack(memory(dtype.itemsize)).view(dtype).view(sizes)
    framework = importlib.import_module("numpy" if gpu < 0 else "cupy")
    dtype = framework.dtype(dtype)
    if dtype.hasobject:
        raise InvalidArgument(f"dtype {dtype} holds Python objects, which ranks cannot share")
    return framework.from_dlpack(memory(dtype.itemsize)).view(dtype).reshape(sizes)


def reader_like(array: Any) -> Callable[[bytearray], Any]:
    """The function that shows bytes as a flat array of the same kind and type as `array`."""
    if _is_torch(array, "Tensor"):
        return lambda data: sys.modules["torch"].frombuffer(data, dtype=array.dtype)
    if hasattr(array, "dtype"):
        return lambda data: importlib.import_module("numpy").frombuffer(data, dtype=array.dtype)
    code: Any = memoryview(array).format.lstrip("@=<")
    return lambda data: memoryview(data).cast(code)


def _is_torch(value: object, class_name: str) -> bool:
    return "torch" in sys.modules and isinstance(value, getattr(sys.modules["torch"], class_name))


def _read_shape(shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if min(sizes, default=0) >= 0:
            return sizes
    except TypeError:
        pass
    raise InvalidArgument(f"shape must be a size or a sequence of sizes, not {shape!r}")


def _read_device(device: Any, dtype: Any) -> int:
    """The GPU's index, or -1 for the CPU."""
    name = str(getattr(device, "id", device))  # CuPy's devices have an id.
    if name == "cpu":
        return -1
    if name == "cuda" and _is_torch(dtype, "dtype"):
        return int(sys.modules["torch"].cuda.current_device())
    if name == "cuda" and dtype is not None:
        return int(importlib.import_module("cupy").cuda.Device().id)
    if match := re.fullmatch(r"(?:cuda:)?([0-9]{1,4})", name):
        return int(match[1])
    raise InvalidArgument(f"device must be 'cpu', 'cuda:N' or a GPU's index, not {name!r}")
