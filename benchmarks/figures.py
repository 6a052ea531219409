"""Writes the paper's figures and their scores to docs/results, from the runs in its archive."""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import archive
from benchmarks.scores import FOLDER
from enndqn.experiments.report import scores
from enndqn.experiments.report.contents import report
from enndqn.experiments.report.data import find_runs

# Each report's files, and its sweeps.
REPORTS = {
    "figure[1-6]_*": ["testbed", "neural_bandit", "neural_bandit_costly", "bsuite_six"],
    "figure[78]_*": ["bsuite_settings", "bsuite_third"],
    "deep_sea.*": ["deep_sea"],
}
STEPS = 2000, 10_000, 50_000  # at which the paper's curves were read


def restored(sweeps: list[str], out: Path, file: Path) -> pd.DataFrame:
    """A row for each run, with its commit where that was recorded."""
    saved = archive.read(file)
    if missing := archive.planned(sweeps, out) - saved.keys():
        raise SystemExit(f"The archive lacks {len(missing)} runs, such as {min(missing)}.")
    archive.restore(out, file, sweeps)
    runs = find_runs(out)[0]
    names = (each.path.relative_to(out).as_posix() for each in runs.folder)
    return runs.assign(commit=[saved[name].get("commit") for name in names])


def bsuite_scores(runs: pd.DataFrame) -> pd.DataFrame:
    runs, keys = scores.with_logs(runs), ["experiment", "agent", "seed"]
    commits = runs.groupby(keys).commit.agg(lambda each: " and ".join(sorted({*each.dropna()})))
    table = scores.score(runs).rename(columns={"score": "value", "ids": "settings"})
    return table[[*keys, "settings", "value"]].join(commits, on=keys)


def regrets(runs: pd.DataFrame) -> pd.DataFrame:
    rows: list[Any] = []
    for run in runs.itertuples():
        totals = pd.read_csv(run.folder.episodes, index_col="step").total_regret
        key = run.enn, run.settings["env"]["kwargs"]["temperature"]
        rows += [(*key, at, run.seed, totals[at], run.commit) for at in STEPS if at in totals]
    return pd.DataFrame(rows, columns=["network", "temperature", "step", "seed", "value", "commit"])


def regrets_by_l2(runs: pd.DataFrame) -> pd.DataFrame:
    table = runs.assign(network=runs.enn, l2=runs.agent.str.partition("l2=")[2].astype(float))
    table = table.rename(columns={"total_regret": "value"}).sort_values(["network", "l2", "seed"])
    return table[["network", "l2", "seed", "value", "commit"]]


def returns(runs: pd.DataFrame) -> pd.DataFrame:
    names = {"env": "task", "env_steps": "steps", "final_return": "value"}
    return runs[["env", "env_steps", "seed", "final_return", "commit"]].rename(columns=names)


SCORES = {
    "bsuite": (["bsuite_settings", "bsuite_third"], bsuite_scores),
    "mnist": (["bsuite_mnist"], bsuite_scores),
    "memory": (["memory"], returns),
    "neural_bandit": (["neural_bandit"], regrets),
    "temperature": (["neural_bandit_temperature"], regrets),
    "l2": (["neural_bandit_l2"], regrets_by_l2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores_only", action="store_true", help="draw nothing, which is quicker")
    for files, sweeps in () if parser.parse_args().scores_only else REPORTS.items():
        with tempfile.TemporaryDirectory() as out:
            restored(sweeps, Path(out), archive.FILE)
            for path in report(Path(out)).parent.glob(files):
                shutil.copy(path, FOLDER)
    for name, (sweeps, tabulate) in SCORES.items():
        with tempfile.TemporaryDirectory() as out:
            table = tabulate(restored(sweeps, Path(out), archive.FILE))
        table.to_csv(FOLDER / f"{name}.csv", index=False, float_format="%.6g")


if __name__ == "__main__":
    main()
