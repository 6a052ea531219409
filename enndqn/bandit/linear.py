"""Keeps the linear posterior true to every reward since the rewards last changed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from enndqn.bandit.encoder import Coded, Encoder
from enndqn.bandit.features import Features
from enndqn.bandit.history import Log
from enndqn.bandit.posterior import Posterior

BLOCK = 2048  # rows whose features are in memory at once
SEARCHED_ROWS = 8192  # the newest, in which interactions are sought
WINDOWS = (3, 8, 24)  # The newest third of the rows is checked for a change, and so on.
FEWEST_IN_WINDOW = 100
EVIDENCE_STEPS = 12  # for a posterior that starts with all its rows
CHANGED = 6.0  # the log Bayes factor at which older rows are forgotten


class Linear:
    def __init__(self, encoder: Encoder, arms: int, rng: np.random.Generator) -> None:
        self.features, self.posterior = Features(encoder), Posterior(len(encoder.tables) == 1, rng)
        self.arms, self.since = arms, 0  # the serial of the first row that counts
        self._archive = torch.zeros(0, 1, 1).double()  # the Gram matrix of rows no longer held
        self._admitted = 0  # rows whose features have been offered a place

    def fit(self, held: Log, gone: Log, rescaled: np.ndarray, kept_from: int) -> None:
        """`gone` has just left the history. No row from the serial `kept_from` on is forgotten."""
        self._search(self._counted(held))
        self._admit(gone, held)
        if gone.size or len(self._archive):
            self._archive = self._grown(self._archive)
            if rescaled.any():  # Archived rows count on, as if those numbers had been missing.
                kept = torch.from_numpy(np.append(~self.features.reading(rescaled), True))
                self._archive *= kept[:, None] & kept
            self._archive += self._gram(self._counted(gone))
        held = self._counted(held)
        starts = [held.size - n for part in WINDOWS if (n := held.size // part) >= FEWEST_IN_WINDOW]
        grams, end = dict[int, Tensor](), held.size  # of the rows from each start on
        for start in [*starts[::-1], 0]:
            grams[start], end = self._gram(held.take(slice(start, end))) + grams.get(end, 0), start
        self.posterior.fit(grams[0] + self._grown(self._archive), self.features.kinds)
        changes = [(self.posterior.evidence_of_change(grams[start]), start) for start in starts]
        evidence, start = max(changes, default=(0.0, 0))
        if evidence > CHANGED and (since := min(int(held.serials[start]), kept_from)) > self.since:
            self.since, self._archive = since, self._archive[:0]
            self.posterior.fit(self._gram(self._counted(held)), self.features.kinds)

    def fit_afresh(self, log: Log) -> None:
        self._admit(log)
        gram = self._gram(self._counted(log))
        for _ in range(EVIDENCE_STEPS):
            self.posterior.fit(gram, self.features.kinds)

    def _search(self, log: Log) -> None:
        if log.size < FEWEST_IN_WINDOW or self.posterior.mean.shape != (
            self.arms,
            self.features.size,
        ):
            return
        log = log.take(slice(-SEARCHED_ROWS, None))
        errors = log.rewards - self.mean(log.inputs)[np.arange(log.size), log.outputs]
        self.features.search(log.inputs, log.outputs, errors)

    def _admit(self, *logs: Log) -> None:
        for log in logs:
            for start in range(log.serials.searchsorted(self._admitted), log.size, BLOCK):
                self.features.admit(log.inputs.take(slice(start, start + BLOCK)), self.arms)
        self._admitted = int(logs[-1].serials[-1]) + 1

    def _counted(self, log: Log) -> Log:
        return log.take(slice(log.serials.searchsorted(self.since), None))

    def _gram(self, log: Log) -> Tensor:
        size, order = self.features.size + 1, log.outputs.argsort(kind="stable")
        gram = torch.zeros(self.arms, size, size, dtype=torch.float64)
        for start in range(0, log.size, BLOCK):
            part = log.take(order[start : start + BLOCK])
            x = torch.from_numpy(np.c_[self.features(part.inputs), part.rewards])
            arms, counts = np.unique(part.outputs, return_counts=True)
            for arm, own in zip(arms, x.split(counts.tolist()), strict=True):
                gram[arm].addmm_(own.T, own)
        return gram

    def _grown(self, gram: Tensor) -> Tensor:
        """With zeros for the arms and features that have come since."""
        size = self.features.size
        grown = torch.zeros(self.arms, size + 1, size + 1, dtype=torch.float64)
        places = torch.tensor([*range(gram.shape[1] - 1), size])
        grown[: len(gram), places[:, None], places] = gram
        return grown

    def update(self, log: Log) -> None:
        self.posterior.update(self.features(log.inputs), log.outputs, log.rewards)

    def mean(self, rows: Coded) -> np.ndarray:
        """[rows, arms]."""
        return self.features(rows) @ self.posterior.mean.T

    def samples(self, rows: Coded, draws: slice, spread: float) -> np.ndarray:
        """[rows, draws, arms]."""
        x, posterior = self.features(rows), self.posterior
        deviations = (x @ posterior.deviations[..., draws]).transpose(1, 2, 0)
        return (x @ posterior.mean.T)[:, None] + spread * posterior.noise * deviations

    def state_dict(self) -> dict[str, Any]:
        own = {name: vars(self)[name] for name in ("since", "_archive", "_admitted")}
        return {"own": own, "keys": self.features.keys, "posterior": self.posterior.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state["own"], _archive=state["own"]["_archive"].clone())
        self.features.place(state["keys"])
        vars(self.posterior).update(state["posterior"])
