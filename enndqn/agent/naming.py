"""Says which agent some settings are: the nearest shipped config, and how they depart from it."""

import json
from functools import cache
from typing import Any

from enndqn.agent.settings import KINDS, PARTS, Settings
from enndqn.errors import UserError
from enndqn.settings import configs

NOT_THE_AGENTS = ("seed", "compile", "threads")
IN_A_NAME = 3  # changes


def name_of(settings: Settings) -> str:
    """Such as `recommended`, or `bsuite/epinet discount=0.9`."""
    nearest = min(configs.agents(), key=lambda name: _distance(settings, name))
    changed = changes(settings, nearest)
    more = [f"and {len(changed) - IN_A_NAME} more"] * (len(changed) > IN_A_NAME)
    return " ".join([nearest, *changed[:IN_A_NAME], *more])


def introduce(settings: Settings) -> str:
    changed = changes(settings, "recommended")
    differs = f" It differs from recommended in: {', '.join(changed)}." if changed else ""
    return f"Agent: {name_of(settings)}.{differs}"


def changes(settings: Settings, config: str) -> list[str]:
    ours, theirs = _flat(settings), _shipped(config)
    same_network = ours["enn"] == theirs["enn"]
    return [
        f"{key.removeprefix('enn.')}={value if isinstance(value, str) else _compact(value)}"
        for key, value in ours.items()
        if value != theirs.get(key) and (same_network or not key.startswith("enn."))
    ]


def _distance(settings: Settings, config: str) -> tuple[bool, int]:
    return _flat(settings)["enn"] != _shipped(config)["enn"], len(changes(settings, config))


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


@cache
def _shipped(config: str) -> dict[str, Any]:
    return _flat(Settings.of_config(config, {}))


def _defaults(key: str, class_path: str) -> dict[str, Any]:
    try:
        return PARTS[key](class_path)["init_args"]
    except (UserError, TypeError):  # It cannot be imported, or goes by its name alone.
        return {}


def _flat(settings: Settings) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.to_data().items():
        if isinstance(value, dict):
            flat[key] = KINDS[key].name(value) if value else "custom"
            usual = {} if key == "enn" or not value else _defaults(key, value["class_path"])
            own = value.get("init_args", {}).items()
            flat |= {f"{key}.{name}": each for name, each in own if each != usual.get(name)}
        elif key not in NOT_THE_AGENTS:
            flat[key] = value
    return flat
