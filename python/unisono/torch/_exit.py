"""Lets a program end without destroy_process_group, and without waiting for its last calls."""

import atexit
import sys

import torch
from torch.distributed import distributed_c10d as c10d


class _AfterAllHandlers:
    """The program's own atexit handlers may use the backend, whenever they were registered.

    Python drops the handlers once all have run, while threads can still take the GIL.
    """

    def __init__(self) -> None:
        self._exiting = False  # multiprocessing also drops them, unrun, in a child that it forks.

    def __call__(self) -> None:
        self._exiting = True
        # A handler of torch's, which runs later, removes the operator that does it.
        torch.ops.unisono.stop_checking_signals()

    def __del__(self) -> None:
        if self._exiting:
            _leave()


def _leave() -> None:
    try:
        uncaught = getattr(sys, "last_value", None)
        failure = None if uncaught is None else repr(uncaught)
        for group in list(c10d._world.pg_map):
            torch.ops.unisono.leave(group.boxed(), failure)
    finally:
        torch.ops.unisono.stop_completions()


def install() -> None:
    atexit.register(_AfterAllHandlers())
