"""What an environment's wrappers carry from one episode to the next, such as a running mean."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

_NOT_DATA = object()
_FORGETFUL = (
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "BsuiteEnv",
    "_Borrowed",
    "_Reporting",
)


def layers_of(env: gymnasium.Env) -> list[Any]:
    """The wrappers that may have such a state, innermost first."""
    return [each for each in _wrappers(env) if type(each).__name__ not in _FORGETFUL][::-1]


def snapshot(layers: list[Any]) -> list[dict[str, Any]]:
    """A wrapper's own `state_dict`, or else those of its attributes that are numbers."""
    return [
        each.state_dict() if hasattr(type(each), "state_dict") else _attributes(each, depth=1)
        for each in layers
    ]


def restore(layers: list[Any], states: list[dict[str, Any]]) -> None:
    for layer, state in zip(layers, states, strict=False):  # A run of format 1 has no states.
        if hasattr(type(layer), "load_state_dict"):
            layer.load_state_dict(state)
        else:
            _set(layer, state)


def freeze(layers: list[Any]) -> None:
    """Gymnasium's normalising wrappers would otherwise go on learning during an evaluation."""
    for layer in layers:
        if hasattr(type(layer), "update_running_mean"):
            layer.update_running_mean = False


def _wrappers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _attributes(owner: Any, depth: int) -> dict[str, Any]:
    found = {}
    for name, value in vars(owner).items():
        if name == "_saved_kwargs" or isinstance(value, gymnasium.Env | gymnasium.Space):
            continue
        if (data := _data(value)) is not _NOT_DATA:
            found[name] = data
        elif isinstance(value, np.random.Generator):
            found[name] = {"__generator__": value.bit_generator.state}
        elif depth and hasattr(value, "__dict__") and not callable(value):
            found[name] = {"__attributes__": _attributes(value, depth - 1)}
    return found


def _data(value: Any) -> Any:
    """A copy, if the value is made of numbers alone."""
    if isinstance(value, np.ndarray | np.generic):
        return value.copy() if value.dtype.kind in "buif" else _NOT_DATA
    if type(value) in (list, tuple):
        items = [_data(each) for each in value]
        return _NOT_DATA if any(each is _NOT_DATA for each in items) else type(value)(items)
    if isinstance(value, dict):  # As pairs, since its keys may be NumPy's numbers.
        pairs = [(k if type(k) is str else _data(k), _data(v)) for k, v in value.items()]
        unfit = any(each is _NOT_DATA for pair in pairs for each in pair)
        return _NOT_DATA if unfit else {"__items__": pairs}
    return value if type(value) in (bool, int, float) else _NOT_DATA


def _set(owner: Any, state: dict[str, Any]) -> None:
    for name, saved in state.items():
        current = vars(owner).get(name)
        if isinstance(saved, dict) and "__attributes__" in saved:
            if current is not None:
                _set(current, saved["__attributes__"])
        elif isinstance(saved, dict) and "__generator__" in saved:
            vars(owner)[name] = current = current or np.random.default_rng()
            current.bit_generator.state = saved["__generator__"]
        elif isinstance(current, dict) and isinstance(saved, dict):  # which keeps a Counter one
            current.clear()
            dict.update(current, _value(saved))
        else:
            vars(owner)[name] = _value(saved)


def _value(saved: Any) -> Any:
    if isinstance(saved, dict):
        return {key: _value(each) for key, each in saved["__items__"]}
    if isinstance(saved, list | tuple):
        return type(saved)(map(_value, saved))
    return saved.copy() if isinstance(saved, np.ndarray) else saved
