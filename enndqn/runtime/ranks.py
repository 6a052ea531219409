"""Collectives over the processes of a run. With one process they cost nothing."""

from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    """By default a process is alone, even in a program that is distributed for other reasons."""

    rank: int = 0
    size: int = 1
    host: Any = None  # the group for what is in main memory, if the default one cannot take that

    @classmethod
    def of_this_run(cls) -> "Ranks":
        # NCCL would send objects through the GPUs, and so every replay through the first of them.
        host = dist.new_group(backend="gloo") if dist.get_backend() != "gloo" else None
        return cls(dist.get_rank(), dist.get_world_size(), host)

    def average(self, tensor: Tensor) -> Tensor:
        """The mean over ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor, group=self.host if tensor.is_cpu else None)
            tensor /= self.size
        return tensor

    def maximum(self, tensor: Tensor) -> Tensor:
        """The greatest over ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX, self.host if tensor.is_cpu else None)
        return tensor

    def copy_first(self, tensor: Tensor) -> None:
        """Rank 0's value, in place."""
        if self.size > 1:
            dist.broadcast(tensor, 0, self.host if tensor.is_cpu else None)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.host)
        return values

    def gather_to_first(self, value: Any) -> list[Any]:
        """Every rank's value on rank 0, and nothing elsewhere: for values too large to share."""
        values = [value] * self.size
        if self.size > 1:
            dist.gather_object(value, None if self.rank else values, 0, self.host)
        return [] if self.rank else values


ALONE = Ranks()
