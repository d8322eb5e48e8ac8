"""Collectives for CPU and CUDA arrays."""

from unisono._core import __version__
from unisono._errors import (
    AbortedError,
    DeviceError,
    Error,
    InvalidArgument,
    MismatchError,
    OutOfMemory,
    PeerError,
    TimeoutError,
)

__all__ = [
    "AbortedError",
    "DeviceError",
    "Error",
    "InvalidArgument",
    "MismatchError",
    "OutOfMemory",
    "PeerError",
    "TimeoutError",
    "__version__",
]
