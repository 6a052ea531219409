"""bsuite's experiments as Gymnasium environments that report regret and can be saved."""

import inspect
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, SupportsFloat

import bsuite
import gymnasium
import numpy as np
from bsuite.bsuite import EXPERIMENT_NAME_TO_ENVIRONMENT

from enndqn.envs.families import quietly_imported
from enndqn.envs.mnist import mnist_from

# What does not change as an environment runs, and is large or is not data.
_CONSTANT = {"_env", "_init_fn", "_images", "_labels"}


class BsuiteEnv(gymnasium.Wrapper):
    """An experiment through Shimmy.

    An episode's last `info` holds its `regret`, and under `bsuite` what it added to each of the
    experiment's own counters.
    """

    env: Any

    def __init__(
        self, experiment: str, kwargs: dict[str, Any], task_seed: int, mnist_dir: str | None
    ) -> None:
        parameters = inspect.signature(EXPERIMENT_NAME_TO_ENVIRONMENT[experiment]).parameters
        # Left to itself, bsuite would draw a new task in every process.
        seeds = {name: task_seed for name in ("mapping_seed", "seed") if name in parameters}
        with mnist_from(mnist_dir) if experiment.startswith("mnist") else nullcontext():
            self._bsuite = bsuite.load(experiment, seeds | kwargs)
        super().__init__(quietly_imported("shimmy").BSuiteCompatibilityV0(self._bsuite))
        self.experiment = experiment
        self.default_episodes = self._bsuite.bsuite_num_episodes
        self._counters = self._bsuite.bsuite_info()
        self._return = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._counters, self._return = self._bsuite.bsuite_info(), 0.0
        return self.env.reset(seed=seed)

    def step(self, action: int) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return += reward
        if terminated or truncated:
            counters = self._bsuite.bsuite_info()
            added = {name: float(counters[name] - self._counters[name]) for name in counters}
            info = {"regret": self._regret(added), "bsuite": added}
        return observation, reward, terminated, truncated, info

    def _regret(self, added: dict[str, float]) -> float:
        """As bsuite's analysis defines it. Its counters hold the reward before noise or scale."""
        match self.experiment.removesuffix("_noise").removesuffix("_scale"):
            case "cartpole":
                return 1000 - added["raw_return"]
            case "cartpole_swingup":
                return 700 - self._return
            case "mountain_car":
                return -100 - added["raw_return"]
            case "discounting_chain":
                return 1.1 - self._return
            case "memory_len" | "memory_size":
                return 1 - added["total_perfect"]
            case "deep_sea" | "deep_sea_stochastic":
                return self._bsuite._optimal_return - self._return
            case _:
                return added["total_regret"]

    def snapshot(self) -> dict[str, Any]:
        """Each layer's attributes. Several experiments can be neither pickled nor copied."""
        layers = [
            {name: _capture(value) for name, value in vars(layer).items() if name not in _CONSTANT}
            for layer in self._layers()
        ]
        return {"layers": layers, "counters": dict(self._counters), "return": self._return}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Call after a seeded reset, which settles which layers share a generator."""
        self._counters, self._return = snapshot["counters"], snapshot["return"]
        for layer, attributes in zip(self._layers(), snapshot["layers"], strict=True):
            for name, value in attributes.items():
                current = vars(layer).get(name)
                if isinstance(current, np.random.RandomState):
                    current.set_state(value)
                else:
                    named_tuple = getattr(current, "_make", None)
                    setattr(layer, name, named_tuple(value) if named_tuple else value)

    def _layers(self) -> Iterator[Any]:
        layer = self._bsuite
        while layer is not None:
            yield layer
            layer = vars(layer).get("_env")


def _capture(value: Any) -> Any:
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    if isinstance(value, np.ndarray):
        return value.copy()
    return tuple(value) if isinstance(value, tuple) else value
