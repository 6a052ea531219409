"""An agent's whole state as data. Its keys are those of a Lightning checkpoint."""

import logging
from typing import Any

from torch import nn

from enndqn.agent.algorithm import Algorithm
from enndqn.errors import Diverged, UserError
from enndqn.learning.noise import Noise
from enndqn.loading import load_weights
from enndqn.storage import checkpoints

log = logging.getLogger(__name__)


def state_of(agent: Algorithm) -> dict[str, Any]:
    """Every rank must call this. Only the first gets the others' replays."""
    learner = agent.learner
    if not learner.weights.online.isfinite().all():
        raise Diverged(f"The weights are not finite at update {learner.updates}")
    own = {
        "replay": checkpoints.pack(agent.replay.state_dict()),
        "actor": agent.actor.state_dict(),
        "generator": learner.generator.get_state(),
        "reward_scale": agent.scales.rewards.state_dict(),
        "loss": checkpoints.pack(agent.loss.state_dict()),
        "traces": checkpoints.pack([trace.state_dict() for trace in agent.traces]),
    }
    return learner.optimiser.state_dict() | {
        "format_version": checkpoints.FORMAT,
        "state_dict": nn.ModuleDict({"enn": agent.enn, "scale": agent.scale}).state_dict(),
        "enndqn": {
            "description": agent.description,
            "settings": agent.settings.to_data(),
            "temperature": float(learner.temperature),
            "steps": agent.steps,
            "squared_error": agent.squared_error,
            "noisy_updates": learner.noise.updates,
            "noise": learner.noise.latest,
            "fitted_at": agent.scales.fitted_at,
            "device": agent.device.type,
            "learner": learner.state_dict(),
            "policy": {
                "weights": learner.policy_weights(),
                "units": tuple(agent.scales.units),
                "gaps": agent.gaps,
                "usual_reward": agent.usual_reward,
                "longest_episode": agent.longest_episode,
            },
            "ranks": agent.ranks.gather_to_first(own),
        },
    }


def require_whole(state: dict[str, Any]) -> None:
    if "ranks" not in state["enndqn"] or "optimizer_states" not in state:
        raise UserError("This checkpoint holds only a policy. Resume from last.ckpt.")


def restore(agent: Algorithm, state: dict[str, Any]) -> None:
    require_whole(state)
    saved = state["enndqn"]
    agent.settings.check_continues(saved["settings"])
    if saved["description"]["spaces"] != agent.description["spaces"]:
        raise UserError(
            f"The checkpoint's spaces differ from this run's: it has "
            f"{saved['description']['spaces']}."
        )
    load_weights(agent.enn, agent.scale, state["state_dict"])
    agent.steps, agent.scales.fitted_at = saved["steps"], saved["fitted_at"]
    agent.squared_error = saved["squared_error"]
    agent.learner.noise = Noise(saved.get("noise", 0.0), saved["noisy_updates"])
    agent.longest_episode = saved["policy"].get("longest_episode", 0)
    agent.health.begin_episode(slice(None), agent.steps)
    agent.learner.load_state_dict(saved["learner"])
    agent.learner.optimiser.load_state_dict(state)
    _restore_rank(agent, saved["ranks"])
    # A run of format 1 kept no account of its rewards unless it normalised them.
    clipped, unknown = agent.settings.clip_rewards, not saved["ranks"][0]["reward_scale"]["count"]
    if saved["settings"].get("clip_rewards", clipped) != clipped or unknown:
        agent.scales.recount()
    if agent.ranks.rank == 0:
        _say_what_moved(agent, saved)


def forget_episodes(state: dict[str, Any], agent: Algorithm) -> None:
    """Give a saved state the agent's copies of the environment, with no episode in progress."""
    fresh = agent.actor.state_dict()
    state["loop"] = state["loop"] | {"places": []}
    for own in state["enndqn"]["ranks"]:
        own["actor"] |= {key: fresh[key] for key in agent.actor.PER_COPY}
        own["replay"]["waiting"], own["traces"] = {}, []


def _restore_rank(agent: Algorithm, saved: list[dict[str, Any]]) -> None:
    own = saved[agent.ranks.rank % len(saved)]
    replay = checkpoints.unpack(own["replay"])
    agent.scales.rewards.load_state_dict(own["reward_scale"])
    agent.loss.load_state_dict(checkpoints.unpack(own["loss"]))
    if agent.ranks.rank < len(saved):
        agent.actor.load_state_dict(own["actor"])
        agent.learner.generator.set_state(own["generator"])
        agent.replay.load_state_dict(replay)
        for trace, each in zip(
            agent.traces, checkpoints.unpack(own.get("traces", [])), strict=False
        ):
            trace.load_state_dict(each)
    else:  # A new rank borrows a replay's contents, and keeps its own random streams.
        agent.replay.borrow(replay)


def _say_what_moved(agent: Algorithm, saved: dict[str, Any]) -> None:
    before, now = len(saved["ranks"]), agent.ranks.size
    if before != now:
        log.warning(
            "Saved with %d rank(s), resuming with %d. Kept: weights, optimiser, counters, and "
            "the replay and episode of the first %d. %s",
            *(before, now, min(before, now)),
            "New ranks copy a replay and start new episodes."
            if now > before
            else "The rest are dropped.",
        )
    if saved["device"] != agent.device.type:
        log.warning(
            "Saved on %s, resuming on %s. Everything is kept, but rounding will differ.",
            *(saved["device"], agent.device.type),
        )
