"""Deep reinforcement learning that explores by Thompson sampling on epistemic neural networks."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout, envs, callbacks and configs lie beside this package rather than inside it.
if not Path(__file__).with_name("envs").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

if TYPE_CHECKING:
    from enndqn.agent.agent import Agent
    from enndqn.agent.rollouts import evaluate
    from enndqn.bandit.bandit import Bandit
    from enndqn.callbacks.collector import Collector
    from enndqn.errors import UserError
    from enndqn.experiments.fit.call import fit
    from enndqn.loading import load
    from enndqn.policy import Policy
    from enndqn.training.module import ENNDQN

__all__ = [
    "ENNDQN",
    "Agent",
    "Bandit",
    "Collector",
    "Policy",
    "UserError",
    "evaluate",
    "fit",
    "load",
]

_HOMES = {
    "Agent": "agent.agent",
    "Bandit": "bandit.bandit",
    "ENNDQN": "training.module",
    "Collector": "callbacks.collector",
    "Policy": "policy",
    "UserError": "errors",
    "evaluate": "agent.rollouts",
    "fit": "experiments.fit.call",
    "load": "loading",
}
_MODULES = ("envs", "exploration", "losses", "metrics", "networks")


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` need not wait for torch."""
    if name in _MODULES:
        return import_module(f"enndqn.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'enndqn' has no attribute {name!r}")
    return getattr(import_module(f"enndqn.{_HOMES[name]}"), name)
