"""Config files: the shipped ones, and users'."""

import json
import logging
from collections.abc import Iterator
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import get_loader

from enndqn.errors import UserError, suggest

log = logging.getLogger(__name__)

DEFAULT = "recommended"
RETIRED = ("redraw_chance",)  # `model` settings that stored runs may have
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
    return sorted(names, key=lambda name: name != DEFAULT)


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
        config = from_text(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeError as error:
        raise UserError(f"{path} is not in UTF-8: {error}") from error
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold settings, as lines such as `key: value`.")
    # An earlier release's run folder lists every setting that there was, and no `base`.
    of_a_fit = "env" in config and path.name == "config.yaml" and "checkpoint" in config
    if not of_a_fit or not path.with_name("summary.json").exists():
        return config
    model = config.get("model") or {}
    for setting in filter(model.get, RETIRED):
        log.warning("%s has model.%s, which is gone. See CHANGELOG.md.", path, setting)
    return {"base": "paper"} | config | {"model": without_retired(model)}


def without_retired(model: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in model.items() if name not in RETIRED}


def from_text(text: str, name: str) -> Any:
    """Unlike PyYAML's own, this loader reads 1e-3 as a number."""
    try:
        return get_loader("yaml")(text)
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{name} is not valid YAML: {error}") from error


def as_given(name: str, files: bool = True) -> dict[str, Any]:
    """What `--config` gives. `recommended` changes, so it lies beneath a resumed run's settings."""
    is_default = name.lower().removesuffix(".yaml") == DEFAULT and not (
        files and Path(name).is_file()
    )
    return {"base": DEFAULT} if is_default else read(name, files)


def model_of(name: str) -> dict[str, Any]:
    """A shipped config's `model` settings on those of its base, where they are not the paper's."""
    config = read(name, files=False)
    base = config.get("base", DEFAULT)
    return ({} if base == "paper" else model_of(base)) | config.get("model", {})


def as_flags(config: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        if not prefix and str(key).lower() in SECTIONS and isinstance(value, dict | None):
            yield from as_flags(value or {}, f"{key}.")
        else:
            if isinstance(value, float) and value.is_integer():
                value = int(value)  # 1e6 may be meant for a count
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            yield f"--{prefix}{key}={text}"
