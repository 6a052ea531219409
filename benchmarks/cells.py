"""How the docs' tables show scores."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from scipy import stats

Rows = Iterable[Iterable[Any]]  # the first is the heading


def number(value: float) -> str:
    text = f"{value:,.0f}" if abs(value) >= 30 else f"{value:.{3 if abs(value) >= 10 else 2}g}"
    return text.replace("-", "−").replace("inf", "never")


def by_seed(scores: pd.DataFrame) -> str:
    return ", ".join(map(number, scores.sort_values("seed").value)) or "not run"


def margin(values: pd.Series) -> float:
    """Half the width of the mean's 95% interval."""
    return values.sem() * stats.t.ppf(0.975, len(values) - 1)


def interval(values: pd.Series) -> str:
    return number(values.mean()) + (f" ± {number(margin(values))}" if len(values) > 1 else "")


def crossed(rows: list[str], column: str, cell: Callable[[pd.DataFrame], str]) -> Callable:
    def table(scores: pd.DataFrame) -> Rows:
        columns = sorted(scores[column].unique(), key=lambda name: name != "enndqn")
        yield *map(str.capitalize, rows), *columns
        for key, own in scores.groupby(rows, sort=False):
            parts = (own[own[column] == name] for name in columns)
            yield *key, *(cell(part) if len(part) else "" for part in parts)

    return table


def over_seeds(scores: pd.DataFrame) -> str:
    return interval(scores.value)


def over_rounds(timings: pd.DataFrame) -> str:
    """The median, with the least and the greatest."""
    figures = timings.value.quantile([0.5, 0, 1])
    middle, least, most = (f"{x:,.2f}" if x < 10 else f"{x:,.0f}" for x in figures)
    return f"{middle} ({least} to {most})" if len(timings) > 1 else middle
