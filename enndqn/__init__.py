"""Deep reinforcement learning that explores by Thompson sampling on epistemic neural networks."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout, envs, callbacks and configs lie beside this package rather than inside it.
_checkout = Path(__file__).parent.parent
if (_checkout / "pyproject.toml").is_file():
    __path__.append(str(_checkout))

if TYPE_CHECKING:
    from enndqn.agent import ENNDQN
    from enndqn.callbacks.collector import Collector
    from enndqn.errors import UserError
    from enndqn.policy import Policy, load

__all__ = ["ENNDQN", "Collector", "Policy", "UserError", "load"]

_MODULES = {
    "ENNDQN": "agent",
    "Collector": "callbacks.collector",
    "Policy": "policy",
    "UserError": "errors",
    "load": "policy",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` need not wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'enndqn' has no attribute {name!r}")
    return getattr(import_module(f"enndqn.{_MODULES[name]}"), name)
