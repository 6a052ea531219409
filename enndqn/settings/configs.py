"""Config files: the shipped ones, and users'."""

import json
from collections.abc import Iterator
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import get_loader

from enndqn.errors import UserError, suggest

SECTIONS = ("model", "env", "trainer", "checkpoint", "evaluation")
NETWORK_NAMES = {
    "mlp": "MLP",
    "ensemble": "Ensemble",
    "dropout": "Dropout",
    "hypermodel": "Hypermodel",
    "ensemble_plus": "EnsemblePlus",
    "epinet": "Epinet",
}


def shipped() -> dict[str, Path]:
    root = Path(str(resources.files("enndqn.configs")))
    paths = sorted(root.rglob("*.yaml"))
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in paths}


@cache
def agents() -> list[str]:
    """The shipped configs of `fit` that name a network, with the default first."""
    configs = {name: read(name, files=False) for name in shipped()}
    names = [
        n for n, own in configs.items() if "command" not in own and "enn" in own.get("model", ())
    ]
    return sorted(names, key=lambda name: name != "recommended")


def read(name: str, files: bool = True) -> dict[str, Any]:
    """A file, or else the shipped config of that name."""
    path = Path(name).expanduser()
    if not (files and path.is_file()):
        key, known = name.lower().removesuffix(".yaml").replace("+", "_plus"), shipped()
        if key not in known:
            raise UserError(
                f"--config {name} is neither a file nor a shipped config."
                f"{suggest(key, known) or ' Those are ' + ', '.join(known) + '.'}"
            )
        path = known[key]
    try:
        config = from_text(path.read_text(encoding="utf-8-sig"))
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML in UTF-8: {error}") from error
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold settings, as lines such as `key: value`.")
    return config


def from_text(text: str) -> Any:
    """Unlike PyYAML's own, this loader reads 1e-3 as a number."""
    return get_loader("yaml")(text)


def model_of(name: str) -> dict[str, Any]:
    """A shipped config's `model` section, whatever files the working folder has."""
    own = read(name, files=False).get("model", {})
    return own if "enn" in own else model_of("recommended") | own


def as_flags(config: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        if not prefix and str(key).lower() in SECTIONS and isinstance(value, dict | None):
            yield from as_flags(value or {}, f"{key}.")
        else:
            if isinstance(value, float) and value.is_integer():
                value = int(value)  # 1e6 may be meant for a count
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            yield f"--{prefix}{key}={text}"
