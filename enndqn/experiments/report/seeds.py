"""Which runs are seeds of one agent: only those whose settings differ in nothing else."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

PROBLEM = ["task", "input_dim", "data_ratio", "temperature"]  # the last three are the Testbed's
# Settings that change where a run is computed or how it is watched, and not what it learns.
INCIDENTAL = (
    *(
        "seed_everything",
        "base",
        "checkpoint.",
        "env.mnist_dir",
        "env.subprocesses",
        "model.compile",
    ),
    *("model.threads", "trainer.accelerator", "trainer.strategy", "trainer.devices"),
    *("trainer.num_nodes", "trainer.log", "trainer.enable_", "trainer.profiler"),
)
LIMITS = (
    *("trainer.max_", "env.max_", "env.stop_when_solved", "evaluation."),
    *("test_indices", "test_draws"),
)


def told_apart(runs: pd.DataFrame, ignored: tuple[str, ...] = ()) -> pd.DataFrame:
    """Where runs of one name on one problem differ, their names gain the settings that do."""
    names = runs.agent.copy()
    for _, group in runs.groupby(["agent", *runs.columns.intersection(PROBLEM)], dropna=False):
        table = pd.DataFrame(_settings(group), group.index)
        varying = [
            key
            for key in table
            if not key.startswith(INCIDENTAL + ignored) and table[key].nunique(dropna=False) > 1
        ]
        for row, values in table[varying].iterrows():
            labels = (f"{key.rpartition('.')[2]}={value}" for key, value in values.dropna().items())
            names[row] = " ".join([names[row], *labels])
    return runs.assign(agent=names)


def without_repeats(runs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Of runs with the same settings and seed, the one that got furthest; and a line on others."""
    order = told_apart(runs).sort_values(list(runs.columns.intersection(["env_steps", "seed"])))
    again = order.duplicated(["agent", "seed", *runs.columns.intersection(PROBLEM)], keep="last")
    line = f"{again.sum()} run(s) that repeat another's settings and seed are left out."
    return runs.drop(order.index[again]), [line] if again.any() else []


def _settings(runs: pd.DataFrame) -> list[dict[str, str]]:
    """Each run's, as text. An archived run has kept only what its sweep asked of it."""
    if all("model" in each for each in runs.settings):
        return [dict(_flat(each)) for each in runs.settings]
    flags = (folder.read_job().get("flags", []) for folder in runs.folder)
    return [dict(flag[2:].partition("=")[::2] for flag in each) for each in flags]


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A setting that is off is left out, as it is from a run that came before it existed."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value)
