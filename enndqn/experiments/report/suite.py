"""Figures 5, 7 and 8, and the scaling on DeepSea."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from bsuite import sweep
from bsuite.experiments.summary_analysis import ALL_TAGS, BSUITE_INFO

from enndqn.experiments.report import scores as scoring
from enndqn.experiments.report.data import (
    PUBLISHED,
    PUBLISHED_BSUITE,
    in_order,
    over_seeds,
    shared_by_all,
)
from enndqn.experiments.report.section import (
    Section,
    add_legend,
    against_compute,
    canvas,
    colours,
    mark_published,
)

REFERENCES = ["epinet", "boot_dqn"]  # published agents that every radar shows
DREAMER = {20: 0.68, 23: 0.66}  # DreamerV3's published mean, without MNIST's experiments and with


def common_scores(runs: pd.DataFrame) -> pd.DataFrame:
    """Scores on the ids that every agent has, for the seeds that cover all their experiments."""
    scores = scoring.score(shared_by_all(runs, ["env"]))
    if scores.empty:
        return scores
    covered = scores.groupby(["agent", "seed"]).experiment.transform("size")
    return scores[covered == scores.experiment.nunique()]


def loss_by_seed(scores: pd.DataFrame) -> pd.DataFrame:
    return (1 - scores.groupby(["agent", "seed"]).score.mean()).reset_index(name="loss")


def loss_section(scores: pd.DataFrame) -> Section:
    table, experiments = over_seeds(loss_by_seed(scores), "loss"), scores.experiment.unique()
    table["published"] = 1 - PUBLISHED_BSUITE.loc[experiments].mean()
    table["published_whole_suite"] = PUBLISHED.bsuite_loss
    table["flops_per_update"] = scores.groupby("agent").flops_per_update.mean()
    table["coverage"] = pd.Series(
        {agent: scoring.coverage(own) for agent, own in scores.groupby("agent")}
    )
    coverage = (
        f"The ids that all agents ran, from {len(experiments)} of 23 experiments. `published` is "
        "over the same experiments, but all of their ids."
    )
    label = f"bsuite loss on {len(experiments)} of 23 experiments"
    figure = against_compute(table, "loss", label)
    return Section(
        "figure5_bsuite", "Figure 5: bsuite loss against compute", coverage, table, figure
    )


def by_experiment(scores: pd.DataFrame) -> pd.DataFrame:
    rows = [
        {
            "experiment": experiment,
            "agent": agent,
            "score": own.score.mean(),
            "score_error": own.score.sem(),
            "published": PUBLISHED_BSUITE.loc[experiment].get(agent),
            "coverage": scoring.coverage(own),
            "whole": (own.ids == scoring.IDS[experiment]).all() and (own.length == 1).all(),
        }
        for experiment in PUBLISHED_BSUITE.index
        for agent in in_order(scores.agent)
        if len(own := scores[(scores.experiment == experiment) & (scores.agent == agent)])
    ]
    return pd.DataFrame(rows).astype({"published": float})


def means_section(scores: pd.DataFrame) -> Section:
    """Each agent's mean over its experiments, beside published means over the same ones."""
    rows = {}
    for agent in in_order(scores.agent):
        own = scores[scores.agent == agent]
        means = own.groupby("experiment").score.mean()
        rows[agent] = {
            "score": means.mean(),
            **PUBLISHED_BSUITE.loc[means.index, REFERENCES].mean().add_prefix("published_"),
            "published_dreamer_v3": _dreamer(means.index),
            "experiments": len(means),
            "coverage": scoring.coverage(own),
        }
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="agent"))
    coverage = "The published means are over the same experiments, but all of their ids."
    return Section("figure8_means", "The mean over experiments", coverage, table)


def _dreamer(experiments: Iterable[str]) -> float:
    left_out = set(PUBLISHED_BSUITE.index) - set(experiments)
    if all(name.startswith("mnist") for name in left_out):
        return DREAMER.get(len(PUBLISHED_BSUITE) - len(left_out), np.nan)
    return np.nan


