"""Config files and flags, brought to one form: a list of flags in which later ones win."""

import inspect
import pkgutil
import re
from collections.abc import Sequence
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace, set_parsing_settings

from enndqn.errors import UserError, suggest
from enndqn.settings import configs
from enndqn.settings.configs import NETWORK_NAMES, SECTIONS, as_flags

# The parser would fill in these objects' defaults, and so hide which arguments were given.
ASSEMBLED = ("model.loss", "model.exploration", "model.optimizer", "model.lr_scheduler")


def expand(arguments: Sequence[str], command: str, edition: str = "recommended") -> list[str]:
    """Each flag as `--key=value`, with config files replaced by the flags that they stand for.

    `edition` is what the name `recommended` stands for.
    """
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
        config = configs.read(edition if value.lower() == "recommended" else value)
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
    tidied = _drop_superseded([_tidy(flag, known) for flag in flags])
    try:
        return parser.parse_args(_assemble(tidied))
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
        ("dir", "path", "out", "data", "init_from")
    ):
        value = str(int(float(value))) if float(value).is_integer() else value
    if key.rpartition(".")[2] == "enn":
        value = NETWORK_NAMES.get(value.lower().replace("+", "_plus"), value)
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


def _assemble(flags: list[str]) -> list[str]:
    """One flag for each of the `ASSEMBLED`, from those that name it or one of its arguments."""
    kept: list[str] = []
    parts: dict[str, dict[str, Any]] = {}
    for flag in flags:
        key, _, text = flag[2:].partition("=")
        name = ".".join(key.split(".")[:2])
        if name not in ASSEMBLED:
            kept.append(flag)
            continue
        try:
            value = configs.from_text(text)
        except (yaml.YAMLError, ValueError) as error:
            raise UserError(f"{key} is not valid YAML: {error}") from error
        if inner := key[len(name) + 1 :]:
            nested = inner in ("class_path", "init_args")
            value = {inner if nested else inner.removeprefix("init_args."): value}
        given = dict(value) if isinstance(value, dict) else {"class_path": value}
        part = parts.setdefault(name, {"class_path": None, "init_args": {}})
        if (path := given.pop("class_path", part["class_path"])) != part["class_path"]:
            part.update(class_path=path, init_args={} if part["class_path"] else part["init_args"])
        part["init_args"] |= (given.pop("init_args", None) or {}) | given
    for name, part in parts.items():
        if part["init_args"] and part["class_path"] is None:
            raise UserError(f"{name}.{next(iter(part['init_args']))} needs a class in {name}.")
        kept += as_flags({name: part if part["init_args"] else part["class_path"]})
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
        hint = suggest(name[1], NETWORK_NAMES) if keys[0].endswith("enn") else ""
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
