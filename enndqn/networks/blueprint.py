"""Which network an agent has, as settings and as data, and how it is built from those."""

import copy
import inspect
import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, nn

from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError
from enndqn.networks.base import ENN
from enndqn.networks.torso import Beside, Convolutions, WithTorso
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
    memory: bool = setting(False, "Give the network summaries of the episode so far.")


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


def identity(settings: NetworkSettings, spaces: Spaces) -> str | None:
    """Text that determines a network's code, unless some of that code is the user's."""
    if not NETWORKS.is_shipped(enn := describe(settings.enn)) or settings.torso is not None:
        return None
    return repr((enn["class_path"], enn["init_args"] | {"prior_scale": None}, spaces.images))


def build(
    settings: NetworkSettings, spaces: Spaces, shape: tuple[int, int], summary: int = 0
) -> ENN:
    """The network for flat inputs. `shape` is its numbers of inputs and outputs.

    That many inputs, from a memory, come before those of the shape.
    """
    inputs, outputs = shape
    generator, torso = Generator().manual_seed(derive(settings.seed, "network")), None
    if settings.torso is not None:
        torso = copy.deepcopy(TORSOS.make(settings.torso)).cpu()  # The user's stays as it is.
        if settings.freeze_torso:
            torso.requires_grad_(False)
        if inputs == spaces.size:
            torso = nn.Sequential(nn.Unflatten(1, spaces.natural_shape), torso)
    elif spaces.images:
        torso = Convolutions(summary + spaces.vector_size, spaces.images, generator)
    if summary and torso is not None and settings.torso is not None:
        torso = Beside(summary, torso)
    if torso is not None:
        with torch.no_grad():
            inputs = torso.eval()(torch.zeros(1, summary + inputs)).numel() - summary
    factory = NETWORKS.factory(settings.enn)
    takes_grid = "_grid" in inspect.signature(factory).parameters
    grid = spaces.grid if takes_grid and torso is None and inputs == spaces.size else None

    def make(first: int) -> ENN:
        placed = (
            factory
            if grid is None
            else lambda *a: factory(*a, _grid=torch.from_numpy(first + grid))
        )
        return NETWORKS.make(placed, first + inputs, outputs, generator).eval()

    enn = _widened(make(0), make(summary), summary + inputs, summary) if summary else make(0)
    # A user's dropout or batch norm would add randomness that is not z.
    return (enn if torso is None else WithTorso(torso, enn)).eval()


@torch.no_grad()
def _widened(enn: ENN, wide: ENN, width: int, extra: int) -> ENN:
    """`enn`, with weights of 0 for the first inputs of `wide`.

    So the agent starts as the one without memory, and its prior stays a function of the
    observation. Otherwise each new history would seem to be worth exploring.
    """
    padded, own = copy.deepcopy(wide), enn.state_dict()
    readers = tuple(
        name
        for name, each in wide.named_parameters()
        if name in own and each.ndim > 1 and each.shape[-2] == extra + own[name].shape[-2]
    )
    for each in (padded, wide):
        each._summary_size, each._summary_readers = extra, readers
    for name, tensor in padded.state_dict().items():
        if name in own:
            tensor.zero_()[tuple(slice(-size, None) for size in own[name].shape)] = own[name]
    generator = Generator().manual_seed(0)
    x, z = torch.randn(2, width, generator=generator), enn.sample_index(2, generator)
    same = z.shape == wide.sample_index(2, generator).shape
    # A user's network may use its weights in another way. It then starts as it was built.
    return padded if same and padded(x, z).allclose(enn(x[:, extra:], z), atol=1e-4) else wide
