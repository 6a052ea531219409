"""A space of actions as heads of the network, and masks over their levels.

Inside the agent an action is a choice: a number where there is one discrete head, and otherwise
float32 [heads], which `enndqn.heads` explains.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from enndqn.errors import UserError

MOST_ENTRIES = 512
MOST_WHOLE_NUMBERS = 32  # A Box of integers with a wider range is continuous, and rounded.
LARGEST_BOUND = 1e15  # Larger ones, such as float32's largest number, stand for no bound.

Choice: TypeAlias = Any


class Leaf(NamedTuple):
    """A Discrete, MultiDiscrete, MultiBinary or Box within the space."""

    shape: tuple[int, ...] | None  # None for a Discrete
    dtype: str
    low: tuple[float, ...]  # of each entry
    high: tuple[float, ...]
    levels: int = 0  # of each continuous entry. With 0, each whole number is a level.


@dataclass(frozen=True)
class Actions:
    leaves: tuple[Leaf, ...]
    layout: Any = 0  # the space's dicts and tuples, around each leaf's number
    joint: bool = True  # One head has a level for each combination; or else each entry has a head.

    @classmethod
    def of(cls, space: Space, joint_actions: int = 4096, levels: int = 3) -> "Actions":
        leaves: list[Leaf] = []
        layout = _layout(space, leaves, levels)
        apart = cls(tuple(leaves), layout, joint=False)
        if not 1 <= (entries := len(apart._counts)) <= MOST_ENTRIES:
            raise UserError(
                f"An action has {entries:,} entries, and must have from 1 to {MOST_ENTRIES}."
            )
        few = entries == 1 or math.prod(apart._counts) <= joint_actions
        return cls(apart.leaves, layout, few and not apart._continuous.any())

    def __str__(self) -> str:
        if self.joint:
            return f"{self.count} actions"
        low, high = (np.array2string(self.arrays[each], threshold=8) for each in ("low", "high"))
        return f"actions from {low} to {high}"

    def holds(self, other: "Actions") -> bool:
        """Whether these are continuous, and each of the other's actions is one of them."""
        forms = ((each.layout, [leaf.shape for leaf in each.leaves]) for each in (self, other))
        if next(forms) != next(forms) or not self._continuous.all():
            return False
        ours, theirs = self.arrays, other.arrays
        slack = 1e-6 * (ours["high"] - ours["low"])
        return bool(
            (
                (ours["low"] - slack <= theirs["low"]) & (theirs["high"] <= ours["high"] + slack)
            ).all()
        )

    def to_data(self) -> dict[str, Any]:
        return {
            "leaves": tuple(map(tuple, self.leaves)),
            "layout": self.layout,
            "joint": self.joint,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Actions":
        return cls(tuple(Leaf(*each) for each in data["leaves"]), data["layout"], data["joint"])

    @cached_property
    def _counts(self) -> tuple[int, ...]:
        """Each entry's number of levels."""
        return tuple(
            leaf.levels or int(high - low) + 1
            for leaf in self.leaves
            for low, high in zip(leaf.low, leaf.high, strict=True)
        )

    @cached_property
    def _continuous(self) -> np.ndarray:
        return np.array([leaf.levels > 0 for leaf in self.leaves for _ in leaf.low])

    @cached_property
    def heads(self) -> tuple[tuple[int, bool], ...]:
        """The sizes that `Heads` takes."""
        if self.joint:
            return ((math.prod(self._counts), False),)
        return tuple(zip(self._counts, self._continuous.tolist(), strict=True))

    @cached_property
    def count(self) -> int:
        """Of all the heads' levels."""
        return sum(levels for levels, _ in self.heads)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """What `values` reads: each entry's bounds, step and last level, and any combinations."""
        low, high = (np.concatenate([leaf[side] for leaf in self.leaves]) for side in (2, 3))
        last = np.array(self._counts) - 1
        step = (high - low) / np.maximum(last, 1)
        wide = any(leaf.dtype == "float64" for leaf in self.leaves)
        dtype = np.float64 if wide or max(*abs(low), *abs(high)) > 2**23 else np.float32
        arrays = {"low": low, "high": high, "step": step, "last": last}
        arrays |= {"combinations": self._combinations} if self.joint else {}
        return {name: each.astype(dtype) for name, each in arrays.items()}

    @cached_property
    def _combinations(self) -> np.ndarray:
        """[count, entries]."""
        return np.indices(self._counts).reshape(len(self._counts), -1).T

    @cached_property
    def _is_number(self) -> bool:
        return self.layout == 0 and self.leaves[0].shape is None

    def decode(self, choice: Choice) -> Any:
        """As the environment takes it."""
        if self._is_number:
            return choice + self.leaves[0].low[0]
        return self.values(self.arrays, choice, _as_array)

    def values(self, arrays: Mapping[str, Any], choices: Any, cast: Callable[..., Any]) -> Any:
        """`decode`, for NumPy or for a batch of tensors. `cast` gives a part its leaf's dtype."""
        levels = arrays["combinations"][choices] if self.joint else choices
        entries = arrays["low"] + levels * arrays["step"]
        # Rounding may leave the last level on either side of its bound.
        entries = entries + (levels == arrays["last"]) * arrays["step"]
        entries = entries.clip(max=arrays["high"])
        parts, start = [], 0
        for leaf in self.leaves:
            part = entries[..., start : start + len(leaf.low)]
            part = part.reshape((*entries.shape[:-1], *(leaf.shape or ())))
            parts.append(cast(part if leaf.dtype.startswith("float") else part.round(), leaf))
            start += len(leaf.low)
        return filled(self.layout, parts)

    def encode(self, action: Any) -> Choice:
        if self._is_number and isinstance(action, int | np.integer):  # the usual case, quickly
            ((_, _, (first,), (last,), _),) = self.leaves
            if first <= action <= last:
                return int(action - first)
        low, high, step = (self.arrays[name] for name in ("low", "high", "step"))
        try:
            parts = zip(_parts(self.layout, action), self.leaves, strict=True)
            entries = np.concatenate([np.reshape(each, len(leaf.low)) for each, leaf in parts])
            slack = self._continuous * (high - low) * 1e-6  # for rounding, as in a log of float32
            fits = (low - slack <= entries) & (entries <= high + slack)
            fits &= self._continuous | (entries == entries // 1)
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"The action {action} is not of its space's form.") from error
        if not fits.all():
            mend = " Clip it to the bounds." * bool(self._continuous[~fits].all())
            raise UserError(f"The action {action} is outside its space.{mend}")
        levels = (entries.clip(low, high) - low) / np.where(step > 0, step, 1)
        if self.joint:
            return int(np.ravel_multi_index(tuple(levels.astype(int)), self._counts))
        return levels.astype(np.float32)

    def check_masks(self, masks: Any) -> np.ndarray:
        """Masks [batch, …] as an array. Every way in passes through here."""
        try:
            masks = np.asarray(self.joined(np, masks))
        except (LookupError, ValueError) as error:
            raise UserError(f"action_mask is not an array: {error}") from error
        kind = masks.dtype.kind
        if kind not in "buif" or (kind in "if" and not ((masks >= 0) & (masks < np.inf)).all()):
            raise UserError(f"action_mask must hold 0 for illegal and 1 for legal, not {masks}.")
        return masks

    def joined(self, library: ModuleType, masks: Any) -> Any:
        """Gymnasium's masks are in tuples and dicts, with one for each entry and None for a Box."""
        if self._is_number or not isinstance(masks, tuple | Mapping):
            return masks
        return library.concat(list(_arrays(tuple(_parts(self.layout, masks)))), axis=-1)

    def legal(self, *masks: Any) -> Any:
        """What all of some arrays or tensors [batch, …] allow: bool [batch, count].

        A continuous entry's levels are legal, but where no action is left, no level is.
        """
        allowed = reduce(and_, map(self._allowed, masks))
        if self.joint:
            return allowed
        legal = allowed[:, self._level_columns]
        legal[:, np.repeat(self._continuous, self._counts).nonzero()[0]] = True
        return legal & allowed[:, self._mask_columns].any(-1).all(-1)[:, None]

    def _allowed(self, masks: Any) -> Any:
        """A mask lists each discrete entry's values in turn, or else the combinations."""
        shape, counts = tuple(masks.shape[1:]), self._counts
        if self._continuous.all():
            raise UserError("There is an action_mask, but the actions have no discrete entry.")
        values = (int(self._mask_columns.max()) + 1,)
        if shape not in ((values, (self.count,), counts) if self.joint else (values,)):
            wanted = " or ".join(map(str, dict.fromkeys([values, *[counts] * self.joint])))
            mend = "" if self.joint else " For masks of combinations, raise model.joint_actions."
            raise UserError(f"action_mask has shape {shape}; it must be {wanted}.{mend}")
        allowed = masks != 0
        if self.joint and len(counts) > 1 and shape == values:
            return allowed[:, self._combinations + self._mask_columns[:, 0]].all(-1)
        return allowed.reshape(-1, math.prod(shape))

    @cached_property
    def _mask_columns(self) -> np.ndarray:
        """Each discrete entry's columns in a mask, the last repeated: [entries, most levels]."""
        counts = np.array(self._counts)[~self._continuous, None]
        return counts.cumsum(0) - counts + np.minimum(np.arange(counts.max()), counts - 1)

    @cached_property
    def _level_columns(self) -> np.ndarray:
        """Each level's column in a mask. A continuous level has none, and borrows one."""
        return (np.repeat(~self._continuous, self._counts).cumsum() - 1).clip(0)

    def allows(self, legal: np.ndarray | None, choice: Choice) -> bool:
        if legal is None or self.joint:
            return legal is None or bool(legal[choice])
        levels = np.cumsum((0, *self._counts[:-1])) + choice.astype(int)
        return bool(legal[levels[~self._continuous]].all())


def _layout(space: Space, leaves: list[Leaf], levels: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _layout(part, leaves, levels) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_layout(part, leaves, levels) for part in space)
    leaves.append(_leaf(space, levels))
    return len(leaves) - 1


def _leaf(space: Space, levels: int) -> Leaf:
    low: Any
    if isinstance(space, spaces.Discrete):
        return Leaf(None, "int64", (int(space.start),), (int(space.start + space.n) - 1,))
    if isinstance(space, spaces.MultiDiscrete):
        low, high, levels = space.start, space.start.astype(int) + space.nvec - 1, 0
    elif isinstance(space, spaces.MultiBinary):
        low, high, levels = np.zeros(space.shape, int), np.ones(space.shape, int), 0
    elif isinstance(space, spaces.Box):
        low, high = space.low.astype(float), space.high.astype(float)
        if not space.is_bounded() or (np.maximum(-low, high) > LARGEST_BOUND).any():
            raise UserError(
                f"The action space {space} is unbounded. Give it finite bounds, as "
                "gymnasium.wrappers.TransformAction can."
            )
        if space.low.dtype.kind != "f" and (high - low < MOST_WHOLE_NUMBERS).all():
            levels = 0
    else:
        raise UserError(
            "Actions must be Discrete, MultiDiscrete, MultiBinary or Box, or a Tuple or Dict of "
            f"those, but this environment has {space}."
        )
    bounds = (tuple(np.ravel(each).tolist()) for each in (low, high))
    return Leaf(space.shape, str(space.dtype), next(bounds), next(bounds), levels)


def _as_array(part: np.ndarray, leaf: Leaf) -> Any:
    return int(part) if leaf.shape is None else np.array(part, leaf.dtype)


def filled(layout: Any, parts: list[Any]) -> Any:
    if isinstance(layout, dict):
        return {key: filled(each, parts) for key, each in layout.items()}
    return parts[layout] if isinstance(layout, int) else tuple(filled(x, parts) for x in layout)


def _parts(layout: Any, whole: Any) -> Iterator[Any]:
    """What stands in each leaf's place."""
    if isinstance(layout, int):
        yield whole
        return
    if isinstance(layout, tuple) and not isinstance(whole, Mapping) and len(whole) != len(layout):
        raise ValueError(f"it has {len(whole)} parts, and its space has {len(layout)}")
    for key in layout if isinstance(layout, dict) else range(len(layout)):
        yield from _parts(layout[key], whole[key])


def _arrays(masks: Any) -> Iterator[Any]:
    if isinstance(masks, tuple) and not all(map(np.isscalar, masks)):
        for each in masks:
            yield from _arrays(each)
    elif masks is not None:
        yield masks
