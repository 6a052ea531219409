"""Well-known packages of environments: how their ids get registered, and what they need mended."""

import importlib
import warnings
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from enndqn.errors import UserError

# The start of an id: the module to import, the function to call there, and our extra that has it.
REGISTRARS = {
    "minigrid-": ("minigrid", None, "minigrid"),
    "babyai-": ("minigrid", None, "minigrid"),
    "minatar/": ("minatar.gym", "register_envs", "minatar"),
    "ale/": ("ale_py", None, "atari"),
    "dm_control/": ("shimmy", None, "dm_control"),
    "popgym-": ("popgym", None, "popgym"),
}


def quietly_imported(module: str) -> ModuleType:
    """Shimmy imports dm_control if that is installed, and GLFW warns if there is no screen."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")
        return importlib.import_module(module)


def register(name: str) -> None:
    for start, (module, function, extra) in REGISTRARS.items():
        known = any(each.lower().startswith(start) for each in gymnasium.registry)
        if name.lower().startswith(start) and not known:
            try:
                package = quietly_imported(module)
                importlib.import_module(extra if module == "shimmy" else module)
            except ImportError as error:
                raise UserError(f"env.id {name} needs: pip install '.[{extra}]'.") from error
            if function:
                getattr(package, function)()


def mended(env: gymnasium.Env) -> gymnasium.Env:
    package = type(env.unwrapped).__module__.partition(".")[0]
    return {"ale_py": LoadedOnce, "minatar": FreshStart}.get(package, lambda env: env)(env)


class LoadedOnce(gymnasium.Wrapper):
    """Given a seed, ALE loads its ROM again, which takes over 100 ms. So it gets only the first.

    Its own generator then runs on between episodes, and is saved with the emulator.
    """

    loaded = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if self.loaded and seed is not None:
            self.unwrapped.np_random, seed = np.random.default_rng(seed), None
        result = self.env.reset(seed=seed, options=options)
        self.loaded = True
        return result

    def state_dict(self) -> dict[str, Any]:
        if not self.loaded:
            return {}
        state = self.get_wrapper_attr("clone_state")(include_rng=True)
        return {"emulator": np.frombuffer(state.serialize(), np.uint8).copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        from ale_py import ALEState

        self.loaded = self.loaded and bool(state)  # A new copy starts from its own seed.
        if self.loaded:
            emulator = ALEState(state["emulator"].tobytes())
            self.get_wrapper_attr("restore_state")(emulator)


class FreshStart(gymnasium.Wrapper):
    """MinAtar's sticky action outlives a reset, so an episode would depend on the one before."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)
