"""Copies of an environment side by side, in this process or each in its own."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from enndqn.envs.copies import Copy
from enndqn.envs.recipe import Recipe
from enndqn.envs.spaces import Reading
from enndqn.envs.workers import Workers


class Pool:
    """Calls a method of `Copy` on every copy. Copies reset themselves, within the same step."""

    def __init__(
        self, recipe: Recipe, seeds: list[int], subprocesses: bool, reading: Reading
    ) -> None:
        makers = [partial(_copy, recipe, seed, reading) for seed in seeds]
        # One copy is always made here first, so that a bad recipe fails with its own message.
        first = makers[0]()
        self.spaces, self.size = first.spaces, len(seeds)
        self.default_episodes = first.describe("default_episodes")
        self.temperature = first.describe("temperature")
        self._workers: Workers | None = None
        self._copies: list[Copy] = []
        if subprocesses:
            first.close()
            self._workers = Workers(makers, seeds)
        else:
            self._copies = [first, *(make() for make in makers[1:])]

    def call(self, method: str, each: Sequence[Any] | None = None) -> list[Any]:
        """`each` holds an argument for each copy."""
        if self._workers is not None:
            return self._workers.call(method, each)
        if each is None:
            return [getattr(copy, method)() for copy in self._copies]
        return [getattr(copy, method)(own) for copy, own in zip(self._copies, each, strict=True)]

    def close(self) -> None:
        for each in [self._workers] if self._workers is not None else self._copies:
            each.close()


def _copy(recipe: Recipe, seed: int, reading: Reading) -> Copy:
    env = recipe.make()
    for space in (env.action_space, env.observation_space):  # whose `sample` it may use
        space.seed(seed)
    return Copy(env, seed, reading)
