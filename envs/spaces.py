"""Gymnasium's spaces as plain data, and observations as flat arrays."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from operator import getitem
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from enndqn.errors import UserError

GRID_ENTRIES = 1024  # the most that a grid has; more bytes than this are an image
GRID_SCALE = 4.0  # After a logarithm, this puts small codes below 1, and 255 not far above.

_NO_VECTOR = np.zeros(0, np.float32)
_NO_PIXELS = np.zeros(0, np.uint8)

_say_once = cache(logging.getLogger(__name__).warning)


class Observation(NamedTuple):
    vector: np.ndarray  # float32 [vector size]: numbers, and categories as one-hot
    pixels: np.ndarray  # uint8 [pixel count]: images, channels first
    legal: np.ndarray | None  # bool [actions], where the environment masks actions

    @property
    def is_dead_end(self) -> bool:
        return self.legal is not None and not self.legal.any()


class Field(NamedTuple):
    """A leaf of the observation space."""

    path: tuple[str | int, ...]  # keys into Dict and Tuple observations
    kind: Literal["numbers", "categories", "grid", "image"]
    shape: tuple[int, ...]
    counts: tuple[int, ...] = ()  # categories: the number of values of each entry
    starts: tuple[int, ...] = ()  # categories: the first value of each entry

    def of(self, observation: Any) -> Any:
        return reduce(getitem, self.path, observation)

    @property
    def size(self) -> int:
        return sum(self.counts) if self.kind == "categories" else math.prod(self.shape)

    @property
    def channels_first(self) -> tuple[int, ...]:
        """The order of an image's axes that puts height and width last."""
        axes = tuple(range(len(self.shape)))
        if len(axes) > 2 and self.shape[-1] < self.shape[-3]:
            return (*axes[:-3], axes[-1], axes[-3], axes[-2])
        return axes

    @property
    def image_shape(self) -> tuple[int, int, int]:
        *channels, height, width = (self.shape[axis] for axis in self.channels_first)
        return math.prod(channels), height, width

    def flatten(self, observation: Any) -> np.ndarray:
        value = np.asarray(self.of(observation))
        if value.shape != self.shape:
            raise UserError(f"An observation has shape {value.shape}; its space has {self.shape}.")
        if self.kind == "numbers":
            return value.astype(np.float32).ravel()
        if self.kind == "grid":
            return np.log1p(value.astype(np.float32).ravel()) / np.float32(GRID_SCALE)
        if self.kind == "image":
            return value.transpose(self.channels_first).astype(np.uint8).ravel()
        one_hot, offset = np.zeros(self.size, np.float32), 0
        for entry, start, count in zip(value.flat, self.starts, self.counts, strict=True):
            if not start <= entry < start + count:
                raise UserError(f"An observation holds {entry}, which is outside its space.")
            one_hot[offset + int(entry) - start] = 1
            offset += count
        return one_hot


@dataclass(frozen=True)
class Spaces:
    """All that an agent knows about its environment."""

    fields: tuple[Field, ...]
    actions: int
    first_action: int = 0

    @classmethod
    def of(cls, observations: Space, actions: Space, grids: bool = False) -> "Spaces":
        """With `grids`, a small array of bytes is read as codes, such as MiniGrid's view holds."""
        if not isinstance(actions, spaces.Discrete):
            raise UserError(
                f"ENN-DQN needs Discrete actions, but this environment has {actions}. Choose "
                "another env.id, or add one of env.wrappers such as "
                "gymnasium.wrappers.DiscretizeAction."
            )
        described = cls(tuple(_fields(observations, (), grids)), int(actions.n), int(actions.start))
        if not described.size:
            raise UserError("The environment's observations are empty. Check env.kwargs.")
        return described

    def to_data(self) -> dict[str, Any]:
        fields = [field._asdict() for field in self.fields]
        return {"fields": fields, "actions": self.actions, "first_action": self.first_action}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Spaces":
        fields = tuple(Field(**field) for field in data["fields"])
        return cls(fields, data["actions"], data["first_action"])

    @cached_property
    def vector_fields(self) -> list[Field]:
        return [field for field in self.fields if field.kind != "image"]

    @cached_property
    def image_fields(self) -> list[Field]:
        return [field for field in self.fields if field.kind == "image"]

    @property
    def images(self) -> list[tuple[int, int, int]]:
        return [field.image_shape for field in self.image_fields]

    @property
    def vector_size(self) -> int:
        return sum(field.size for field in self.vector_fields)

    @property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def natural_shape(self) -> tuple[int, ...]:
        """A lone Box's own shape, with an image's channels first; otherwise flat."""
        first, *others = self.fields
        if others or first.kind == "categories":
            return (self.size,)
        return first.image_shape if first.kind == "image" else first.shape or (1,)

    def encode(self, observation: Any, action_mask: Any = None) -> Observation:
        legal = None if action_mask is None else np.array(action_mask, bool)
        if legal is not None and legal.shape != (self.actions,):
            raise UserError(f"action_mask has shape {legal.shape}; it must be ({self.actions},).")
        vector = _join(self.vector_fields, observation, _NO_VECTOR)
        if not np.isfinite(vector).all():
            raise UserError("An observation is NaN or infinite.")
        return Observation(vector, _join(self.image_fields, observation, _NO_PIXELS), legal)

    def decode_action(self, number: int) -> Any:
        """The agent's number for an action, as the environment takes it."""
        return number + self.first_action

    def encode_action(self, action: Any) -> int:
        number = np.asarray(action).item() - self.first_action if np.size(action) == 1 else None
        if number is None or number not in range(self.actions):
            raise UserError(f"The action {action} is outside its space.")
        return int(number)


def as_reward(reward: Any) -> float:
    if not math.isfinite(number := float(reward)):
        raise UserError(f"The environment gave a reward of {number}.")
    return number


def _join(fields: list[Field], observation: Any, empty: np.ndarray) -> np.ndarray:
    if len(fields) > 1:
        return np.concatenate([field.flatten(observation) for field in fields])
    return fields[0].flatten(observation) if fields else empty


def _fields(space: Space, path: tuple[str | int, ...], grids: bool) -> Iterator[Field]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from _fields(part, (*path, key), grids)
    elif isinstance(space, spaces.Discrete):
        yield Field(path, "categories", (), (int(space.n),), (int(space.start),))
    elif isinstance(space, spaces.MultiDiscrete):
        counts, starts = (tuple(array.ravel().tolist()) for array in (space.nvec, space.start))
        yield Field(path, "categories", space.shape, counts, starts)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        pixels = (
            isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255
        )
        small = grids and math.prod(space.shape) <= GRID_ENTRIES
        if pixels and len(space.shape) > 1:
            yield Field(path, "grid" if small else "image", space.shape)
        else:
            yield Field(path, "numbers", space.shape)
    elif path and space.dtype is not None and space.dtype.kind == "U":
        _say_once(f"The text at {'.'.join(map(str, path))} is left out of the observation.")
    else:
        where = f" at {'.'.join(map(str, path))}" if path else ""
        raise UserError(
            f"Cannot read the {type(space).__name__} observation{where}. Drop or convert it with "
            "one of env.wrappers, such as gymnasium.wrappers.FilterObservation."
        )
