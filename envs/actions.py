"""A space of actions as the numbers 0 to n − 1, and masks over those numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from enndqn.errors import UserError

MOST_COMBINATIONS = 4096  # The network has an output for each.


@dataclass(frozen=True)
class Actions:
    """An action has one entry or several. Each combination of their values has a number."""

    counts: tuple[int, ...]  # each entry's number of values
    starts: tuple[int, ...]
    shape: tuple[int, ...] | None = None  # None for a Discrete space
    dtype: str = "int64"

    @classmethod
    def of(cls, space: Space) -> "Actions":
        if isinstance(space, spaces.Discrete):
            return cls((int(space.n),), (int(space.start),))
        if isinstance(space, spaces.MultiDiscrete):
            counts, starts = (tuple(each.ravel().tolist()) for each in (space.nvec, space.start))
        elif isinstance(space, spaces.MultiBinary):
            counts, starts = (2,) * math.prod(space.shape), (0,) * math.prod(space.shape)
        else:
            wrapper = "{class_path: gymnasium.wrappers.DiscretizeAction, init_args: {bins: 5}}"
            mend = f" Add --env.wrappers '[{wrapper}]'." if isinstance(space, spaces.Box) else ""
            raise UserError(
                "ENN-DQN needs Discrete, MultiDiscrete or MultiBinary actions, but this "
                f"environment has {space}.{mend}"
            )
        if math.prod(counts) > MOST_COMBINATIONS:
            raise UserError(
                f"{space} has {math.prod(counts):,} combinations, and the limit is "
                f"{MOST_COMBINATIONS:,}. Offer fewer, or have the agent choose one entry a step."
            )
        return cls(counts, starts, space.shape, str(space.dtype))

    @cached_property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def heads(self) -> tuple[tuple[int, bool], ...]:
        """The sizes that `Heads` takes."""
        return ((self.count, False),)

    @cached_property
    def table(self) -> np.ndarray:
        """Each number's action: [count, *shape]."""
        entries = self._offsets + self.starts
        return entries.reshape(-1, *self.shape or ()).astype(self.dtype)

    @cached_property
    def mask_columns(self) -> np.ndarray:
        """Where a mask for each entry in turn speaks of each combination: [count, entries]."""
        return self._offsets + np.cumsum((0, *self.counts[:-1]))

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.indices(self.counts).reshape(len(self.counts), -1).T

    def decode(self, number: int) -> Any:
        """As the environment takes it."""
        return number + self.starts[0] if self.shape is None else self.table[number].copy()

    def encode(self, action: Any) -> int:
        entries, number = np.asarray(action).ravel().tolist(), 0
        fits = len(entries) == len(self.counts)
        for entry, start, count in zip(entries, self.starts, self.counts, strict=False):
            fits = fits and entry in range(start, start + count)
            number = number * count + int(entry - start) if fits else 0
        if not fits:
            raise UserError(f"The action {action} is outside its space.")
        return number

    def check_masks(self, masks: Any) -> np.ndarray:
        """Masks [batch, …] as an array. Every way in passes through here."""
        try:
            if isinstance(masks, tuple) and self.shape is not None:  # Gymnasium's: one an entry
                masks = np.concatenate(masks, -1)
            masks = np.asarray(masks)
        except ValueError as error:
            raise UserError(f"action_mask is not an array: {error}") from error
        kind = masks.dtype.kind
        if kind not in "buif" or (kind in "if" and not ((masks >= 0) & (masks < np.inf)).all()):
            raise UserError(f"action_mask must hold 0 for illegal and 1 for legal, not {masks}.")
        return masks

    def legal(self, masks: Any) -> Any:
        """Arrays or tensors [batch, …] -> bool [batch, count].

        A mask lists each entry's values in turn, or else the combinations.
        """
        shape, values = tuple(masks.shape[1:]), (sum(self.counts),)
        if shape not in (values, (self.count,), self.counts):
            wanted = " or ".join(map(str, dict.fromkeys([values, self.counts])))
            raise UserError(f"action_mask has shape {shape}; it must be {wanted}.")
        if len(self.counts) > 1 and shape == values:
            return (masks != 0)[:, self.mask_columns].all(-1)
        return (masks != 0).reshape(-1, self.count)
