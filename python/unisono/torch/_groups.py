"""Tells which process groups are ours."""

import torch
import torch.distributed as dist

NAME = "unisono"
CPU = torch.device("cpu")


def serves(group: object, device: torch.device = CPU) -> bool:
    """Whether `group` is a process group whose tensors on `device` go through unisono."""
    return (
        isinstance(group, dist.ProcessGroup)
        and device in group._device_types
        and group._get_backend(device).name() == NAME
    )
