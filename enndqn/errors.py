"""Mistakes that the user can mend, and the wording that they share."""

import difflib
import math
from collections.abc import Collection, Iterable
from typing import Any


class UserError(Exception):
    """Names a cause and its mend. The command line prints it without a traceback."""


class Diverged(UserError):
    def __init__(self, symptom: str) -> None:
        super().__init__(f"{symptom}. Lower model.learning_rate, or scale or clip the rewards.")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def require_between(name: str, value: float, low: float, high: float = math.inf) -> None:
    if not (low <= value <= high and math.isfinite(value)):
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"{name} must be {allowed}, not {value}.")


def require_positive(name: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise UserError(f"{name} must be above 0, not {value}.")


def require_known(given: Iterable[str], known: Collection[str], prefix: str = "") -> None:
    for name in given:
        if name not in known:
            raise UserError(f"Unknown setting {prefix}{name}.{suggest(str(name), known)}")


def require_unchanged(name: str, before: Any, after: Any, when: str = "on resume") -> None:
    """For a setting that a saved run was made from. The message names the innermost change."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            require_unchanged(f"{name}.{key}", before.get(key), after.get(key), when)
    elif _plain(before) != _plain(after):
        raise UserError(
            f"{name} cannot change {when}: the run has {before}, not {after}. Leave it as "
            "it was, or start a new run."
        )


def _plain(value: Any) -> Any:
    """A form in which arrays, tuples and lists compare, and in which empty is the same as unset."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()} or None
    return [*map(_plain, value)] or None if isinstance(value, list | tuple) else value
