"""`Spaces.encode` for a batch of tensors, in a form that an export can trace."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from enndqn.envs.spaces import GRID_SCALE, Field, Spaces
from enndqn.errors import UserError


def as_tensor(value: Any, device: torch.device) -> Tensor:
    try:
        return (
            value if isinstance(value, Tensor) else torch.tensor(np.asarray(value, order="C"))
        ).to(device)
    except (TypeError, ValueError) as error:
        raise UserError(f"A batch must be an array of numbers, not {value!r:.60}.") from error


def batch_of(field: Field, observations: Any, device: torch.device) -> Tensor:
    batch = as_tensor(field.of(observations), device)
    if batch.ndim == 0 or tuple(batch.shape[1:]) != field.shape:
        wanted = ", ".join(map(str, ("batch", *field.shape)))
        raise UserError(
            f"{field.name} has shape {tuple(batch.shape)}, and a batch of them must be ({wanted}). "
            "For a single one, use `act`."
        )
    if not torch.compiler.is_compiling():  # An export cannot look at values.
        field.check(batch.detach().cpu().numpy())
    return batch


def legal_of(spaces: Spaces, observations: Any, action_mask: Any, batch: Tensor) -> Tensor | None:
    """bool [batch, actions], from the masks that come beside the observations or within them."""
    given, checked = [], not torch.compiler.is_compiling()  # An export cannot look at values.
    for masks in (action_mask, spaces.mask_field and spaces.mask_field.of(observations)):
        if masks is None:
            continue
        if checked:
            masks = spaces.choices.check_masks(tree_map_only(Tensor, _to_array, masks))
        else:
            masks = spaces.choices.joined(torch, masks)
        given.append(masks := as_tensor(masks, batch.device))
        if checked and masks.ndim > 1 and len(masks) != len(batch):
            raise UserError(f"There are {len(batch)} observations, and {len(masks)} masks.")
    legal = spaces.choices.legal(*given) if given else None
    if checked and legal is not None and not legal.any(1).all():
        raise UserError("The action_mask allows no action.")
    return legal


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def flatten(field: Field, batch: Tensor) -> Tensor:
    """`Field.flatten` and the scaling of pixels, for a batch of tensors."""
    if field.kind == "image":
        return (
            batch.permute(0, *(axis + 1 for axis in field.channels_first)).flatten(1).float() / 255
        )
    batch = batch[..., None].flatten(1)
    if field.kind == "numbers":
        return batch.float()
    if field.kind == "grid":
        return batch.float().log1p() / GRID_SCALE
    one_hots = [
        batch[:, i, None] == torch.arange(start, start + count, device=batch.device)
        for i, (start, count) in enumerate(zip(field.starts, field.counts, strict=True))
    ]
    return torch.cat(one_hots, dim=1).float()
