"""Mistakes that the user can mend, and the wording that they share."""

import difflib
import math
from collections.abc import Iterable


class UserError(Exception):
    """Names a cause and its mend. The command line prints it without a traceback."""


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
