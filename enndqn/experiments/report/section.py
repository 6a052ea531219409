"""A part of the report, and the kinds of plot that several parts use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from enndqn.settings.configs import NETWORK_NAMES as NETWORKS

PALETTE = ["#7f7f7f", "#e69f00", "#009e73", "#cc79a7", "#0072b2", "#d55e00"]
EXTRA = ["#1f3a93", "#c2185b", "#000000", "#56b4e9", "#8c564b", "#9acd32", "#7b2fd6", "#00d5c0"]
LEGEND_ROOM = 1.7  # inches that every figure leaves for its legend


@dataclass(frozen=True)
class Section:
    name: str  # of its files
    title: str
    coverage: str
    table: pd.DataFrame
    figure: Figure | None = None


def colours(agents: Iterable[str]) -> dict[str, str]:
    """The paper's networks keep their colours in every figure."""
    others = sorted(set(agents) - set(NETWORKS), key=_place)
    paper = dict(zip(NETWORKS, PALETTE, strict=True))
    return paper | {name: EXTRA[i % len(EXTRA)] for i, name in enumerate(others)}


def _place(name: str) -> tuple[bool, bool, str]:
    """The published `boot_dqn` is last, so that showing it changes no other agent's colour."""
    return name == "boot_dqn", name != "recommended", name


def canvas(
    columns: int = 1, width: float = 7.5, height: float = 4.2, **axes: Any
) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, height), layout="constrained")
    return figure, list(figure.subplots(1, columns, squeeze=False, subplot_kw=axes)[0])


def mark_published(axes: Axes, x: Any, y: Any, colour: str = "black", size: float = 6) -> None:
    axes.plot(x, y, "D", color=colour, markersize=size, fillstyle="none", gid="published")


def add_legend(figure: Figure, agents: Iterable[str]) -> None:
    names, colour = list(agents), colours(agents)
    marks = (line for axes in figure.axes for line in axes.lines if line.get_gid() == "published")
    published = any(np.isfinite(line.get_xydata()).all(axis=1).any() for line in marks)
    handles = [Line2D([], [], color=colour[name], marker="o", linestyle="") for name in names]
    if published:
        handles.append(Line2D([], [], color="black", marker="D", fillstyle="none", linestyle=""))
    legend = figure.legend(handles, names + ["published"] * published, loc="outside right upper")
    for text in legend.get_texts():
        text.set_parse_math(False)  # an agent's name is the user's text
    inches = legend.get_window_extent().width / figure.dpi
    figure.set_figwidth(figure.get_figwidth() + max(inches - LEGEND_ROOM, 0))


def against_compute(table: pd.DataFrame, column: str, label: str) -> Figure:
    """`column` against FLOPs, with the published value at our cost."""
    figure, (axes,) = canvas()
    colour = colours(table.index)
    for agent, row in table.iterrows():
        x = row.flops_per_update
        axes.errorbar(
            x, row[column], row[f"{column}_error"], fmt="o", color=colour[agent], capsize=3
        )
        mark_published(axes, x, row.published, colour[agent])
    axes.set(xscale="log", xlabel="FLOPs per update", ylabel=label)
    add_legend(figure, table.index)
    return figure


def correlation(x: pd.DataFrame, y: pd.DataFrame, draws: int = 2000) -> tuple[float, float, float]:
    """Pearson's r of the rows' means, and its 5th and 95th percentiles as columns are resampled."""
    rng = np.random.default_rng(0)
    xs, ys = (
        pd.DataFrame(np.nanmean(rng.choice(each.T.to_numpy(), (draws, each.shape[1])), axis=1))
        for each in (x, y)
    )
    low, high = xs.corrwith(ys, axis=1).quantile([0.05, 0.95])  # skips draws with no spread
    return x.mean(axis=1).corr(y.mean(axis=1)), low, high
