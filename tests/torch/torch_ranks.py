"""Sets of rank processes that run test functions, and what a rank knows."""

import faulthandler
import multiprocessing
import multiprocessing.connection
import os
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # Asking for a GPU must not start CUDA.

import torch
import torch.distributed as dist

import unisono.torch  # noqa: F401

# Newer releases of torch rename the *_tensor collectives.
all_gather_flat = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter_flat = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor

SECONDS_PER_TEST = 60

# Ranks are forked from a server that has imported torch once and never touches CUDA.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        "pytest",
        "unisono.torch",
        "torch._dynamo",
        "torch.distributed.checkpoint",
        "torch.distributed.fsdp",
        "torch.distributed.pipelining",
        "torch.testing",
    ]
)


@dataclass
class Rank:
    index: int
    size: int
    device: torch.device
    folder: Path
    meet: Callable[[], object]
    """A barrier that does not go through the backend."""

    @property
    def all(self) -> range:
        return range(self.size)

    @property
    def last(self) -> int:
        return self.size - 1

    @property
    def left(self) -> int:
        return (self.index - 1) % self.size

    @property
    def right(self) -> int:
        return (self.index + 1) % self.size

    def join(self, backend: str = "unisono", **options: Any) -> None:
        """Always with the same keys, as under torchrun, whose store outlives its groups."""
        self.store = getattr(self, "store", None) or dist.FileStore(str(self.folder / "store"))
        defaults = {"rank": self.index, "world_size": self.size, "timeout": timedelta(seconds=30)}
        dist.init_process_group(backend, store=self.store, **defaults | options)

    def data(self, seed: int, shape: Any = 11, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Whole numbers, so small that sums are exact in every dtype. Any rank can remake them."""
        shape = (shape,) if isinstance(shape, int) else shape
        generator = torch.Generator().manual_seed(seed)
        limit = 2 if dtype.itemsize == 1 and not dtype.is_signed else 3
        limit = 5000 if dtype.itemsize >= 4 and dtype != torch.complex32 else limit
        values = torch.randint(0, limit, shape, generator=generator)
        if dtype.is_complex:
            values = values + 1j * torch.randint(0, limit, shape, generator=generator)
        return values.to(dtype).to(self.device)

    def inputs(self, shape: Any = 11, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
        return [self.data(rank, shape, dtype) for rank in self.all]

    def check_group_works(self, group: Any = None) -> None:
        total = self.data(self.index)
        dist.all_reduce(total, group=group)
        assert_same(total, sum(self.inputs()))


def assert_same(actual: Any, expected: Any) -> None:
    if isinstance(expected, torch.Tensor):
        actual, expected = actual.detach().cpu(), expected.detach().cpu()
        if expected.dtype.itemsize == 1 and actual.dtype == expected.dtype:
            actual, expected = actual.view(torch.uint8), expected.view(torch.uint8)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def _serve(rank: Rank, pipe: Any, join: bool) -> None:
    multiprocessing.set_start_method("fork", force=True)
    if rank.device.type == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Parts of torch use any GPU that they see.
    else:
        torch.cuda.set_device(rank.device)
    if join:
        rank.join()
    while True:
        test, arguments = pipe.recv()
        faulthandler.dump_traceback_later(SECONDS_PER_TEST - 2)
        try:
            test(rank=rank, **arguments)
            if rank.device.type == "cuda":
                torch.cuda.synchronize()
            pipe.send(None)
        except BaseException:
            pipe.send(traceback.format_exc())
        faulthandler.cancel_dump_traceback_later()


class Ranks:
    """Processes that serve test after test, and are replaced when one fails."""

    def __init__(
        self,
        device: str,
        size: int = 3,
        join: bool = True,
        doomed: int | None = None,
    ) -> None:
        self._device = torch.device(device, 0) if device == "cuda" else torch.device(device)
        self._size, self._join, self._doomed = size, join, doomed
        self._processes: list[Any] = []

    def run(self, test: Callable[..., None], arguments: dict[str, Any]) -> str | None:
        """Runs the test on every rank, and says why it failed if it did."""
        if not self._processes:
            self._start()
        for pipe in self._pipes:
            pipe.send((test, arguments))
        if failure := self._first_failure():
            self.stop()
        return failure

    def stop(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join()
        if self._processes:
            self._folder.cleanup()
        self._processes = []

    def _start(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._barrier = _PROCESSES.Barrier(self._size)
        self._pipes = []
        for index in range(self._size):
            rank = Rank(
                index, self._size, self._device, Path(self._folder.name), self._barrier.wait
            )
            ours, theirs = _PROCESSES.Pipe()
            arguments = (rank, theirs, self._join)
            self._processes.append(_PROCESSES.Process(target=_serve, args=arguments))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()

    def _first_failure(self) -> str | None:
        running = {pipe: rank for rank, pipe in enumerate(self._pipes) if rank != self._doomed}
        deadline = time.monotonic() + SECONDS_PER_TEST
        while running:
            ready: Any = multiprocessing.connection.wait(running, deadline - time.monotonic())
            if not ready:
                return f"ranks {sorted(running.values())} hung"
            rank = running.pop(ready[0])
            try:
                if failure := ready[0].recv():
                    return f"rank {rank}: {failure}"
            except (EOFError, ConnectionError):
                self._processes[rank].join(1)
                return f"rank {rank} ended with status {self._processes[rank].exitcode}"
        return None
