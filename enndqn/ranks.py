"""Collectives over the processes of a run. With one process they cost nothing."""

from typing import Any

import torch.distributed as dist
from torch import Tensor


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def average(tensor: Tensor) -> Tensor:
    """The mean over ranks, in place."""
    if (size := world_size()) > 1:
        dist.all_reduce(tensor)
        tensor /= size
    return tensor


def maximum(tensor: Tensor) -> Tensor:
    """The greatest over ranks, in place."""
    if world_size() > 1:
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor


def gather(value: Any) -> list[Any]:
    """Every rank's value, on every rank."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def gather_to_first(value: Any) -> list[Any]:
    """Every rank's value on rank 0, and nothing elsewhere: for values too large to share."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.gather_object(value, values if dist.get_rank() == 0 else None)
        return values if dist.get_rank() == 0 else []
    return values
