"""The arguments of a bandit's methods, checked, and coded for its model."""

from typing import Any, NamedTuple

import numpy as np

from enndqn.bandit.arms import Arms, on_offer
from enndqn.bandit.candidates import Candidates
from enndqn.bandit.choices import Offer
from enndqn.bandit.columns import Columns
from enndqn.bandit.encoder import Coded, Encoder
from enndqn.bandit.history import Log
from enndqn.bandit.model import Model
from enndqn.bandit.rows import Rows, as_numbers
from enndqn.errors import UserError

LARGEST_REWARD = 1e30
TABLES = ("context", "candidates")


class Request(NamedTuple):
    """Decisions to make. It has either `arms` or `candidates`."""

    contexts: Rows
    offered: np.ndarray  # [rows, arms]
    arms: Arms | None
    candidates: Candidates | None

    @classmethod
    def of(cls, arms: Arms | None, context: Any, mask: Any, candidates: Any) -> "Request":
        rows = context if isinstance(context, Rows) else Rows.of(context, "context")
        if arms is None:
            listed = Candidates.of(candidates, None if context is None else rows.length)
            if listed.each_its_own and context is None:
                rows = Rows([], len(listed.places))
            return cls(rows, on_offer(mask, listed.places >= 0), None, listed)
        if candidates is not None:
            raise UserError("This Bandit has fixed arms. For candidates, make it with none.")
        present = np.ones((rows.length, len(arms.names)), bool)
        return cls(rows, on_offer(arms.in_order(mask), present), arms, None)

    def offer(self, model: Model | None) -> Offer:
        tables, source = [self.contexts], self.candidates or self.arms
        assert source is not None
        tables += [self.candidates.table] if self.candidates else []
        if model is None:  # Bad cells are refused all the same.
            _coded(Encoder(list(map(Columns.of, tables, TABLES))), tables)
            return Offer(self.offered, source.places)
        return Offer(self.offered, source.places, *_coded(model.encoder, tables))

    def shaped(self, results: np.ndarray) -> Any:
        """With no axis for rows where a single one was given."""
        return results[0] if self.contexts.single else results

    def named(self, places: np.ndarray) -> Any:
        names = places if self.arms is None else self.arms.array[places]
        return names.tolist()[0] if self.contexts.single else names


class Outcomes(NamedTuple):
    """Decisions that were made."""

    tables: list[Rows]  # the contexts, and any chosen candidates
    outputs: np.ndarray
    rewards: np.ndarray
    propensities: np.ndarray | None
    request: Request | None  # None where only the chosen candidates are known
    places: np.ndarray  # among the request's arms; −1 for one that has been withdrawn

    @classmethod
    def of(
        cls,
        arms: Arms | None,
        context: Any,
        arm: Any,
        reward: Any,
        propensity: Any,
        mask: Any,
        candidates: Any,
    ) -> "Outcomes":
        rewards = as_numbers(reward, "reward", -LARGEST_REWARD, LARGEST_REWARD)
        count, request, outputs = len(rewards), None, np.zeros(len(rewards), int)
        tables = [Rows([], count) if context is None else Rows.of(context, "context")]
        if arms is None and candidates is None:
            if mask is not None:
                raise UserError("A mask needs the candidates that it is of.")
            tables.append((Rows.of_table if np.ndim(reward) else Rows.of)(arm, "candidates"))
        if (
            not tables[0].length
            == (chosen := tables[1].length if tables[1:] else np.size(arm))
            == count
        ):
            counts = f"{tables[0].length} context(s), {chosen} arm(s) and {count} reward(s)"
            raise UserError(f"There must be as many of each, not {counts}.")
        places = outputs
        if not tables[1:]:
            request = Request.of(arms, tables[0], mask, candidates)
            if arms is not None:
                outputs, places = arms.find(arm)
            elif request.candidates:
                places = request.candidates.positions(arm)
                tables.append(request.candidates.chosen(places))
            if not (fits := request.offered[np.arange(count), places] | (places < 0)).all():
                raise UserError(f"The arm in row {fits.argmin()} is not on offer under its mask.")
        if propensity is not None:
            propensity = as_numbers(propensity, "propensity", 0, 1)
            if len(propensity) not in (1, count):
                raise UserError(f"Give one propensity for each reward, not {len(propensity)}.")
            propensity = np.broadcast_to(propensity, count)
        return cls(tables, outputs, rewards, propensity, request, places)

    def columns(self) -> list[Columns]:
        return list(map(Columns.of, self.tables, TABLES))

    def log(self, encoder: Encoder, learning: bool = False) -> Log:
        contexts, *chosen = _coded(encoder, self.tables, learning)
        inputs = contexts.beside(*chosen) if chosen else contexts
        return Log(*inputs, self.outputs, self.rewards, np.arange(len(self.rewards)))


def _coded(encoder: Encoder, tables: list[Rows], learning: bool = False) -> list[Coded]:
    cells = list(map(Columns.read, encoder.tables, tables))  # all of them, before any is learned
    return [encoder.code(own, table, learning) for table, own in enumerate(cells)]
