"""A contextual bandit that explores by Thompson sampling (section 5)."""

import copy
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from enndqn.bandit import choices
from enndqn.bandit.arms import Arms
from enndqn.bandit.encoder import Encoder
from enndqn.bandit.estimate import Decisions, Estimate, estimate
from enndqn.bandit.model import Model
from enndqn.bandit.network import Network
from enndqn.bandit.requests import Outcomes, Request
from enndqn.bandit.settings import DEFAULTS, settings_of
from enndqn.errors import UserError
from enndqn.runtime.cpu import TorchMode
from enndqn.runtime.seeds import derive
from enndqn.storage import checkpoints


class Forecast(NamedTuple):
    """Of each arm's mean reward: [rows, arms], or [arms] for one row. NaN where not on offer."""

    mean: np.ndarray
    std: np.ndarray


class Bandit:
    """Call `choose` for a decision, and `learn` whenever its reward comes. Threads may share one.

    Args:
        arms: Their number or their names. Leave it out to give `candidates` at each call instead.
        settings: `seed`, and the others that docs/bandit.md lists.
    """

    def __init__(self, arms: Any = None, **settings: Any) -> None:
        self._arms = None if arms is None else Arms(arms)
        self._settings = settings_of(settings)
        self._rng = np.random.default_rng(derive(self._settings.seed, "actor"))
        self._lock, self._torch_mode, self._process = threading.RLock(), TorchMode(1), os.getpid()
        Network(self._settings, Encoder([]), 1)  # to refuse its settings now
        self._model: Model | None = None  # until the first `learn`, which fixes the columns

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock, self._torch_mode:
            if self._process != os.getpid():  # A server's forks must not all choose alike.
                self._rng, self._process = np.random.default_rng(), os.getpid()
            yield

    @property
    def arms(self) -> list[Any] | None:
        """In the order of `probabilities` and of a mask."""
        return None if self._arms is None else list(self._arms.names)

    def choose(
        self,
        context: Any = None,
        mask: Any = None,
        *,
        candidates: Any = None,
        return_propensity: bool = False,
    ) -> Any:
        """An arm for one row, or an array of them for a table. A candidate goes by its position.

        Args:
            return_propensity: Also return the chance that it had, with no `learn` in between.
        """
        with self._alone():
            request = Request.of(self._arms, context, mask, candidates)
            offer = request.offer(self._model)
            places = choices.ranked(self._model, offer, self._rng)[:, 0]
            if not return_propensity:
                return request.named(places)
            chances = choices.chances(self._model, offer)[np.arange(len(places)), places]
            return request.named(places), request.shaped(chances)

    def rank(self, context: Any, k: int, mask: Any = None, *, candidates: Any = None) -> Any:
        """k different arms for each row, best first under one draw: [rows, k], or a list."""
        with self._alone():
            request = Request.of(self._arms, context, mask, candidates)
            fewest = request.offered.sum(1).min(initial=request.offered.shape[1])
            if not isinstance(k, int | np.integer) or not 1 <= k <= fewest:
                raise UserError(f"k must be from 1 to the {fewest} arm(s) on offer, not {k!r}.")
            return request.named(
                choices.ranked(self._model, request.offer(self._model), self._rng)[:, :k]
            )

    def probabilities(
        self, context: Any = None, mask: Any = None, *, candidates: Any = None
    ) -> np.ndarray:
        """Each arm's chance of being chosen, until the next `learn`: [arms] or [rows, arms]."""
        with self._alone():
            request = Request.of(self._arms, context, mask, candidates)
            return request.shaped(choices.chances(self._model, request.offer(self._model)))

    def predict(self, context: Any = None, mask: Any = None, *, candidates: Any = None) -> Forecast:
        """Each arm's mean reward, and the standard deviation of that estimate."""
        with self._alone():
            request = Request.of(self._arms, context, mask, candidates)
            if self._model is None:
                raise UserError("predict needs a reward to go by. Call learn first.")
            moments = choices.moments(self._model, request.offer(self._model))
            return Forecast(*map(request.shaped, np.where(request.offered, moments, np.nan)))

    def learn(
        self,
        context: Any,
        arm: Any,
        reward: Any,
        propensity: Any = None,
        *,
        mask: Any = None,
        candidates: Any = None,
    ) -> None:
        """One decision and its reward, or a table of them. If any is refused, none is learned.

        Args:
            arm: What `choose` returned. Without `arms`, give the `candidates` too, or give the
                chosen candidate's features here.
            propensity: The chance that the arm had. It corrects for a logger that knew more than
                the context says.
            mask: What was on offer, which the arm is checked against.
        """
        with self._alone():
            outcomes = Outcomes.of(self._arms, context, arm, reward, propensity, mask, candidates)
            encoder = self._model.encoder if self._model else Encoder(outcomes.columns())
            log = outcomes.log(encoder, learning=True)
            if log.size:
                outputs = len(self._arms.known) if self._arms else 1
                self._model = self._model or Model(self._settings, encoder, outputs)
                self._model.learn(log, outcomes.propensities)

    def evaluate(
        self,
        context: Any,
        arms: Any,
        rewards: Any,
        propensities: Any,
        mask: Any = None,
        *,
        candidates: Any = None,
    ) -> Estimate:
        """The mean reward of the policy as it is now, from a log of any other's decisions."""
        if propensities is None:
            raise UserError("evaluate needs propensities: the chance that each logged arm had.")
        if self._arms is None and candidates is None:
            raise UserError("evaluate needs the candidates that each logged arm was chosen from.")
        twin = self.__copy__()  # so that a server need not wait
        with twin._alone():
            model, logged = twin._model, (arms, rewards, propensities, mask, candidates)
            outcomes = Outcomes.of(twin._arms, context, *logged)
            request, chances = outcomes.request, outcomes.propensities
            if not len(outcomes.rewards) or request is None or chances is None:
                raise UserError("The log has no rows.")
            decisions = Decisions(request.offer(model), outcomes.places, outcomes.rewards, chances)
            return estimate(model, decisions, outcomes.log(model.encoder) if model else None)

    def add_arm(self, name: Any) -> None:
        """A new arm, last in `arms`. One that was withdrawn comes back with what is known of it."""
        with self._alone():
            if self._fixed_arms().add(name) and self._model:
                self._model.add_output()

    def remove_arm(self, name: Any) -> None:
        """Withdraw an arm. Its late rewards and old logs are still accepted."""
        with self._alone():
            self._fixed_arms().remove(name)

    def _fixed_arms(self) -> Arms:
        if self._arms is None:
            raise UserError("This Bandit has no fixed arms. Change its candidates instead.")
        return self._arms

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, as data."""
        saved = {"format_version": checkpoints.FORMAT, "bandit": self._state()}
        checkpoints.write(saved, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, exact: bool = False) -> Self:
        """It draws afresh, as a server needs. With `exact`, it goes on as the saved one would."""
        return cls._of_state(checkpoints.read(Path(path), "bandit")["bandit"], {}, exact)

    def __reduce__(self) -> Any:
        """To unpickle is to load."""
        return self._of_state, (self._state(), {"enn": self._settings.enn}, False)

    def __copy__(self, *_: object) -> Self:
        return self._of_state(self._state(), {"enn": self._settings.enn}, True)

    __deepcopy__ = __copy__

    def _state(self) -> Any:
        settings = self._settings.to_data()
        with self._lock:
            state = {
                "arms": self._arms and self._arms.known,
                "offered": self.arms,
                "settings": {name: settings[name] for name in DEFAULTS},
                "rng": self._rng.bit_generator.state,
                "model": self._model and self._model.state_dict(),
            }
            return copy.deepcopy(checkpoints.pack(state))  # which no later `learn` can change

    @classmethod
    def _of_state(cls, packed: Any, settings: dict[str, Any], exact: bool) -> Self:
        state = checkpoints.unpack(packed)
        bandit = cls(state["arms"], **state["settings"] | settings)
        if bandit._arms is not None:
            bandit._arms.offer(state["offered"])
        bandit._rng = np.random.default_rng()
        if exact:
            bandit._rng.bit_generator.state = state["rng"]
        with bandit._alone():
            bandit._model = state["model"] and Model.of_state(bandit._settings, state["model"])
        return bandit
