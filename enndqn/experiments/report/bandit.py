"""Figures 1 and 3: regret on the neural bandit."""

import json

import numpy as np
import pandas as pd

from enndqn.envs.bsuite_rules import is_logged
from enndqn.experiments.report.data import PUBLISHED, in_order, over_seeds, shared_by_all
from enndqn.experiments.report.section import (
    Section,
    add_legend,
    against_compute,
    canvas,
    colours,
    mark_published,
)
from enndqn.storage.runs import RunFolder

PAPER_STEPS = 50_000


def _is_the_papers(steps: int, variant: str) -> bool:
    """At any temperature, since the paper does not state its own."""
    changed = json.loads(variant or "{}")
    names = {*changed.pop("kwargs", {}), *changed}
    return steps == PAPER_STEPS and names <= {"temperature"}


def comparable(runs: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The finished runs of one setting, the paper's if any has it; and their coverage."""
    settings = dict(list(runs[runs.finished].groupby(["episodes", "variant"])))
    if not settings:
        return runs[:0], ""
    steps, variant = key = max(settings, key=lambda k: (_is_the_papers(*k), len(settings[k])))
    chosen = settings[key].assign(as_in_paper=_is_the_papers(*key))
    coverage = f"{steps:,.0f} steps a run{variant and ', with ' + variant}."
    if not _is_the_papers(*key):
        coverage += f" Partial: the paper's setting is {PAPER_STEPS:,} steps of the default task."
    if left_out := len(runs) - len(chosen):
        coverage += f" {left_out} run(s) that are unfinished or of another setting are left out."
    return chosen, coverage


def shared(runs: pd.DataFrame, variant: str) -> tuple[pd.DataFrame, int]:
    """Regret [agents, seeds] on the problems that all agents ran, at the last step that all did."""
    runs = runs[runs.finished & (runs.variant == variant)].sort_values("episodes")
    runs = shared_by_all(runs.drop_duplicates(["agent", "seed"], keep="last"), ["seed"])
    if runs.empty:
        return pd.DataFrame(), 0
    step = int(runs.episodes.min())
    runs = runs.assign(regret=[_totals(each)[step] for each in runs.folder])
    return runs.pivot(index="agent", columns="seed", values="regret"), step


def _totals(folder: RunFolder) -> pd.Series:
    return pd.read_csv(folder.episodes, index_col="step").total_regret


def regret_section(runs: pd.DataFrame, coverage: str) -> Section:
    table = over_seeds(runs, "total_regret")
    # One run that settles on a poor arm can outweigh all the others.
    table["median"] = runs.groupby("agent").total_regret.median()
    table["greatest"] = runs.groupby("agent").total_regret.max()
    table["published"] = PUBLISHED.bandit_regret if runs.as_in_paper.all() else np.nan
    table["seeds"] = runs.groupby("agent").size()
    table["flops_per_update"] = runs.groupby("agent").flops_per_update.mean()
    if "mlp" in table.index:
        table["flops_over_mlp"] = table.flops_per_update / table.flops_per_update["mlp"]
        table["published_flops_over_mlp"] = PUBLISHED.bandit_relative_flops
    figure = against_compute(table, "total_regret", "total regret")
    figure.axes[0].set_yscale("log")
    return Section(
        "figure1_bandit", "Figure 1: bandit regret against compute", coverage, table, figure
    )


def through_time_section(runs: pd.DataFrame, coverage: str) -> Section:
    last = int(runs.episodes.min())
    steps = np.array([*filter(is_logged, range(1, last)), last])
    figure, (axes,) = canvas(xscale="log", yscale="log", xlabel="step", ylabel="average regret")
    table, agents = pd.DataFrame(index=pd.Index(steps, name="step")), in_order(runs.agent)
    for agent in agents:
        totals = [_totals(each)[steps] for each in runs[runs.agent == agent].folder]
        average = pd.DataFrame(totals) / steps
        mean, error, colour = average.mean(), average.sem(), colours(agents)[agent]
        axes.plot(steps, mean, color=colour)
        axes.fill_between(steps, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
        if runs.as_in_paper.all() and agent in PUBLISHED.index:
            mark_published(axes, PAPER_STEPS, PUBLISHED.bandit_regret[agent] / PAPER_STEPS, colour)
        table[agent], table[f"{agent}_error"] = mean, error
    # A lucky first pull has a regret near 0, which would stretch the axis by many decades.
    axes.set_ylim(max(table[agents].iloc[-1].min() / 10, 1e-7), 1.5)
    add_legend(figure, agents)
    return Section("figure3_regret", "Figure 3: regret through time", coverage, table, figure)
