"""Each arm's reward: the linear posterior's, with as much of the network's as that has earned."""

import copy
from typing import Any, NamedTuple

import numpy as np

from enndqn.bandit.encoder import SCALE_ROWS, Coded, Encoder
from enndqn.bandit.history import History, Log
from enndqn.bandit.linear import Linear
from enndqn.bandit.network import Network
from enndqn.bandit.record import Record
from enndqn.bandit.settings import BanditSettings
from enndqn.runtime.seeds import derive

GROWTH = 12  # The posterior is fitted anew whenever its rows have grown by one part in this many.
LARGEST_STAGE, BLOCK = 2**15, 1024  # rows learned, and predicted, at once
MOST_UPDATES = 20_000  # in one call
IDLING = 0.25  # the share of its updates that a network gets while it has earned no trust
NEWCOMER = 10  # rewards, before which the network knows little of an arm
# Of the posterior's draws, with no columns and with many: varied rows explore by themselves.
WIDEST, NARROWEST = 0.7, 0.35
OUTLIERS = 5  # rewards at each end, and one more for every 200 that differ from the median


class Rewards(NamedTuple):
    low: float = 0.0  # Those beyond these two are clipped.
    high: float = 0.0
    mean: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, rewards: np.ndarray) -> "Rewards":
        """An outlier is held to one span beyond the rest, unless the rest are all alike."""
        rewards = np.sort(rewards)
        unusual = int((rewards != rewards[len(rewards) // 2]).sum())
        outer = np.arange(min(OUTLIERS + unusual // 200, len(rewards) // 20) + 1)
        count = max(int((rewards[outer] < rewards[-1 - outer]).sum()) - 1, 0)
        low, high = rewards[[count, -1 - count]].tolist()
        low, high = 2 * low - high, 2 * high - low
        rewards = rewards.clip(low, high)
        return cls(low, high, float(rewards.mean()), float(rewards.std()) if high > low else 1.0)

    def clipped(self, log: Log) -> Log:
        return log._replace(rewards=log.rewards.clip(self.low, self.high))


class Model:
    def __init__(self, settings: BanditSettings, encoder: Encoder, outputs: int) -> None:
        self.settings, self.encoder = settings, encoder
        self._rng = np.random.default_rng(derive(settings.seed, "replay"))
        self.history, self.record, self.rewards = History(encoder.numbers), Record(), Rewards()
        self.linear = Linear(encoder, outputs, self._rng)
        self.network = Network(settings, encoder, outputs)
        self.counts = np.zeros(outputs, np.int64)  # of each arm's rewards
        columns = len(encoder.tables[0].kinds)  # of the context
        self._spread = max(WIDEST / (1 + columns) ** 0.25, NARROWEST)
        self._due, self._credit = 0, 0.0  # the count of the next fit, and updates still to make

    def learn(self, log: Log, propensities: np.ndarray | None) -> None:
        """In a random order, and in stages, each of which is predicted before it is learned."""
        order, history, start = self._rng.permutation(log.size), self.history, 0
        first, updates = history.count, min(self.settings.updates, MOST_UPDATES / log.size)
        while start < log.size:
            size = min(max(history.count // GROWTH, log.size // 256) + 1, LARGEST_STAGE)
            rows, start = order[start : start + size], start + size
            stage = log.take(rows)._replace(serials=history.count + np.arange(len(rows)))
            if history.count:
                self._judge(stage, None if propensities is None else propensities[rows])
            history.add(stage)
            self.counts += np.bincount(stage.outputs, minlength=len(self.counts))
            if history.count >= self._due:
                self._fit(first)
            elif self.settings.linear:
                self.linear.update(self.rewards.clipped(stage))
            self._settle()
            idle = self._trust < 0.1 and history.count > SCALE_ROWS
            self._train(len(rows) * min(updates, self.settings.updates * (IDLING if idle else 1)))

    def _judge(self, stage: Log, propensities: np.ndarray | None) -> None:
        stage, unit = self.rewards.clipped(stage), self.rewards.unit
        for rows in (slice(start, start + BLOCK) for start in range(0, stage.size, BLOCK)):
            log = stage.take(rows)
            taken = np.arange(log.size), log.outputs
            network = self._restored(self.network.samples(log.inputs).mean(1)[taken])
            linear = self.linear.mean(log.inputs)[taken] if self.settings.linear else network
            errors, differences = log.rewards - linear, network - linear
            if self.rewards.high > self.rewards.low:
                self.record.compare(errors / unit, differences / unit, self.history.count)
            if propensities is not None:
                errors -= self._shares[log.outputs] * differences
                self.record.weigh(log.outputs, errors, propensities[rows])

    def _fit(self, kept_from: int) -> None:
        history, encoder, fitted_on = self.history, self.encoder, self.encoder.fitted_on
        self.rewards, rescaled = (
            Rewards.of(history.held.rewards),
            encoder.follow(history.held.numbers),
        )
        gone = history.trim(self.settings.replay_size)
        if encoder.fitted_on > fitted_on:
            self.network.calibrate(history.held.inputs.take(slice(-256, None)))
        self.network.draw_indices()
        if self.settings.linear:
            since, clipped = self.linear.since, self.rewards.clipped
            self.linear.fit(clipped(history.held), clipped(gone), rescaled, kept_from)
            self.record.weighted *= self.linear.since == since
        self._due = (
            history.count + min(history.count - self.linear.since, history.held.size) // GROWTH
        )

    def _train(self, updates: float) -> None:
        settings, held, (low, high, mean, unit) = self.settings, self.history.held, self.rewards
        count, self._credit = divmod(self._credit + updates, 1)
        for _ in range(int(count)):
            ages = held.size * self._rng.random(settings.batch_size) ** settings.recency
            log = held.take(held.size - 1 - ages.astype(np.int64))
            rewards = (log.rewards.clip(low, high) - mean) / unit
            self.network.learn(log._replace(rewards=rewards), held.size)

    def _settle(self) -> None:
        self._trust = self.record.trust if self.settings.linear else 1.0
        known = (self.counts / NEWCOMER).clip(1 - self.settings.linear, 1)
        self._shares = self._trust * known  # the network's, for each arm
        self._biases = self.record.biases(len(self.counts)) if self.record.weighted.size else 0.0

    def _restored(self, values: np.ndarray) -> np.ndarray:
        return values * np.float64(self.rewards.unit) + self.rewards.mean

    def samples(self, rows: Coded) -> np.ndarray:
        """The posterior's: [rows, DRAWS, outputs]."""
        network = self.network.samples(rows) if self._trust else None
        return self._mixed(network, rows, slice(None), 1.0)

    def values(self, rows: Coded, draws: slice) -> np.ndarray:
        """What it chooses by: [rows, draws, outputs]."""
        network = self.network.optimistic(rows, draws) if self._trust else None
        return self._mixed(network, rows, draws, self._spread)

    def _mixed(self, network: Any, rows: Coded, draws: slice, spread: float) -> np.ndarray:
        values: Any = self.linear.samples(rows, draws, spread) if self.settings.linear else 0.0
        if network is not None:
            values = values + self._shares * (self._restored(network) - values)
        return values + self._biases

    def add_output(self) -> None:
        old, held = self.network, self.history.held
        self.counts, self.linear.arms = np.append(self.counts, 0), self.linear.arms + 1
        self.network = Network(self.settings, self.encoder, len(self.counts))
        if not self.network.take_over(old, held.inputs.take(slice(-8, None))):
            self._retrain()
        self._fit(0)
        self._settle()

    def _retrain(self) -> None:
        held = self.history.held
        self.network = Network(self.settings, self.encoder, len(self.counts))
        self.network.calibrate(held.inputs.take(slice(-256, None)))
        self._train(min(held.size * self.settings.updates, MOST_UPDATES))

    def taught_only(self, log: Log) -> "Model":
        """This model as it would be had it learned from these rows alone."""
        twin = Model(self.settings, self.encoder, len(self.counts))
        twin.history.add(log)
        twin.record, twin.rewards, twin.counts = copy.copy(self.record), self.rewards, self.counts
        twin.linear.since = min(self.linear.since, int(log.serials[-1]))
        twin._settle()
        if self.settings.linear:
            twin.linear.features.place(self.linear.features.keys)
            twin.linear.fit_afresh(self.rewards.clipped(log))
        if twin._trust:
            twin._retrain()
        return twin

    def state_dict(self) -> dict[str, Any]:
        parts = ("encoder", "history", "linear", "network")
        return {name: vars(self)[name].state_dict() for name in parts} | {
            "own": {name: vars(self)[name] for name in ("counts", "_due", "_credit")},
            "record": vars(self.record),
            "rewards": tuple(self.rewards),
            "rng": self._rng.bit_generator.state,
        }

    @classmethod
    def of_state(cls, settings: BanditSettings, state: dict[str, Any]) -> "Model":
        model = cls(settings, Encoder.of_state(state["encoder"]), len(state["own"]["counts"]))
        vars(model).update(state["own"])
        model.record, model.rewards = Record(**state["record"]), Rewards(*state["rewards"])
        model._rng.bit_generator.state = state["rng"]
        model.history.load_state_dict(state["history"])
        model.network.load_state_dict(state["network"])
        if "linear" in state:
            model.linear.load_state_dict(state["linear"])
        else:  # Before format 4 there were the rows, but no posterior.
            model.linear.fit_afresh(model.rewards.clipped(model.history.held))
        model._settle()
        return model
