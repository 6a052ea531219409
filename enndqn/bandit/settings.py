"""A bandit's settings: those of the agent's that apply to it, and three of its own."""

from dataclasses import dataclass, fields
from typing import Any

from enndqn.agent.settings import Settings
from enndqn.bandit.encoder import SCALE_ROWS
from enndqn.errors import UserError, require_between
from enndqn.settings.groups import setting

DEFAULTS: dict[str, Any] = {
    "seed": 0,
    "enn": {
        "class_path": "epinet",
        "init_args": {
            "hidden": [128, 48],
            "epinet_hidden": [40],
            "index_dim": 8,
            "sphere": True,
            "prior_scale": 0.4,
        },
    },
    "linear": True,
    "noise": 0.8,
    "l2": 20.0,
    "updates": 2,
    "learning_rate": 8e-4,
    "batch_size": 64,
    "num_indices": 4,
    "acting_indices": 12,
    "replay_size": 100_000,
    "recency": 1.5,
    "epsilon": 0.0,
    "compile": True,
}


@dataclass(frozen=True)
class BanditSettings(Settings):
    linear: bool = setting(True, "Mix the network with a linear posterior, by their records.")
    noise: float = setting(0.0, "Each reward's bootstrap noise, for each unit of squared error.")
    updates: int = setting(1, "Updates for each reward, at most.", 1, 1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("replay_size", self.replay_size, SCALE_ROWS)


def settings_of(given: dict[str, Any]) -> BanditSettings:
    for each in fields(Settings):
        if each.name in given and each.name not in DEFAULTS:
            raise UserError(f"A Bandit has no {each.name}. It takes {', '.join(DEFAULTS)}.")
    return BanditSettings.of(DEFAULTS, given)
