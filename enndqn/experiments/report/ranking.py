"""Which agent won on each task, and over all of them."""

import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from enndqn.experiments.report.section import Section

FEWEST_SEEDS = 3  # for an interval, and so for a rank that means anything
RESAMPLES = 2000


def with_returns(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that have a return. Unfinished ones count only where an agent has no other."""
    runs = runs.dropna(subset="final_return")
    return runs[runs.finished == runs.groupby(["task", "agent"]).finished.transform("any")]


def _resampled(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[seeds] -> [resamples, seeds]."""
    return values[rng.integers(len(values), size=(RESAMPLES, len(values)))]


def _interval(statistics: np.ndarray, seeds: int) -> dict[str, float]:
    low, high = np.quantile(statistics, [0.025, 0.975]) if seeds >= FEWEST_SEEDS else [np.nan] * 2
    return {"low": low, "high": high}


def _ranked(table: pd.DataFrame, by: str) -> pd.DataFrame:
    """The best first, with a note on each rank that could be luck."""
    table = table.sort_values(by, ascending=False, kind="stable")
    table.insert(1, "rank", table[by].rank(method="min", ascending=False).astype(int))
    overlaps = (table.low <= table.high.shift(-1)) & (table[by] > table[by].shift(-1))
    too_few = (table.seeds < FEWEST_SEEDS) & (len(table) > 1)
    notes = np.select([too_few, overlaps], ["too few seeds to rank", "overlaps the next"], "")
    return table.assign(note=notes)


def ranking_section(runs: pd.DataFrame) -> Section:
    rng, rows = np.random.default_rng(0), []
    for (task, agent), own in runs.groupby(["task", "agent"]):
        returns = own.final_return.to_numpy(float)
        rows.append(
            {"env": task, "agent": agent, "return": returns.mean()}
            | _interval(_resampled(returns, rng).mean(1), len(own))
            | {"median": np.median(returns), "best": own.best_return.mean()}
            | {"success": own.reindex(columns=["is_success"]).is_success.mean()}
            | own.filter(regex="^mean_").mean().dropna().to_dict()  # the task's own figures
            | {"seeds": len(own), "steps": own.env_steps.mean(), "seconds": own.seconds.mean()}
            | {"measured_in": " and ".join(sorted(set(own.returns_from)))}
        )
    table = pd.concat(_ranked(own, "return") for _, own in pd.DataFrame(rows).groupby("env"))
    coverage = (
        "Each run's final return, averaged over seeds, with a 95% bootstrap interval. Best is "
        "the mean of the runs' best returns."
    )
    if (runs.returns_from == "training").any():
        coverage += (
            " A run with no evaluation goes by its last 20 training episodes, in which it was "
            "still exploring: set evaluation.every_n_steps."
        )
    if (table.seeds < FEWEST_SEEDS).any() and runs.agent.nunique() > 1:
        coverage += f" Under {FEWEST_SEEDS} seeds are too few to rank."
    shown = table if table.success.notna().any() else table.drop(columns="success")
    return Section("ranking", "Ranking by return", coverage, shown.set_index("env"))


def overall_section(runs: pd.DataFrame) -> Section | None:
    """The interquartile mean and its stratified bootstrap, after Agarwal et al. (2021)."""
    runs = runs[runs.groupby("task").agent.transform("nunique") == runs.agent.nunique()]
    if runs.task.nunique() < 2 or runs.agent.nunique() < 2:
        return None
    least, most = (runs.groupby("task").final_return.transform(each) for each in ("min", "max"))
    runs = runs.assign(score=((runs.final_return - least) / (most - least)).fillna(1))
    rng, rows = np.random.default_rng(0), []
    for agent, own in runs.groupby("agent"):
        tasks = [scores.to_numpy(float) for _, scores in own.groupby("task").score]
        resampled = np.hstack([_resampled(each, rng) for each in tasks])
        seeds = min(map(len, tasks))
        rows.append(
            {"agent": agent, "interquartile_mean": trim_mean(own.score.to_numpy(float), 0.25)}
            | _interval(trim_mean(resampled, 0.25, axis=1), seeds)
            | {"seeds": seeds, "steps": own.env_steps.mean(), "seconds": own.seconds.mean()}
        )
    coverage = (
        f"Over the {runs.task.nunique()} tasks that every agent ran. On each, the worst run of any "
        "agent scores 0 and the best scores 1."
    )
    table = _ranked(pd.DataFrame(rows), "interquartile_mean").set_index("agent")
    return Section("ranking_overall", "Ranking over tasks", coverage, table)
