"""Settings that carry their own description and bounds. Each owner declares a group of them."""

import math
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from enndqn.errors import UserError, require_between, require_positive

T = TypeVar("T")


def setting(
    default: T, help: str, low: float = 0, high: float = math.inf, positive: bool = False
) -> T:
    return field(default=default, metadata={"help": help, "bounds": (low, high, positive)})


@dataclass(frozen=True)
class Group:
    """Checks its flags and numbers, and makes them Python's own, which a checkpoint can hold."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.type in (bool, int, float):
                name, (low, high, positive) = f"model.{each.name}", each.metadata["bounds"]
                value = _as(each.type, name, getattr(self, each.name))
                if positive:
                    require_positive(name, value)
                require_between(name, value, low, high)
                object.__setattr__(self, each.name, value)


def _as(kind: Any, name: str, value: Any) -> Any:
    if isinstance(value, Real | np.bool_) and (
        kind is float or (math.isfinite(value) and kind(value) == value)
    ):
        return kind(value)
    wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
    raise UserError(f"{name} must be {wanted}, not {value!r}.")
