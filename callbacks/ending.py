"""Why a run ends."""

from dataclasses import dataclass

from lightning.pytorch import Trainer

from enndqn.callbacks.tally import Tally
from enndqn.envs.copies import Failure


@dataclass
class Ending:
    tally: Tally
    max_episodes: int | None = None
    max_steps: int | None = None  # of the environment
    when_solved: bool = False
    reached_goal: bool = False  # an evaluation has found the policy good enough
    stopped_early: bool = False  # by an `EarlyStopping`
    requested: int = 0  # a signal's number; may be set at any moment, on any one rank
    signal: int = 0  # the same, once all ranks know
    failure: Failure | None = None
    raised: BaseException | None = None  # by the function that `enndqn.fit` was given

    @property
    def counted_enough(self) -> bool:
        solved = self.when_solved and self.tally.scored_as_solved
        at_limit = self.max_episodes is not None and self.tally.episodes >= self.max_episodes
        return self.reached_goal or self.stopped_early or solved or at_limit

    @property
    def played_enough(self) -> bool:
        at_limit = self.max_steps is not None and self.tally.env_steps >= self.max_steps
        return at_limit or self.counted_enough

    @property
    def due(self) -> bool:
        return bool(self.signal or self.failure or self.raised) or self.played_enough

    def finished(self, trainer: Trainer) -> bool:
        """Whether the run has reached a limit, rather than been interrupted."""
        at_limit = 0 <= trainer.max_steps <= trainer.global_step
        return self.failure is None and (self.played_enough or at_limit)
