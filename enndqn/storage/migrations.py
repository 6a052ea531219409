"""Brings a checkpoint of each earlier format to the next."""

from collections.abc import Callable
from typing import Any

from enndqn.settings import configs


def _from_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Format 2 holds the agent's settings, and the states of its loss and its exploration."""
    saved = dict(checkpoint["enndqn"])
    checkpoint = {"environment": None} | checkpoint | {"enndqn": saved, "loop": [None, None]}
    saved["policy"] = saved["policy"] | {"widening": {"advantage": 0.0, "masked": False}}
    description = saved["description"]
    saved["settings"] = {name: description[name] for name in ("enn", "torso", "loss")}
    saved["settings"] |= {"bear_outliers": False, "read_grids": False}
    was_recommended = description["enn"]["init_args"].get("sphere")
    saved["likely_settings"] = configs.model_of("recommended_1") if was_recommended else {}
    if "ranks" not in saved:  # a policy
        return checkpoint
    copies, indices = saved["ranks"][0]["actor"]["indices"].shape[:2]
    unseen: dict[str, Any] = {"exploration": {}, "visited": [[]] * copies}
    saved["ranks"] = [own | {"loss": {}, "actor": own["actor"] | unseen} for own in saved["ranks"]]
    first = saved["ranks"][0]
    saved["settings"] |= {"exploration": "thompson", "acting_indices": indices}
    saved["edition"] = "recommended_1"
    if config := checkpoint.get("config"):
        saved["settings"] |= config["model"] | {"seed": config["seed_everything"]}
    else:  # A plain Trainer saved no settings, so go by what they left behind.
        saved["likely_settings"] |= _likely(checkpoint, first["replay"]["rows"] - copies)
    environment = checkpoint["environment"] or {}
    is_bandit = environment.get("id") == "enndqn/NeuralBandit-v0"
    saved["temperature"] = environment["kwargs"].get("temperature", 0.01) if is_bandit else 1.0
    kind = {"classes": ["Adam"], "sizes": [[saved["learner"]["target"].numel()]]}
    return checkpoint | {"optimiser": {"kind": kind, "initial": []}}


def _likely(checkpoint: dict[str, Any], replay_size: int) -> dict[str, Any]:
    saved = checkpoint["enndqn"]
    likely: dict[str, Any] = {}
    for state in checkpoint.get("optimizer_states", []):
        (group,) = state["param_groups"]
        likely |= {"learning_rate": group["lr"], "adam_epsilon": group["eps"]}
    rewards_seen = saved["ranks"][0]["reward_scale"]["best"] > float("-inf")
    return likely | {"replay_size": replay_size, "normalise_rewards": rewards_seen}


MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_1}
