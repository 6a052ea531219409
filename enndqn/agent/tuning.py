"""Starts a new agent from a trained one's network, with its prior and its scales."""

from typing import Any

from enndqn.agent.algorithm import Algorithm
from enndqn.errors import UserError, require_unchanged
from enndqn.learning.reward_scale import Units
from enndqn.loading import load_weights
from enndqn.storage import checkpoints

# What the trained weights would make no sense without.
KEPT = (
    *("enn", "torso", "freeze_torso", "normalise_rewards", "normalise_observations"),
    *("bear_outliers", "outweigh_costs", "read_grids", "memory", "joint_actions", "action_levels"),
)


def start_from(agent: Algorithm, source: dict[str, Any], keep_replay: bool) -> None:
    saved, now = source["enndqn"], agent.settings.to_data()
    if saved["description"]["spaces"] != agent.description["spaces"]:
        raise UserError("init_from needs an environment with the same spaces as its own run had.")
    if keep_replay and "ranks" not in saved:
        raise UserError("keep_replay needs a whole checkpoint, and this holds only a policy.")
    before = agent.settings.of(checkpoints.settings_of(source), {}).to_data()
    for name in KEPT:
        require_unchanged(f"model.{name}", before[name], now[name], "with init_from")
    load_weights(agent.enn, agent.scale, source["state_dict"])
    agent.enn.load_state_dict(saved["policy"]["weights"], strict=False)  # the steadier average
    agent.learner.load_state_dict({"updates": 0, "target": agent.learner.weights.online.detach()})
    # Its prior is calibrated, and it can do better than random steps.
    agent.steps = agent.settings.random_steps
    if before["normalise_rewards"]:
        agent.scales.rewards.inherit(Units(*saved["policy"]["units"]))
    if "ranks" in saved:
        own = saved["ranks"][agent.ranks.rank % len(saved["ranks"])]
        agent.scales.rewards.prior_gain = own["reward_scale"]["prior_gain"]
        if keep_replay:
            agent.replay.borrow(checkpoints.unpack(own["replay"]))
            agent.steps = max(agent.steps, len(agent.replay.held().reward))
            agent.scales.recount()
    agent.actor.doubts_from = agent.steps
    agent.scales.fitted_at = max(agent.steps, agent.settings.warm_up_steps)
