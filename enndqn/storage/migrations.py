"""Brings what each earlier format stored to the next."""

import math
from typing import Any

import torch

from enndqn.settings.configs import without_retired
from enndqn.storage.bandit_migration import bandit_from_3

# What `recommended` meant in format 1, beside its network.
FIRST_RECOMMENDED = {
    **{"adam_epsilon": 1e-4, "num_indices": 8, "acting_indices": 2, "replay_size": 200_000},
    **{"normalise_rewards": True, "normalise_observations": True, "recency": 3},
    **{"target_period": 5, "target_rate": 0.1, "average_over": 2000},
}


def _from_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Format 2 holds the agent's settings, and the states of its loss and its exploration."""
    saved = dict(checkpoint["enndqn"])
    checkpoint = {"environment": None} | checkpoint | {"enndqn": saved, "loop": [None, None]}
    saved["policy"] = saved["policy"] | {"widening": {"advantage": 0.0, "masked": False}}
    description = saved["description"]
    saved["settings"] = {name: description[name] for name in ("enn", "torso", "loss")}
    saved["settings"] |= {"bear_outliers": False, "read_grids": False}
    was_recommended = description["enn"]["init_args"].get("sphere")
    saved["likely_settings"] = dict(FIRST_RECOMMENDED) if was_recommended else {}
    if "ranks" not in saved:  # a policy
        return checkpoint
    copies, indices = saved["ranks"][0]["actor"]["indices"].shape[:2]
    fresh: dict[str, Any] = {"exploration": {}, "visited": [[]] * copies}
    saved["ranks"] = [own | {"loss": {}, "actor": own["actor"] | fresh} for own in saved["ranks"]]
    first = saved["ranks"][0]
    saved["settings"] |= {"exploration": "thompson", "acting_indices": indices}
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


def _from_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """In format 3 an action is an array, and a run's config says what lies beneath it."""
    if bandit := checkpoint.get("bandit"):
        if model := bandit.get("model"):
            bandit = bandit | {"model": model | {"replay": _replay_from_2(model["replay"])}}
        return checkpoint | {"bandit": bandit}
    saved = checkpoint["enndqn"] | {
        "policy": _renamed(checkpoint["enndqn"]["policy"], widening="gaps")
    }
    saved["policy"]["units"] = (saved["policy"].pop("unit"), 0.0, 1.0)
    saved["fitted_at"] = 0
    # Its scale was fixed when the random steps ended.
    settings = {"random_steps": 100} | saved["settings"]
    fixed = saved.get("steps", math.inf) >= settings["random_steps"]
    weights = checkpoint["state_dict"] | {"scale.steps": torch.tensor(math.inf if fixed else 0.0)}
    description = saved["description"]
    saved["description"] = description | {"spaces": _spaces_from_2(description["spaces"])}
    if "ranks" in saved:
        fresh = {"lengths": [0] * len(saved["ranks"][0]["actor"]["indices"]), "doubts_from": None}
        saved["ranks"] = [
            own
            | {"replay": _replay_from_2(own["replay"])}
            | {"actor": own["actor"] | fresh}
            | {"reward_scale": _rewards_from_2(own["reward_scale"])}
            for own in saved["ranks"]
        ]
    config = {"config": {"base": "paper"} | checkpoint["config"]} if "config" in checkpoint else {}
    return checkpoint | {"enndqn": saved, "state_dict": weights} | config


def _spaces_from_2(spaces: dict[str, Any]) -> dict[str, Any]:
    """Actions were one discrete space, whose combinations had a number each."""
    lone = {"counts": (spaces["actions"],), "starts": (spaces["first_action"],)}
    old = {"shape": None, "dtype": "int64"} | spaces.get("choices", lone)
    high = tuple(low + count - 1 for low, count in zip(old["starts"], old["counts"], strict=True))
    leaf = (old["shape"], old["dtype"], old["starts"], high, 0)
    return {"fields": spaces["fields"], "choices": {"leaves": (leaf,), "layout": 0, "joint": True}}


