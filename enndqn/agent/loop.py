"""Where each copy of the environment has got to in a user's own loop."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from enndqn.agent.continuity import Continuity
from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import UserError, require_between


class Place:
    """Of one copy."""

    def __init__(self, asked: Any = None, reached: Any = None, final: int | None = None) -> None:
        self.asked = asked and Observation(*asked)  # what `act` was last given, with its mask
        self.reached = reached and Observation(*reached)  # where the episode has got to
        self.final = final  # a checksum of the observation from which the next step only resets
        self.continuity = Continuity()

    def is_resetting(self, spaces: Spaces, observation: Any) -> bool:
        """False if the loop has reset the environment itself."""
        return self.final is not None and self.final == checksum(spaces, observation)

    def state(self) -> tuple[Any, ...]:
        return self.asked and tuple(self.asked), self.reached and tuple(self.reached), self.final


def checksum(spaces: Spaces, observation: Any) -> int:
    """Of the raw values, since an observation at termination need not lie in its space."""
    parts = (np.asarray(field.of(observation), float) for field in spaces.fields)
    return zlib.crc32(b"".join(part.tobytes() for part in parts))


def autoreset_of(num_envs: int | None, mode: AutoresetMode | str | None) -> AutoresetMode | None:
    """None for a lone environment, whose steps do not come in batches."""
    if num_envs is None:
        if mode is not None:
            raise UserError("autoreset_mode needs num_envs.")
        return None
    require_between("num_envs", num_envs, 1, 1024)
    name = str(getattr(mode, "value", mode or "NextStep")).replace("_", "").lower()
    for each in AutoresetMode:
        if each.value.lower() == name:
            return each
    raise UserError(f"autoreset_mode must be NextStep, SameStep or Disabled, not {mode}.")


def rows_of(name: str, batch: Any, count: int) -> list[Any]:
    """Each copy's part of a vector environment's batch, which may be in dicts and tuples."""
    if batch is None:
        return [None] * count
    if isinstance(batch, Mapping):
        parts = zip(*(rows_of(name, part, count) for part in batch.values()), strict=True)
        return [dict(zip(batch, own, strict=True)) for own in parts]
    if isinstance(batch, tuple) and not all(map(np.isscalar, batch)):
        return list(zip(*(rows_of(name, part, count) for part in batch), strict=True))
    if not hasattr(batch, "__len__") or getattr(batch, "ndim", 1) == 0 or len(batch) != count:
        raise UserError(f"With num_envs={count}, {name} must have a row for each copy.")
    return list(batch)


def stacked(rows: list[Any]) -> Any:
    """The reverse of `rows_of`."""
    if isinstance(rows[0], dict):
        return {key: stacked([row[key] for row in rows]) for key in rows[0]}
    if isinstance(rows[0], tuple):
        return tuple(stacked(list(part)) for part in zip(*rows, strict=True))
    return np.array(rows)
