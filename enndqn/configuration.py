"""Config files and flags, brought to one form: a list of flags in which later ones win."""

import inspect
import json
import pkgutil
import re
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace, get_loader, set_parsing_settings

from enndqn.errors import UserError, suggest

SECTIONS = ("model", "env", "trainer", "checkpoint", "evaluation")
NETWORKS = {
    "mlp": "MLP",
    "ensemble": "Ensemble",
    "dropout": "Dropout",
    "hypermodel": "Hypermodel",
    "ensemble_plus": "EnsemblePlus",
    "epinet": "Epinet",
}


def network_name(class_path: str) -> str:
    """`ensemble_plus` for a shipped network, and the class's name for any other."""
    names = {f"enndqn.networks.{cls}": name for name, cls in NETWORKS.items()}
    return names.get(class_path, class_path.rpartition(".")[2])


def shipped_configs() -> dict[str, Path]:
    root = Path(str(resources.files("enndqn.configs")))
    return {
        path.relative_to(root).with_suffix("").as_posix(): path for path in root.rglob("*.yaml")
    }


def read_config(name: str) -> dict[str, Any]:
    """A file, or else the shipped config of that name."""
    path, shipped = Path(name).expanduser(), shipped_configs()
    if not path.is_file():
        key = name.lower().removesuffix(".yaml").replace("+", "_plus")
        if key not in shipped:
            raise UserError(
                f"--config {name} is neither a file nor a shipped config."
                f"{suggest(key, shipped) or ' Those are ' + ', '.join(sorted(shipped)) + '.'}"
            )
        path = shipped[key]
    try:
        # Unlike PyYAML's own, this loader reads 1e-3 as a number.
        config = get_loader("yaml")(path.read_text(encoding="utf-8-sig"))
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML in UTF-8: {error}") from error
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold settings, as lines such as `key: value`.")
    return config


def recommended() -> dict[str, Any]:
    """The shipped config, whatever files the working folder has."""
    return read_config(str(shipped_configs()["recommended"]))


def as_flags(config: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        if not prefix and str(key).lower() in SECTIONS and isinstance(value, dict | None):
            yield from as_flags(value or {}, f"{key}.")
        else:
            if isinstance(value, float) and value.is_integer():
                value = int(value)  # 1e6 may be meant for a count
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            yield f"--{prefix}{key}={text}"


def expand(arguments: Sequence[str], command: str) -> list[str]:
    """Each flag as `--key=value`, with config files replaced by the flags that they stand for."""
    flags, rest = [], list(arguments)
    while rest:
        flag = rest.pop(0)
        flag = "--config" if flag == "-c" else flag
        if not flag.startswith("--"):
            raise UserError(f"Unexpected {flag!r}. Settings are given as --name value.")
        if "=" not in flag and rest and not rest[0].startswith("--"):
            flag += "=" + rest.pop(0)
        key, _, value = flag.partition("=")
        if key.lower() != "--config":
            flags.append(flag)
            continue
        config = read_config(value)
        if (meant_for := config.pop("command", command)) != command:
            raise UserError(f"{value} is a config of `{meant_for}`, not of `{command}`.")
        flags += as_flags(config)
    return flags


def parse(parser: ArgumentParser, flags: Sequence[str]) -> Namespace:
    # Or a class_path in a sweep's `set` would gain every default, and a wrapper `env: null`.
    set_parsing_settings(instantiate_subclass_spec_in_any=False)
    known = [option[2:] for action in parser._actions for option in action.option_strings]
    if "model.enn" in known:  # or the default network's arguments would pass to the one named
        parser.set_defaults({"model.enn": None})
    try:
        return parser.parse_args(_drop_superseded([_tidy(flag, known) for flag in flags]))
    except ArgumentError as error:
        raise UserError(_shorten(str(error))) from error


def _tidy(flag: str, known: list[str]) -> str:
    """The flag with its key in the parser's spelling, and a value as the parser wants it."""
    key, equals, value = flag[2:].partition("=")
    parts = key.split(".")
    for depth in range(len(parts), 0, -1):
        head = ".".join(parts[:depth]).lower().replace("-", "_")
        if head in known and (depth == len(parts) or head not in SECTIONS):
            key = ".".join([head, *parts[depth:]])
            break
    else:
        same_ending = [name for name in known if name.rpartition(".")[2] == parts[-1].lower()]
        hint = f" Did you mean {same_ending[0]}?" if same_ending else suggest(key, known)
        raise UserError(f"Unknown setting {key}.{hint}")
    if re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d{1,2}", value) and not key.endswith(
        ("dir", "path", "out")
    ):
        value = str(int(float(value))) if float(value).is_integer() else value
    if key.rpartition(".")[2] == "enn":
        value = NETWORKS.get(value.lower().replace("+", "_plus"), value)
    return f"--{key}{equals}{value}"


def _drop_superseded(flags: list[str]) -> list[str]:
    """Naming another network forgets the last one's arguments, which the parser would keep."""
    kept: list[str] = []
    current = None
    for flag in flags:
        if flag.startswith("--model.enn=") and (named := _class_name(flag)) not in (None, current):
            kept = [each for each in kept if not each.startswith(("--model.enn=", "--model.enn."))]
            current = named
        kept.append(flag)
    return kept


def _class_name(flag: str) -> str | None:
    value = flag.partition("=")[2]
    named = re.search(r"""class_path\W+([\w.]+)""", value) or re.fullmatch(r"([\w.]+)", value)
    return named[1].removeprefix("enndqn.networks.") if named else None


def _shorten(message: str) -> str:
    """The parser's complaint, without its dumps of types and namespaces."""
    keys = re.findall(r'Parser key "([^"]+)"', message)
    if not keys:
        return message
    if unknown := re.search(
        r"Option '(\w+)' is not accepted.*class_path='([\w.]+)'", message, re.S
    ):
        settings = inspect.signature(pkgutil.resolve_name(unknown[2])).parameters
        return f"Unknown setting {keys[0]}.{unknown[1]}.{suggest(unknown[1], settings)}"
    if name := re.search(r"Expected a dot import path string: (\w+)", message):
        hint = suggest(name[1], NETWORKS) if keys[0].endswith("enn") else ""
        return f"{keys[0]}: {name[1]} is not a class path such as my_module.MyClass.{hint}"
    if union := re.search(r"Subtypes: \[([\w<>', ]+)\].*Given value: (.*)", message, re.S):
        kinds = re.findall(r"'(\w+)'", union[1].replace("NoneType", "null"))
        return f"{keys[0]}: Expected {' or '.join(kinds)}. Got value: {union[2]}"
    for noise in (
        r'Parser key "[^"]+":\s*',
        r"Type collections.abc.Callable.*? expects a function or a callable class: ",
        r"\.? Got value: Namespace.*",
        r"<class '|'>|typing\.",
    ):
        message = re.sub(noise, "", message)
    message = message.replace("a int", "an integer")
    return f"{'.'.join(dict.fromkeys(keys))}: {message}"
