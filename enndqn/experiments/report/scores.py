"""bsuite's scores, each with the share of its protocol that stands behind it."""

import pandas as pd
from bsuite import sweep
from bsuite.experiments.summary_analysis import BSUITE_INFO

from enndqn.envs import bsuite_rules
from enndqn.storage.runs import slug

IDS = pd.Series(sweep.SWEEP).str.partition("/")[0].value_counts()  # for each experiment


def with_logs(runs: pd.DataFrame) -> pd.DataFrame:
    """Adds each run's `experiment`, its `log` in bsuite's form, and whether it is `whole`."""
    if runs.empty:
        return runs
    rows = []
    # bsuite's scorers take one run of an id, so of repeats the longest counts.
    longest = runs.sort_values("episodes").drop_duplicates(["agent", "seed", "env"], keep="last")
    for run in longest.to_dict("records"):
        id, length = run["env"], sweep.EPISODES[run["env"]]
        experiment, log = id.partition("/")[0], pd.read_csv(run["folder"].bsuite)
        log = log[log.episode <= length]
        whole = log.episode.max() == length
        if experiment in bsuite_rules.DEEP_SEAS:  # settled once solved, or once it is too late
            deadline = 2 ** sweep.SETTINGS[id]["size"] + 100
            early = log[log.episode < deadline]
            pairs = zip(early.episode, early.total_bad_episodes, strict=True)
            run["beat_dithering"] = any(bsuite_rules.is_solved(experiment, *pair) for pair in pairs)
            whole = whole or run["beat_dithering"] or log.episode.max() >= deadline
        rows.append(run | {"experiment": experiment, "log": log, "whole": whole})
    return pd.DataFrame(rows)


def score(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each agent, seed and experiment. Short runs count only where none is whole."""
    rows = []
    for (agent, seed, experiment), group in runs.groupby(["agent", "seed", "experiment"]):
        whole = bool(group.whole.any())
        group = group[group.whole == whole]
        # Given runs of uneven length, bsuite's scorers would silently use only the longest.
        episodes = min(log.episode.max() for log in group.log)
        if experiment in bsuite_rules.DEEP_SEAS:  # whose scorers fail on current pandas
            value = group.beat_dithering.astype(float).mean()
        else:
            logs = [
                log[log.episode <= episodes].assign(bsuite_id=id, **sweep.SETTINGS[id])
                for id, log in zip(group.env, group.log, strict=True)
            ]
            value = BSUITE_INFO[experiment].score(pd.concat(logs, ignore_index=True))
        if pd.isna(value):  # MNIST's score needs the last tenth of a whole run
            continue
        rows.append(
            {
                "agent": agent,
                "seed": seed,
                "experiment": experiment,
                "score": float(value),
                "ids": len(group),
                "length": 1.0 if whole else episodes / sweep.EPISODES[f"{experiment}/0"],
                "flops_per_update": group.flops_per_update.mean(),
            }
        )
    return pd.DataFrame(rows)


def coverage(scores: pd.DataFrame) -> str:
    """Of one agent's scores, in words."""
    ids, shortest = scores.groupby("experiment").ids.min(), scores.length.min()
    possible = IDS[ids.index].sum() if len(ids) == 1 else IDS.sum()
    length = "full length" if shortest == 1 else f"PARTIAL runs, from {shortest:.1%} of full length"
    return f"{ids.sum()} of {possible} ids, {length}, {scores.seed.nunique()} seed(s)"


def files_for_bsuite(runs: pd.DataFrame) -> dict[str, bytes]:
    """In folders that `bsuite.logging.csv_load.load_bsuite` reads."""
    contents = {}
    for agent, seed, id, log in zip(runs.agent, runs.seed, runs.env, runs.log, strict=True):
        name = f"bsuite/{slug(agent)}/seed{seed}/bsuite_id_-_{id.replace('/', '-')}.csv"
        contents[name] = log.to_csv(index=False).encode()
    return contents
