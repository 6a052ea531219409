"""A policy, or a network's weights, from a saved file."""

import copy
import os
from pathlib import Path

from torch import Tensor, nn

from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError
from enndqn.learning.observation_scale import ObservationScale
from enndqn.learning.reward_scale import Units
from enndqn.losses import LOSSES
from enndqn.memory import Memory
from enndqn.networks import ENN, blueprint
from enndqn.policy import Policy
from enndqn.storage import checkpoints


def load(path: str | os.PathLike[str], torso: nn.Module | None = None) -> Policy:
    """The policy in a checkpoint, or in a file from `Policy.save`, on the CPU.

    Args:
        torso: If the agent was given a torso in Python, a module of the same shape. Files hold no
            code, so only its weights are read.
    """
    checkpoint = checkpoints.read(Path(path))
    description = checkpoint["enndqn"]["description"]
    if torso is None and description["torso"] == {}:
        raise UserError(f"{path} has a torso made in Python. Pass one like it: load(path, torso).")
    weights = checkpoint["state_dict"]
    settings = blueprint.NetworkSettings(
        description["enn"],
        description["torso"] if torso is None else copy.deepcopy(torso).requires_grad_(True),
        # Whether the torso trained decides whether the prior has its own copy.
        freeze_torso=not any(key.startswith("enn.prior.") for key in weights),
    )
    spaces, loss = Spaces.from_data(description["spaces"]), LOSSES.make(description["loss"])
    summary = Memory(spaces).size if description.get("memory") else 0
    enn = blueprint.build(settings, spaces, loss.shape(spaces), summary)
    scale = ObservationScale(len(weights["scale.mean"]), "scale.limit" in weights)
    load_weights(enn, scale, weights)
    own = checkpoint["enndqn"]["policy"]
    enn.load_state_dict(own["weights"], strict=False)
    policy = Policy(enn, scale, Units(*own["units"]), description, loss, own.get("indices"))
    policy.gaps, policy.usual_reward = own["gaps"], own.get("usual_reward", 0.0)
    policy.longest_episode = own.get("longest_episode", 0)
    policy.settings = checkpoints.settings_of(checkpoint)
    policy.environment = checkpoints.unpack(checkpoint["environment"]) or None
    return policy


def load_weights(enn: ENN, scale: ObservationScale, saved: dict[str, Tensor]) -> None:
    """From a checkpoint's `state_dict`, which may hold other modules of a user's as well."""
    own = {name: each for name, each in saved.items() if name.startswith(("enn.", "scale."))}
    try:
        nn.ModuleDict({"enn": enn, "scale": scale}).load_state_dict(own)
    except RuntimeError as error:
        raise UserError(f"The checkpoint's weights do not fit this network. {error}") from error
