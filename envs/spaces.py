"""Gymnasium's spaces as plain data, and observations as flat arrays."""

import logging
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from operator import getitem
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from enndqn.envs.actions import Actions
from enndqn.errors import UserError

GRID_ENTRIES = 1024  # the most that a grid has; more bytes than this are an image
GRID_SCALE = 4.0  # After a logarithm, this puts small codes below 1, and 255 not far above.

_LARGEST = float(np.finfo(np.float32).max)
_NO_VECTOR = np.zeros(0, np.float32)
_NO_PIXELS = np.zeros(0, np.uint8)

_say_once = cache(logging.getLogger(__name__).warning)


class Observation(NamedTuple):
    vector: np.ndarray  # float32 [vector size]: numbers, and categories as one-hot
    pixels: np.ndarray  # uint8 [pixel count]: images, channels first
    legal: np.ndarray | None  # bool [levels], where the environment masks actions

    def is_like(self, other: "Observation | None") -> bool:
        """Whether the two are the same, but for their masks."""
        return other is not None and all(map(np.array_equal, self[:2], other[:2]))

    def checksum(self, first_input: int = 0) -> int:
        return zlib.crc32(self.pixels.data, zlib.crc32(self.vector[first_input:].data))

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
        try:
            return reduce(getitem, self.path, observation)
        except (KeyError, IndexError, TypeError) as error:
            raise UserError(f"{self.name} is missing, though its space has it.") from error

    @property
    def name(self) -> str:
        return (
            f"The observation's {'.'.join(map(str, self.path))}" if self.path else "An observation"
        )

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
        value = self._read(observation)
        if self.kind == "numbers":
            return value.astype(np.float32).ravel()
        if self.kind == "grid":
            return np.log1p(value.astype(np.float32).ravel()) / np.float32(GRID_SCALE)
        if self.kind == "image":
            return value.transpose(self.channels_first).astype(np.uint8).ravel()
        one_hot, offset = np.zeros(self.size, np.float32), 0
        for entry, start, count in zip(
            value.ravel().tolist(), self.starts, self.counts, strict=True
        ):
            one_hot[offset + int(entry) - start] = 1
            offset += count
        return one_hot

    def check(self, values: np.ndarray) -> None:
        """Refuse what would be misread, in one observation's array or in a batch of them."""
        if self.kind == "numbers":
            if values.dtype.kind == "f" and values.size and not _is_finite(values):
                raise UserError(f"{self.name} is NaN or infinite, as float32.")
        elif self.kind == "categories":
            offsets = values.reshape(-1, len(self.counts)) - np.array(self.starts)
            if (outside := (offsets < 0) | (offsets >= self.counts) | (offsets % 1 != 0)).any():
                entry = values.reshape(offsets.shape)[outside][0]
                raise UserError(f"{self.name} holds {entry}, which is outside its space.")
        elif values.dtype != np.uint8 and (values != values.clip(0, 255).round()).any():
            raise UserError(
                f"{self.name} holds {values.dtype} from {values.min():g} to {values.max():g}, but "
                "its space is uint8: whole numbers from 0 to 255. Change one to fit the other."
            )

    def _read(self, observation: Any) -> np.ndarray:
        try:
            value = np.asarray(self.of(observation))
        except ValueError as error:
            raise UserError(f"{self.name} is not an array of shape {self.shape}.") from error
        if value.dtype.kind not in "buif":
            raise UserError(f"{self.name} must hold numbers, not {self.of(observation)!r:.60}.")
        if value.shape != self.shape:
            raise UserError(f"{self.name} has shape {value.shape}; its space has {self.shape}.")
        self.check(value)
        return value


class Reading(NamedTuple):
    """The settings that decide how spaces are read."""

    grids: bool = False  # A small array of bytes holds codes, as MiniGrid's view does.
    joint_actions: int = 4096
    action_levels: int = 3