def radar_section(table: pd.DataFrame) -> Section:
    tagged = table.assign(capability=[list(BSUITE_INFO[each].tags) for each in table.experiment])
    groups = tagged.explode("capability").groupby(["capability", "agent"])
    means = (
        groups[["score", "published"]]
        .mean()
        .assign(experiments=groups.size(), whole=groups.whole.all())
    )
    tags, agents = sorted(ALL_TAGS), in_order(table.agent)
    angles = np.linspace(0, 2 * np.pi, len(tags) + 1)
    figure, panels = canvas(2, width=12.5, height=4.6, projection="polar")
    for axes, column, title in zip(
        panels, ("score", "published"), ("ours", "published"), strict=True
    ):
        for agent in agents:
            values = means[column].xs(agent, level="agent").reindex([*tags, tags[0]])
            axes.plot(angles, values, "o-", markersize=4, color=colours(agents)[agent])
        axes.set(title=title, ylim=(0, 1.05), xticks=angles[:-1], xticklabels=tags, yticks=[0.5, 1])
        axes.tick_params(axis="x", pad=22)
    ran = tagged.explode("capability").drop_duplicates(["capability", "experiment"])
    theirs = PUBLISHED_BSUITE.loc[ran.experiment, REFERENCES].groupby(ran.capability.values).mean()
    shown = [*agents, *(name for name in REFERENCES if name not in agents)]
    for name in shown[len(agents) :]:
        values = theirs[name].reindex([*tags, tags[0]])
        panels[1].plot(angles, values, "o-", markersize=4, color=colours(shown)[name])
    if not np.isnan(level := _dreamer(table.experiment)):
        panels[1].plot(np.linspace(0, 2 * np.pi), np.full(50, level), "--", color="0.4")
        panels[1].set_title(f"published (dashed: DreamerV3's mean, {level})")
    means = means.join(theirs.add_prefix("published_"), on="capability")
    add_legend(figure, shown)
    coverage = "Means over the experiments that each agent ran; Figure 8 has their coverage."
    return Section("figure7_radar", "Figure 7: capabilities", coverage, means, figure)


def bars_section(table: pd.DataFrame) -> Section:
    experiments, agents = list(table.experiment.unique()), in_order(table.agent)
    figure, (axes,) = canvas(width=min(13, 5 + 0.5 * len(experiments)), height=4.6, ylabel="score")
    width = 0.8 / len(agents)
    for i, agent in enumerate(agents):
        own = table[table.agent == agent]
        x = own.experiment.map(experiments.index) + (i + 0.5) * width - 0.4
        hatch = ["" if whole else "//" for whole in own.whole]
        colour = colours(agents)[agent]
        axes.bar(
            x, own.score, width, yerr=own.score_error, color=colour, hatch=hatch, edgecolor="white"
        )
        mark_published(axes, x, own.published, size=4)
    for middle in range(1, len(experiments), 2):  # or a missing bar would blur the groups
        axes.axvspan(middle - 0.5, middle + 0.5, color="0.93", zorder=0)
    axes.set_xticks(range(len(experiments)), experiments, rotation=35, ha="right")
    axes.set(ylim=(0, 1.05), title="hatched: not all of the experiment's ids or episodes")
    add_legend(figure, agents)
    coverage = f"{len(experiments)} of 23 experiments. The published scores are over all their ids."
    indexed = table.set_index(["experiment", "agent"])
    return Section("figure8_scores", "Figure 8: scores by experiment", coverage, indexed, figure)


def deep_sea_section(runs: pd.DataFrame) -> Section:
    runs = runs.assign(size=[sweep.SETTINGS[id]["size"] for id in runs.env])
    runs = runs.astype({"solved_episode": float})
    groups = runs.groupby(["experiment", "agent", "size"])
    table = groups.agg(
        solved_episode=("solved_episode", "mean"),
        solved_episode_error=("solved_episode", "sem"),
        solved=("solved_episode", "count"),
        runs=("episodes", "size"),
        most_episodes=("episodes", "max"),
    )
    kinds, agents = sorted(runs.experiment.unique()), in_order(runs.agent)
    figure, panels = canvas(
        len(kinds), 4 + 3.5 * len(kinds), xlabel="size", ylabel="episodes to solve", yscale="log"
    )
    for axes, kind in zip(panels, kinds, strict=True):
        for agent, rows in table.loc[kind].reset_index().groupby("agent"):
            colour, unsolved = colours(agents)[agent], rows[rows.solved < rows.runs]
            axes.errorbar(
                rows["size"], rows.solved_episode, rows.solved_episode_error, fmt="o-", color=colour
            )
            axes.plot(unsolved["size"], unsolved.most_episodes, "x", color=colour, markersize=9)
        dithering = np.arange(10, 15)
        axes.plot(dithering, 2.0**dithering, "k:")
        axes.set(title=f"{kind} (×: unsolved; dotted: 2^size)", xlim=(8, 52))
    add_legend(figure, agents)
    coverage = "The first episode that meets bsuite's rule: a mean over the runs that met it."
    return Section("deep_sea", "Episodes to solve DeepSea", coverage, table, figure)
