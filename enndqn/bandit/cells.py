"""What one cell of a table says: numbers, labels, or both. A `ValueError` says why it cannot."""

import math
import re
from datetime import date, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

# The kinds of column. A MIXED one holds text, in which any number is read as a number.
NUMBER, CODE, MIXED, TIME, DURATION, VECTOR = (
    "numbers",
    "codes",
    "text",
    "dates",
    "durations",
    "lists",
)
TIME_NUMBERS = 5  # the day, and the phases of the day and of the year
LONG_ID = 1e15  # A whole number of more digits does not fit a float.

_NUMBERS = Real | Decimal | np.bool_
_DATES, _DURATIONS = date | np.datetime64, timedelta | np.timedelta64
_AMOUNT = re.compile(r"[$€£]? ?([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?[$€£%]?")
_WITH_COMMA = re.compile(r"[-+]?[$€£]? ?\d[\d. ]*(,\d+)+(\.\d+)? ?[$€£%]?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")

Reading = tuple[tuple[float, ...], tuple[str, ...]]


def is_missing(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else pd.isna(value) is True


def kind_of(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return VECTOR
    if isinstance(value, _DATES) or (isinstance(value, str) and _ISO_DATE.fullmatch(value.strip())):
        return TIME
    if isinstance(value, _DURATIONS):
        return DURATION
    is_id = isinstance(value, Integral) and abs(int(value)) >= LONG_ID
    return NUMBER if isinstance(value, _NUMBERS) and not is_id else MIXED


def read(kind: str, value: Any) -> Reading:
    """A value that is not missing, in a column of this kind."""
    if kind == CODE and kind_of(value) != VECTOR:
        return (), _words(value)
    if kind == MIXED and (own := kind_of(value)) in (TIME, DURATION):
        numbers, labels = read(own, value)
        return numbers[:1], labels
    if kind == MIXED and isinstance(value, str | _NUMBERS):
        return _mixed(value)
    try:
        if kind == NUMBER and isinstance(value, str | _NUMBERS) and kind_of(value) != DURATION:
            return (float(value),), ()
        if kind == kind_of(value) == TIME:
            return _time(pd.Timestamp(value).tz_localize(None))  # by the clock where it happened
        if kind == DURATION and isinstance(value, str | _DURATIONS):
            return (pd.Timedelta(value).total_seconds(),), ()
        if kind == kind_of(value) == VECTOR:
            return tuple(np.asarray(value, float).tolist()), ()
    except (ValueError, TypeError):
        pass
    raise ValueError(f"has held {kind}, not {value!r:.60}")


def _words(value: Any) -> tuple[str, ...]:
    text = str(value).strip().casefold()
    if not isinstance(value, str):  # pandas makes 3 into 3.0 beside a missing value
        return (text.removesuffix(".0"),)
    return (text, *re.findall(r"\w+", text)) if " " in text else (text,)


def _mixed(value: Any) -> Reading:
    """A whole number may be an amount or a code, so it is read as both."""
    if not isinstance(value, str):
        number = float(value)
    elif amount := _AMOUNT.fullmatch(value.strip().casefold()):
        number = float(amount[1])
    elif _WITH_COMMA.fullmatch(value.strip()):
        raise ValueError(
            f"holds {value!r}, whose comma may mark decimals or thousands. Give numbers, or for "
            "codes a categorical column"
        )
    else:
        return (), _words(value)
    if abs(number) >= LONG_ID and not isinstance(value, float):
        return (), _words(value)
    return (number,), (f"{number:.0f}",) * (number.is_integer() and number not in (0, 1))


def _time(when: pd.Timestamp) -> Reading:
    days = when.timestamp() / 86_400
    phases = (2 * math.pi * (days % period) / period for period in (1, 365.2425))
    waves = (wave(phase) for phase in phases for wave in (math.sin, math.cos))
    return (days, *waves), (f"weekday {when.weekday()}",)
