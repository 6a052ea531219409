"""Moves many small tensors to a GPU in one copy, since each copy costs more than its bytes."""

from itertools import accumulate

import torch
from torch import Tensor


def upload(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    if (
        device.type == "cpu"
    ):  # into torch's memory, since a product's rounding can depend on alignment
        return [each.clone() for each in tensors]
    return views(packed(tensors).to(device), tensors)


def packed(tensors: list[Tensor]) -> Tensor:
    """Their bytes, in main memory."""
    buffer = torch.empty(sum(map(_room, tensors)), dtype=torch.uint8)
    for view, tensor in zip(views(buffer, tensors), tensors, strict=True):
        view.copy_(tensor)
    return buffer


def views(buffer: Tensor, like: list[Tensor]) -> list[Tensor]:
    starts = accumulate(map(_room, like), initial=0)
    return [
        buffer[start : start + each.nbytes].view(each.dtype).view(each.shape)
        for start, each in zip(starts, like, strict=False)
    ]


def _room(tensor: Tensor) -> int:
    return -(-tensor.nbytes // 256) * 256