@dataclass(frozen=True)
class Spaces:
    """All that an agent knows about its environment."""

    fields: tuple[Field, ...]
    choices: Actions

    @classmethod
    def of(cls, observations: Space, actions: Space, reading: Reading | None = None) -> "Spaces":
        grids, *of_actions = reading or Reading()
        described = cls(tuple(_fields(observations, (), grids)), Actions.of(actions, *of_actions))
        if not described.size:
            raise UserError("The environment's observations are empty. Check env.kwargs.")
        return described

    def require_same(
        self,
        observations: Space,
        actions: Space,
        owner: str,
        other: str = "this environment",
        within: bool = False,
    ) -> None:
        """With `within`, the other's continuous actions may have wider bounds."""
        grids = any(field.kind == "grid" for field in self.fields)
        levels = max(3, *(leaf.levels for leaf in self.choices.leaves))
        reading = Reading(grids, self.actions * self.choices.joint, levels)
        theirs = Spaces.of(observations, actions, reading)
        fits = within and theirs.fields == self.fields and theirs.choices.holds(self.choices)
        if theirs != self and not fits:
            shapes = ", ".join(
                f"{field.kind} {field.counts or field.shape}" for field in self.fields
            )
            raise UserError(
                f"{owner} takes {shapes} and has {self.choices}, which does not fit "
                f"{other}'s {observations} and {actions}."
            )

    def to_data(self) -> dict[str, Any]:
        fields = [field._asdict() for field in self.fields]
        return {"fields": fields, "choices": self.choices.to_data()}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Spaces":
        fields = tuple(Field(**field) for field in data["fields"])
        return cls(fields, Actions.from_data(data["choices"]))

    @property
    def actions(self) -> int:
        """The number of values that the network gives."""
        return self.choices.count

    @cached_property
    def mask_field(self) -> Field | None:
        """The part of a Dict observation that is its mask, as PettingZoo and RLlib have it."""
        return next((field for field in self.fields if field.path == ("action_mask",)), None)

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
    def grid(self) -> np.ndarray | None:
        """The inputs' places [height, width, channels] in the first field of three axes."""
        start = 0
        for field in self.vector_fields:
            if len(field.shape) == 3 and field.kind != "categories":
                places = start + np.arange(field.size).reshape(field.shape)
                if field.shape[0] < min(field.shape[1:]):  # Its channels come first.
                    places = places.transpose(1, 2, 0)
                if min(places.shape[:2]) >= 3:
                    return places
            start += field.size
        return None

    @property
    def natural_shape(self) -> tuple[int, ...]:
        """A lone Box's own shape, with an image's channels first; otherwise flat."""
        first, *others = self.fields
        if others or first.kind == "categories":
            return (self.size,)
        return first.image_shape if first.kind == "image" else first.shape or (1,)

    @cached_property
    def blank(self) -> Observation:
        """Stands in where a vector environment wants an action that it will not take."""
        pixels = np.zeros(self.size - self.vector_size, np.uint8)
        return Observation(np.zeros(self.vector_size, np.float32), pixels, None)

    def encode_next(
        self, observation: Any, mask: Any, must_act: bool, name: str
    ) -> Observation | None:
        """None where no action is legal, so nothing more can be earned. `name` is the mask's."""
        if not (reached := self.encode(observation, mask)).is_dead_end:
            return reached
        if must_act:
            raise UserError(f"{name} allows no action in mid-episode.")
        return None

    def encode(self, observation: Any, action_mask: Any = None) -> Observation:
        given = action_mask, self.mask_field and self.mask_field.of(observation)
        masks = [self.choices.check_masks(each)[None] for each in given if each is not None]
        legal = self.choices.legal(*masks)[0] if masks else None
        vector = _join(self.vector_fields, observation, _NO_VECTOR)
        return Observation(vector, _join(self.image_fields, observation, _NO_PIXELS), legal)


def _is_finite(values: np.ndarray) -> bool:
    """As float32. NaN wins an `argmax`, which is far quicker than `all` or `max`."""
    return values.item(values.argmin()) >= -_LARGEST and values.item(values.argmax()) <= _LARGEST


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
