"""A command's flags and config files, in any spelling, as one list in which later ones win."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace, set_parsing_settings

from enndqn.errors import UserError, suggest
from enndqn.settings import configs
from enndqn.settings.parts import Kind

PATHS = ("dir", "path", "out", "data", "init_from")  # where 1e3 is a name


def expand(arguments: Sequence[str], command: str) -> list[str]:
    """Each flag as `--key=value`, with config files replaced by the flags that they stand for."""
    flags: list[str] = []
    rest = list(arguments)
    while rest:
        if not (flag := "--config" if (flag := rest.pop(0)) == "-c" else flag).startswith("--"):
            raise UserError(f"Unexpected {flag!r}. Settings are given as --name value.")
        if "=" not in flag and rest and not rest[0].startswith("--"):
            flag += "=" + rest.pop(0)
        key, _, value = flag.partition("=")
        config = configs.as_given(value) if key.lower() == "--config" else None
        if config and (meant_for := config.pop("command", command)) != command:
            raise UserError(f"{value} is a config of `{meant_for}`, not of `{command}`.")
        flags += [flag] if config is None else configs.as_flags(config)
    return flags


def last(flags: Sequence[str], key: str) -> str | None:
    """The value that a setting ends up with, if any flag gives it one."""
    values = (each.partition("=") for each in flags[::-1])
    return next((value for name, _, value in values if name.lower() == f"--{key}"), None)


def parse(
    parser: ArgumentParser, flags: Sequence[str], kinds: Mapping[str, Kind] | None = None
) -> Namespace:
    """`kinds` are the `model` settings that are objects. They combine as they do in Python."""
    # Or a class_path in a sweep's `set` would gain every default, and a wrapper `env: null`.
    set_parsing_settings(instantiate_subclass_spec_in_any=False)
    actions = {name[2:]: each for each in parser._actions for name in each.option_strings}
    plain, parts = [], dict[str, Any]()
    for flag in flags:
        key, equals, text = flag[2:].partition("=")
        key, inner = _spelled(key, list(actions))
        if re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d{1,2}", text) and not key.endswith(PATHS):
            text = str(int(float(text))) if float(text).is_integer() else text
        if kind := (kinds or {}).get(key.removeprefix("model.")):
            value = configs.from_text(text, key)
            value = {inner.removeprefix("init_args."): value} if inner else value
            parts[key] = kind.override(parts.get(key), value)
        else:
            plain.append(f"--{key}{'.' * bool(inner)}{inner}{equals}{text}")
    try:
        return parser.parse_args(plain := [*plain, *configs.as_flags(parts)])
    except ArgumentError as error:
        if not (key := next((key for key in actions if f'"{key}"' in str(error)), "")):
            raise UserError(str(error)) from error
        wanted = re.sub(r"<class '|'>|typing\.", "", str(vars(actions[key])["_typehint"]))
        if "." in wanted:  # a class, whose own arguments the parser explains best
            raise UserError(str(error).partition(" Got value: Namespace")[0]) from error
        wanted = wanted.replace("None", "null").replace(" | ", " or ")
        raise UserError(f"{key}: Expected {wanted}. Got value: {last(plain, key)}") from error


def _spelled(key: str, known: list[str]) -> tuple[str, str]:
    """The setting that a key names, as the parser spells it, and what follows it in the key."""
    words = key.split(".")
    for depth in range(len(words), 0, -1):
        head = ".".join(words[:depth]).lower().replace("-", "_")
        if head in known and (depth == len(words) or head not in configs.SECTIONS):
            return head, ".".join(words[depth:])
    same_ending = [name for name in known if name.rpartition(".")[2] == words[-1].lower()]
    hint = f" Did you mean {same_ending[0]}?" if same_ending else suggest(key, known)
    raise UserError(f"Unknown setting {key}.{hint}")