def _rewards_from_2(old: dict[str, float]) -> dict[str, Any]:
    """It kept the best and the largest, with and without an outlier, and took out no offset."""
    best, largest, seen = old["best"], old["largest"], old["best"] > -math.inf
    usual_best, usual = old.get("usual_best", best), old.get("usual_largest", largest)
    return {
        "highest": [best, *[max(usual_best, -usual)] * 5] * seen,
        "lowest": [-largest, *[-usual] * 5] * seen,
        "count": 128 * seen,
        "steps": (True, True),
        "prior_gain": old.get("hope", 1.0),
        "inherited": None,
    }


def _replay_from_2(replay: dict[str, Any]) -> dict[str, Any]:
    """A row with no action had a successor of −1. Now its action is −1."""
    columns = replay["transitions"]
    action, successor = (columns[name]["__array__"] for name in ("action", "successor"))
    action = action.masked_fill(successor < 0, -1)[:, None].float()
    changed = {"action": {"__array__": action}, "successor": {"__array__": successor.clamp(min=0)}}
    return {"logged": 0} | replay | {"transitions": columns | changed}


def _renamed(state: dict[str, Any], **names: str) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in state.items()}


def _from_3(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """In format 4 a bandit has a linear posterior, and a user's loop may have several copies."""
    if "bandit" in checkpoint:
        return checkpoint | {"bandit": bandit_from_3(checkpoint["bandit"])}
    saved = checkpoint["enndqn"] | {"squared_error": 0.01}  # for any logs that it is given next
    if "ranks" in saved:
        saved["ranks"] = [
            own | {"reward_scale": _rewards_from_3(own["reward_scale"])} for own in saved["ranks"]
        ]
    loop = {"autoreset": None, "places": [checkpoint.get("loop", ())]}
    return checkpoint | {"enndqn": saved, "loop": loop}


def _rewards_from_3(old: dict[str, Any]) -> dict[str, Any]:
    """It knew whether any step had terminated and any had not, but not when in an episode."""
    ends, goes_on = old["steps"]
    return old | {"steps": (1 if ends else math.inf, int(goes_on))}


def _from_4(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """In format 5 an episode keeps its indices, and revisits and noisy updates are counted.

    Advantage learning may have a limit, and the rewards' scale knows what a goal has paid.
    """
    if "bandit" in checkpoint:
        return checkpoint
    saved = checkpoint["enndqn"] | {"settings": without_retired(checkpoint["enndqn"]["settings"])}
    saved["policy"] = saved["policy"] | {"gaps": saved["policy"]["gaps"] | {"limit": 0.0}}
    if "ranks" in saved:
        saved["noisy_updates"] = 0.0
        fresh = {"revisits": [0] * len(saved["ranks"][0]["actor"]["indices"])}
        saved["ranks"] = [
            own | {"actor": own["actor"] | fresh, "reward_scale": own["reward_scale"] | {"goal": 0}}
            for own in saved["ranks"]
        ]
    if config := checkpoint.get("config"):
        checkpoint = checkpoint | {"config": config | {"model": without_retired(config["model"])}}
    return checkpoint | {"enndqn": saved}


def job_from_2(job: dict[str, Any]) -> dict[str, Any]:
    """A sweep's record spelled `recommended` out, and a named network implied the paper's agent."""
    flags, ends = job["flags"], ("--model.lazy_tables=true", "--model.average_over=2000")
    if job["agent"].partition(" ")[0] == "recommended" and ends[1] in flags:
        last = next(flags.index(each) for each in ends if each in flags)
        flags = ["--base=recommended", *flags[last + 1 :]]
    elif any(each.startswith("--model.enn=") for each in flags) and "--input_dim" not in str(flags):
        flags = ["--base=paper", *flags]
    return job | {"flags": flags, "format_version": 3}


MIGRATIONS = dict(enumerate([_from_1, _from_2, _from_3, _from_4], start=1))
