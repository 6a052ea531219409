"""A network's class and settings as data, from which a checkpoint rebuilds it."""

import inspect
import json
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Generator, nn

from enndqn import networks
from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError
from enndqn.networks.base import ENN
from enndqn.networks.torso import Convolutions, WithTorso

Factory: TypeAlias = Callable[[int, int, Generator], ENN]  # inputs, outputs, generator
Blueprint: TypeAlias = dict[str, Any]  # class_path and init_args, as in a config file


def describe(factory: Factory) -> Blueprint:
    """The blueprint of an ENN class, or of a `functools.partial` of one."""
    cls, given = (factory.func, factory.keywords) if isinstance(factory, partial) else (factory, {})
    if not (isinstance(cls, type) and issubclass(cls, ENN)):
        raise UserError(f"enn must be an ENN class or a functools.partial of one, not {factory!r}.")
    settings = list(inspect.signature(cls).parameters.values())[3:]
    defaults = {each.name: each.default for each in settings if each.default is not each.empty}
    for name, value in given.items():
        if value is None and defaults.get(name) is not None and _is_shipped(cls):
            raise UserError(
                f"model.enn.{name} needs a value, such as {json.dumps(defaults[name])}."
            )
    try:
        init_args = json.loads(json.dumps(defaults | given))
    except TypeError as error:
        raise UserError(f"{cls.__name__}'s settings must be plain data: {error}.") from error
    return {"class_path": class_path(cls), "init_args": init_args}


def class_path(cls: type) -> str:
    """The public name of a shipped network, which outlives the file that defines it."""
    return f"{networks.__name__ if _is_shipped(cls) else cls.__module__}.{cls.__qualname__}"


def _is_shipped(cls: type) -> bool:
    return getattr(networks, cls.__name__, None) is cls


def resolve(blueprint: Blueprint, base: type[nn.Module]) -> partial[Any]:
    """The constructor that a blueprint names, provided that it makes a `base`."""
    path = blueprint["class_path"]
    try:
        cls = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import {path} ({error}). Run from its folder.") from error
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise UserError(f"{path} is not a subclass of {base.__name__}.")
    return partial(cls, **blueprint.get("init_args", {}))


def normalised(blueprint: Blueprint) -> Blueprint:
    """An ENN's blueprint with its public path and every default."""
    return describe(resolve(blueprint, ENN))


def up_to_date(saved: Blueprint) -> Blueprint:
    """A checkpoint's blueprint, with the defaults of arguments that later releases added."""
    return normalised(saved) if _names_shipped(saved) else saved


def _names_shipped(blueprint: Blueprint) -> bool:
    return blueprint["class_path"].rpartition(".")[0] == networks.__name__


def identity(description: dict[str, Any]) -> str | None:
    """Text that determines a network's code, unless some of that code is the user's."""
    if not _names_shipped(description["enn"]) or description.get("torso") is not None:
        return None
    settings = description["enn"]["init_args"] | {"prior_scale": None}  # a tensor, not code
    fields = description.get("spaces", {}).get("fields", [])
    images = [field["shape"] for field in fields if field["kind"] == "image"]
    return repr((description["enn"]["class_path"], settings, images))


def build(
    factory: Factory,
    torso: nn.Module | None,
    spaces: Spaces,
    shape: tuple[int, int],
    generator: Generator,
) -> ENN:
    """The network for flat inputs. `shape` is its numbers of inputs and outputs."""
    inputs, outputs = shape
    if torso is not None:
        if inputs == spaces.size:
            torso = nn.Sequential(nn.Unflatten(1, spaces.natural_shape), torso)
    elif spaces.images:
        torso = Convolutions(spaces.vector_size, spaces.images, generator)
    else:
        return factory(inputs, outputs, generator)
    with torch.no_grad():
        features = torso.eval()(torch.zeros(1, inputs)).numel()
    return WithTorso(torso, factory(features, outputs, generator))
