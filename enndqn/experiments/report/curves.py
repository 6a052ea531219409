"""Learning curves against environment steps."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from enndqn.experiments.report.data import in_order
from enndqn.experiments.report.section import Section, add_legend, canvas, colours
from enndqn.storage.runs import RunFolder

POINTS = 40  # in a training curve
MOST_TASKS = 24  # that are drawn
DIAGNOSTICS = {"train/loss": "loss", "enn/q_std": "uncertainty: spread over indices"}


def _training(folder: RunFolder, end: float) -> pd.Series:
    """The mean return of the episodes that ended in each stretch, held while none does."""
    if not end:
        return pd.Series(dtype=float)
    table, edges = pd.read_csv(folder.episodes), np.linspace(0, end, POINTS + 1)
    means = table["return"].groupby(pd.cut(table.step, edges), observed=False).mean()
    return means.set_axis(edges[1:]).ffill(limit_area="inside").astype(float)


def _evaluation(folder: RunFolder, end: float) -> pd.Series:
    if not folder.evaluation.exists():
        return pd.Series(dtype=float)
    table = pd.read_csv(folder.evaluation)
    return table.set_index("step" if table.step.any() else "update").mean_return


def curve_sections(runs: pd.DataFrame) -> Iterator[Section]:
    tasks = sorted(set(runs.task))
    coverage = "A line is the mean over seeds, and its band runs from the least to the greatest."
    if len(tasks) > MOST_TASKS:
        coverage += f" Only the first {MOST_TASKS} of {len(tasks)} tasks are drawn."
    runs = runs[runs.task.isin(tasks[:MOST_TASKS])]
    runs = runs.assign(end=runs.groupby("task").env_steps.transform("max"))
    for kind, read in (("training", _training), ("evaluation", _evaluation)):
        points = pd.concat(
            read(run.folder, run.end).rename("y").rename_axis("step").reset_index()
            .assign(env=run.task, agent=run.agent)
            for run in runs.itertuples()
        ).dropna()  # fmt: skip
        if len(points):
            groups = points.groupby(["env", "agent", "step"]).y
            table = groups.agg(mean="mean", least="min", greatest="max", seeds="size")
            yield Section(
                f"curves_{kind}", f"Return in {kind}", coverage, table, _draw(table, kind)
            )


def _draw(table: pd.DataFrame, kind: str) -> Figure:
    tasks, agents = table.index.unique("env"), in_order(table.index.unique("agent"))
    columns = min(len(tasks), 3)
    rows = math.ceil(len(tasks) / columns)
    size = (4 + 3.5 * columns, 4) if rows == 1 else (13, 2.5 * rows)
    figure = Figure(size, layout="constrained")
    for place, task in enumerate(tasks, 1):
        axes = figure.add_subplot(rows, columns, place)
        for agent, own in table.loc[task].reset_index().groupby("agent"):
            colour = colours(agents)[agent]
            axes.plot(own.step, own["mean"], color=colour, marker="." if len(own) < 15 else "")
            axes.fill_between(own.step, own.least, own.greatest, color=colour, alpha=0.2, lw=0)
        axes.set_title(task, fontsize=10, parse_math=False, wrap=True)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=5)
    figure.supxlabel("environment steps, or an offline run's updates", fontsize=10)
    figure.supylabel(f"return in {kind}", fontsize=10)
    add_legend(figure, agents)
    return figure


def diagnostics_section(folder: RunFolder) -> Section | None:
    """Of a single run."""
    if not folder.events.is_dir():
        return None
    events = EventAccumulator(str(folder.events), {"scalars": 0}, purge_orphaned_data=False)
    tags = [tag for tag in DIAGNOSTICS if tag in events.Reload().Tags()["scalars"]]
    if not tags:
        return None
    series = {tag: {each.step: each.value for each in events.Scalars(tag)} for tag in tags}
    table = pd.DataFrame(series).sort_index().rename_axis("update")
    figure, panels = canvas(len(tags), width=10, height=3.4, xlabel="update")
    for axes, tag in zip(panels, tags, strict=True):
        axes.plot(table[tag].dropna(), color="black", marker="." if len(table) < 15 else "")
        axes.set(title=DIAGNOSTICS[tag], yscale="log" if table[tag].min() > 0 else "linear")
    coverage = (
        "Both are in the network's units. The uncertainty is that of the latest observations."
    )
    return Section("curves_diagnostics", "Loss and uncertainty", coverage, table, figure)
