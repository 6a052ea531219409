"""Refuses steps whose episodes are interleaved or shuffled, since a memory could learn nothing."""

from collections import deque

from enndqn.envs.spaces import Observation
from enndqn.errors import UserError

PATIENCE = 12  # breaks, since a few may be resets that nobody marked


class Continuity:
    """A break is a step that does not start where the last one ended, in mid-episode."""

    def __init__(self) -> None:
        self._steps = self._breaks = self._returns = 0
        self._left: deque[int] = deque(maxlen=1024)  # the observations at which breaks happened

    def check(self, expected: Observation | None, observation: Observation) -> None:
        self._steps += 1
        if expected is None or observation.is_like(expected):
            return
        self._breaks += 1
        self._returns += observation.checksum() in self._left
        self._left.append(expected.checksum())
        if self._breaks > PATIENCE and (
            self._breaks > self._steps / 4 or self._returns > self._breaks / 2
        ):
            raise UserError(
                f"model.memory needs each episode's steps in order, but {self._breaks} of "
                f"{self._steps:,} do not start at the last next_observation. Give logs their "
                "`episodes`, give a vector environment's Agent num_envs, and mark each episode's "
                "end as terminated or truncated."
            )
