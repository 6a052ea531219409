"""Calls an environment's `reset` and `step`, and names any breach of Gymnasium's contract."""

import logging
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from numbers import Real
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np

from enndqn.errors import UserError, suggest

LARGEST_REWARD = float(np.finfo(np.float32).max)
# RecordEpisodeStatistics's return, length and clock time, and the columns that we write ourselves.
_OURS = ("r", "l", "t", "episode", "step", "return", "regret", "total_regret", "rank")
RESET = "reset(seed=..., options=...) must return (observation, info)"
STEP = "step must return (observation, reward, terminated, truncated, info)"

_say_once = cache(logging.getLogger(__name__).warning)


class Checked:
    """An environment's two methods, with each observation's mask in place of its `info`'s."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env = env
        has_method = env.has_wrapper_attr("action_masks")
        self._masks = env.get_wrapper_attr("action_masks") if has_method else None

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        try:
            result = self._env.reset(seed=seed)
        except (TypeError, ValueError) as error:
            raise _named(
                error, RESET, "argument 'seed'", "argument 'options'", "expected 2"
            ) from None
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UserError(f"The environment's {RESET}, where info is a dict.")
        return result

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            result = self._env.step(action)
        except (TypeError, ValueError) as error:
            raise _named(error, STEP, "expected 5", "unpack non-iterable") from None
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise UserError(f"The environment's {STEP}.")
        observation, reward, terminated, truncated, info = result
        if not isinstance(info, dict):
            raise UserError(f"The environment's info must be a dict, not {info!r}.")
        terminated, truncated = as_flag("terminated", terminated), as_flag("truncated", truncated)
        return observation, as_reward(reward), terminated, truncated, info

    def mask(self, info: dict[str, Any]) -> Any:
        """Of the latest observation. `Spaces` itself reads one that is part of the observation."""
        if self._masks is None or "action_mask" in info:
            return info.get("action_mask")
        return (
            self._masks() if callable(self._masks) else self._env.get_wrapper_attr("action_masks")
        )


def _named(error: Exception, rule: str, *signs: str) -> Exception:
    """A wrapper of Gymnasium's may trip over the breach before we can see it."""
    frame = error.__traceback__
    while frame is not None and frame.tb_next is not None:
        frame = frame.tb_next
    where = frame.tb_frame.f_globals.get("__name__", "") if frame else ""
    if where.startswith(("gymnasium.", "enndqn.")) and any(sign in str(error) for sign in signs):
        return UserError(f"The environment's {rule}: {error}.")
    return error


def as_reward(reward: Any) -> float:
    if not isinstance(reward, float):
        reward = _lone_number("reward", reward)
    if not abs(reward) <= LARGEST_REWARD:
        raise UserError(f"The environment gave a reward of {reward}.")
    return float(reward)


def as_flag(name: str, flag: Any) -> bool:
    if isinstance(flag, bool):
        return flag
    if not (number := _lone_number(name, flag)).is_integer():  # such as NaN, or a discount
        raise UserError(f"{name} must be true or false, not {number}.")
    return bool(number)


def _lone_number(name: str, value: Any) -> float:
    if not isinstance(value, str | bytes):
        try:
            return float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            pass
    raise UserError(f"The environment's {name} must be a single value, not {value!r}.")


def statistics_of(info: dict[str, Any]) -> dict[str, float]:
    """The numbers that an episode's last `info` gives as `is_success`, or under `episode`.

    `task_score` is the return as RecordEpisodeStatistics saw it, before any later wrapper.
    """
    found = {"is_success": info["is_success"]} if "is_success" in info else {}
    if isinstance(given := info.get("episode"), dict):
        found |= {"task_score": np.ravel(given["r"])[0]} if np.size(given.get("r", ())) == 1 else {}
        found |= {key: value for key, value in given.items() if key not in _OURS}
    return {
        re.sub(r"\W", "_", str(name)): float(value)  # which is fit for a column's name
        for name, value in found.items()
        if isinstance(value, Real | np.bool_) and math.isfinite(value)
    }


def check_info_keys(keys: Any) -> list[str]:
    if not isinstance(keys, list | tuple) or not all(isinstance(key, str) for key in keys):
        raise UserError(f"env.info_keys must be a list of names, not {keys!r}.")
    for key in {*keys} & {*_OURS, "update"}:
        raise UserError(f"env.info_keys cannot have {key}, which is a name that a run uses.")
    return list(keys)


def with_keys(info: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """An episode's last `info`, with these entries among the episode's statistics."""
    if not keys or not isinstance(info, dict):
        return info
    for key in keys:
        if key not in info:
            near = suggest(key, map(str, info))
            _say_once(f"env.info_keys has {key}, and an episode ended with no such info.{near}")
    found = {key: _lone_number(f"info[{key!r}]", info[key]) for key in keys if key in info}
    return info | {"episode": (own if isinstance(own := info.get("episode"), dict) else {}) | found}


def mean_statistics(episodes: Iterable[dict[str, float]]) -> dict[str, float]:
    """Each over the episodes that have it."""
    values = defaultdict(list)
    for name, value in chain.from_iterable(each.items() for each in episodes):
        values[f"mean_{name}" if name != "is_success" else name].append(value)
    return {name: fmean(each) for name, each in values.items()}


def seed_globals(seed: int) -> None:
    """For an environment that draws from NumPy's or Python's global generator."""
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def own_globals() -> Iterator[None]:
    """Puts those generators back as they were."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
