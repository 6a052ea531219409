"""Which network an agent has, as settings and as data, and how it is built from those."""

import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, nn

from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError
from enndqn.networks.base import ENN
from enndqn.networks.torso import Convolutions, WithTorso
from enndqn.runtime.seeds import derive
from enndqn.settings.configs import NETWORK_NAMES
from enndqn.settings.groups import Group, setting
from enndqn.settings.parts import Blueprint, Kind

NETWORKS = Kind("model.enn", ENN, "enndqn.networks", NETWORK_NAMES, supplied=3)
TORSOS = Kind("model.torso", nn.Module, "torch.nn")


@dataclass(frozen=True)
class NetworkSettings(Group):
    enn: Any = setting("epinet", "The network: a name or a class path, with its arguments.")
    torso: Any = setting(None, "A module that turns observations into the network's features.")
    freeze_torso: bool = setting(False, "Keep the torso's weights as they are.")
    calibrate_prior: bool = setting(True, "Standardise the prior when the random steps end.")
    seed: int = setting(0, "Seeds the networks, replay, indices and environments.", 0, 2**32 - 1)


def describe(enn: Any) -> Blueprint:
    """With its public path and every default."""
    if not (blueprint := NETWORKS.describe(enn)):
        raise UserError(
            "model.enn must be a name, an ENN class or a functools.partial of one, and its "
            f"settings must be plain data, not {enn!r}."
        )
    if NETWORKS.is_shipped(blueprint):
        for name, default in NETWORKS.describe(blueprint["class_path"])["init_args"].items():
            if blueprint["init_args"][name] is None:
                raise UserError(f"model.enn.{name} needs a value, such as {json.dumps(default)}.")
    return blueprint


def identity(description: dict[str, Any]) -> str | None:
    """Text that determines a network's code, unless some of that code is the user's."""
    if not NETWORKS.is_shipped(description["enn"]) or description.get("torso") is not None:
        return None
    settings = description["enn"]["init_args"] | {"prior_scale": None}  # a tensor, not code
    return repr((description["enn"]["class_path"], settings))


def build(settings: NetworkSettings, spaces: Spaces, shape: tuple[int, int]) -> ENN:
    """The network for flat inputs. `shape` is its numbers of inputs and outputs."""
    inputs, outputs = shape
    generator, torso = Generator().manual_seed(derive(settings.seed, "network")), None
    if settings.torso is not None:
        torso = TORSOS.make(settings.torso).cpu()
        if settings.freeze_torso:
            torso.requires_grad_(False)
        if inputs == spaces.size:
            torso = nn.Sequential(nn.Unflatten(1, spaces.natural_shape), torso)
    elif spaces.images:
        torso = Convolutions(spaces.vector_size, spaces.images, generator)
    if torso is not None:
        with torch.no_grad():
            inputs = torso.eval()(torch.zeros(1, inputs)).numel()
    enn = NETWORKS.make(settings.enn, inputs, outputs, generator)
    # A user's dropout or batch norm would add randomness that is not z.
    return (enn if torso is None else WithTorso(torso, enn)).eval()
