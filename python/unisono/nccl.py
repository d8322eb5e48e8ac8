"""Collectives for one process that holds a list of tensors: tensor i is rank i.

The tensors are all on the CPU or all on GPUs, and several may share a GPU. With `comms`, tensor i
is the rank of `comms[i]`, so a call can span processes.
"""

import contextlib
import functools
import numbers
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from unisono import _core
from unisono._core import Communicator, Group, unique_id
from unisono._errors import InvalidArgument, MismatchError

__all__ = [
    "MAX",
    "MIN",
    "PRODUCT",
    "SUM",
    "all_gather",
    "all_reduce",
    "broadcast",
    "init_rank",
    "is_available",
    "reduce",
    "reduce_scatter",
    "unique_id",
    "version",
]

SUM = 0
PRODUCT = 1
MAX = 2
MIN = 3
_OPS = {SUM: "sum", PRODUCT: "product", MAX: "max", MIN: "min"}

_Comms: TypeAlias = Communicator | Sequence[Communicator] | None


def version() -> tuple[int, int, int]:
    """unisono's version, as (major, minor, patch)."""
    major, minor, patch = _core.__version__.split(".")
    return int(major), int(minor), int(patch)


def init_rank(num_ranks: int, uid: bytes, rank: int) -> Communicator:
    """Joins the ranks that hold `uid`, and waits for all of them. Pass the result as `comms`."""
    return Communicator.from_unique_id(uid, rank, num_ranks)


def is_available(tensors: Iterable[Any]) -> bool:
    """Whether the tensors are dense, contiguous, and all on the CPU or all on GPUs."""
    try:
        _read(tensors=tensors)
    except Exception:
        return False
    return True


def all_reduce(tensors: Iterable[Any], op: int = SUM, *, comms: _Comms = None) -> None:
    """Every tensor gets the reduction of all."""
    _run(lambda rank, tensor: rank.all_reduce(tensor, _name_of(op)), comms, tensors=tensors)


def reduce(tensors: Iterable[Any], root: int = 0, op: int = SUM, *, comms: _Comms = None) -> None:
    """Tensor `root` gets the reduction of all; the others are left alone."""
    _run(lambda rank, tensor: rank.reduce(tensor, root, _name_of(op)), comms, tensors=tensors)


def broadcast(tensors: Iterable[Any], root: int = 0, *, comms: _Comms = None) -> None:
    """Every tensor gets the elements of tensor `root`."""
    _run(lambda rank, tensor: rank.broadcast(tensor, root), comms, tensors=tensors)


def all_gather(tensors: Iterable[Any], *, comms: _Comms = None) -> None:
    """Tensor i brings slice i, and every tensor gets all slices."""
    _run(lambda rank, tensor: rank.all_gather(tensor), comms, tensors=tensors)


def reduce_scatter(
    outputs: Iterable[Any], inputs: Iterable[Any], op: int = SUM, *, comms: _Comms = None
) -> None:
    """Output i gets the reduction of slice i of all inputs."""
    _run(
        lambda rank, out, tensor: rank.reduce_scatter(tensor, out, _name_of(op)),
        comms,
        outputs=outputs,
        inputs=inputs,
    )


def _name_of(op: int) -> str:
    # torch's ReduceOp compares equal to integers, but numbers the operators otherwise.
    if not isinstance(op, numbers.Integral) or op not in _OPS:
        raise InvalidArgument(f"op must be SUM, PRODUCT, MAX or MIN (0 to 3), not {op!r}")
    return _OPS[op]


def _read(**lists: Iterable[Any]) -> tuple[list[list[Any]], tuple[int, ...]]:
    """The lists, and the GPU of each of their tensors (-1 is the CPU)."""
    columns = []
    gpus: dict[str, int] = {}
    for name, tensors in lists.items():
        if hasattr(tensors, "__dlpack__") or not isinstance(tensors, Iterable):
            raise InvalidArgument(f"{name} must be a list of tensors, not {type(tensors).__name__}")
        columns.append(list(tensors))
        for index, tensor in enumerate(columns[-1]):
            label = f"{name}[{index}]"
            gpus[label] = _core._gpu_of(tensor, label)
    if len(set(map(len, columns))) > 1:
        lengths = " and ".join(str(len(column)) for column in columns)
        raise InvalidArgument(f"{' and '.join(lists)} must be equally many, not {lengths}")
    on_cpu = {gpu < 0: label for label, gpu in reversed(gpus.items())}
    if len(on_cpu) > 1:
        raise InvalidArgument(f"{on_cpu[True]} is on the CPU but {on_cpu[False]} is on a GPU")
    return columns, tuple(gpus.values())


@functools.lru_cache(maxsize=8)
def _local_ranks(size: int, gpus: tuple[int, ...]) -> tuple[list[Communicator], threading.Lock]:
    # Threads take turns, or the ranks could see their calls in different orders.
    return Communicator.in_process(size), threading.Lock()


os.register_at_fork(after_in_child=_local_ranks.cache_clear)


def _group(add: Callable[..., None], comms: list[Communicator], columns: list[list[Any]]) -> Group:
    group = Group()
    for comm, *tensors in zip(comms, *columns, strict=True):
        add(group.on(comm), *tensors)
    return group


def _run(add: Callable[..., None], comms: _Comms, /, **lists: Iterable[Any]) -> None:
    if comms is not None:
        _run_on(add, [comms] if isinstance(comms, Communicator) else list(comms), lists)
        return
    columns, gpus = _read(**lists)
    if not gpus:
        return
    ranks, turn = _local_ranks(len(columns[0]), gpus)
    try:
        with turn:
            _group(add, ranks, columns).run()
    except (InvalidArgument, MismatchError):
        raise
    except BaseException:
        _local_ranks.cache_clear()  # These ranks have failed for good.
        raise


def _run_on(
    add: Callable[..., None], comms: list[Communicator], lists: dict[str, Iterable[Any]]
) -> None:
    try:
        columns, _ = _read(**lists)
        if len(comms) != len(columns[0]):
            raise InvalidArgument(f"{len(columns[0])} tensors need as many comms, not {len(comms)}")
        group = _group(add, comms, columns)
    except InvalidArgument as refusal:  # Ranks in other processes must not wait for this call.
        for comm in comms:
            with contextlib.suppress(InvalidArgument):
                comm.reject(str(refusal))
        raise
    group.run()
