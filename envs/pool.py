"""Copies of an environment side by side, in this process or each in its own."""

import os
import signal
from functools import partial
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from enndqn.envs.copies import Copy
from enndqn.envs.recipe import Recipe


class Pool:
    """Calls a method of `Copy` on every copy. Copies reset themselves, within the same step."""

    def __init__(
        self, recipe: Recipe, seeds: list[int], subprocesses: bool = False, grids: bool = False
    ) -> None:
        # One copy is always made here first, so that a bad recipe fails with its own message.
        first = Copy(recipe.make(), seeds[0], 0, grids)
        self.spaces = first.spaces
        self.default_episodes = first.describe("default_episodes")
        self.temperature = first.describe("temperature")
        self._workers: AsyncVectorEnv | None = None
        self._copies: list[Copy] = []
        makers = [
            partial(_copy, recipe, seed, i, grids, os.getpid()) for i, seed in enumerate(seeds)
        ]
        if subprocesses:
            first.close()
            self._workers = AsyncVectorEnv(makers, shared_memory=False)
        else:
            self._copies = [first, *(make() for make in makers[1:])]

    def call(self, method: str, *arguments: Any) -> list[Any]:
        if self._workers is not None:
            return list(self._workers.call(method, *arguments))
        return [getattr(copy, method)(*arguments) for copy in self._copies]

    def close(self) -> None:
        for env in [self._workers] if self._workers is not None else self._copies:
            env.close()


def _copy(recipe: Recipe, seed: int, position: int, grids: bool, parent: int) -> Copy:
    if os.getpid() != parent:  # A signal to the whole group must leave the copy alive to be saved.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return Copy(recipe.make(), seed, position, grids)
