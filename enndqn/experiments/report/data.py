"""The runs under a folder as one table, and the published figures."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from bsuite import sweep

from enndqn.errors import UserError
from enndqn.settings import configs
from enndqn.settings.configs import NETWORK_NAMES as NETWORKS
from enndqn.storage.migrations import FIRST_RECOMMENDED
from enndqn.storage.runs import RunFolder

PUBLISHED, PUBLISHED_BSUITE = (
    pd.read_csv(Path(__file__).with_name(name), comment="#", index_col=0)
    for name in ("published.csv", "published_bsuite.csv")
)


def find_runs(root: Path) -> tuple[pd.DataFrame, list[str]]:
    """A row for each run, and a line about each one that could not be read."""
    rows, unreadable = [], []
    for summary in sorted(root.rglob("summary.json")):
        try:
            rows.append(_row(RunFolder(summary.parent)))
        except (UserError, KeyError, TypeError, ValueError, OSError) as error:
            unreadable.append(f"{summary.parent.relative_to(root)} could not be read: {error}")
    if not rows:
        raise UserError(f"{root} holds no runs. Give a folder that `sweep` or `fit` wrote.")
    return pd.DataFrame(rows), unreadable


def _row(folder: RunFolder) -> dict[str, Any]:
    summary = folder.read_summary()
    config = configs.read(str(folder.config))
    env = config.get("env", {})
    # A sweep names its agents. The paper's go by their networks, as in its figures.
    ours = FIRST_RECOMMENDED.items() <= config.get("model", {}).items()  # Format 1 kept no name.
    name = summary.get("agent", "recommended_1" if ours else summary["enn"])
    name = summary["enn"] if "/" in name.partition(" ")[0] else name
    # What sets this run apart from the standard protocol for its id.
    variant = {key: env[key] for key in ("kwargs", "wrappers") if env.get(key)}
    if (copies := env.get("num_envs", 1) * summary.get("ranks", 1)) > 1:
        variant["copies"] = copies
    kinds = {"testbed": "testbed", "enndqn/NeuralBandit-v0": "bandit"}
    scored = summary["env"] in sweep.SETTINGS and not variant and folder.bsuite.exists()
    for table in (folder.episodes, folder.evaluation):
        if table.exists():
            pd.read_csv(table, nrows=0)  # Let a damaged file cost only its own run.
    if scored and pd.read_csv(folder.bsuite)["episode"].empty:
        raise UserError(f"{folder.bsuite.name} has no rows.")
    if "episodes" in summary and "final_return" not in summary and folder.episodes.exists():
        means = pd.read_csv(folder.episodes)["return"].rolling(20, min_periods=1).mean()
        if len(means):  # Format 1 kept no returns in its summary.
            best = means[min(20, len(means)) - 1 :].max()
            summary |= {
                "final_return": means.iloc[-1],
                "best_return": best,
                "returns_from": "training",
            }
    changed = {key: variant[key] for key in ("kwargs", "wrappers") if key in variant}
    return summary | {
        "task": f"{summary['env']} {json.dumps(changed)}" if changed else summary["env"],
        "agent": folder.read_job().get("agent", name),
        "kind": kinds.get(summary["env"], "bsuite" if scored else "other"),
        "variant": json.dumps(variant) if variant else "",
        "folder": folder,
        "settings": config | {"ranks": summary.get("ranks", 1)},
    }


def in_order(agents: Any) -> list[str]:
    """The paper's networks in its order, then any others."""
    return [name for name in NETWORKS if name in set(agents)] + sorted(set(agents) - set(NETWORKS))


def shared_by_all(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The runs on problems that every agent has, so that means compare like with like."""
    return runs[runs.groupby(keys).agent.transform("nunique") == runs.agent.nunique()]


def over_seeds(per_seed: pd.DataFrame, column: str) -> pd.DataFrame:
    """Each agent's mean, with its standard error where there are several seeds."""
    table = per_seed.groupby("agent")[column].agg(["mean", "sem"])
    return table.set_axis([column, f"{column}_error"], axis=1).reindex(in_order(table.index))
