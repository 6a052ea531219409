"""A ring of transitions, sampled with replacement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from enndqn.envs.spaces import Observation
from enndqn.errors import require_between
from enndqn.heads import Heads
from enndqn.networks.sparse import Inputs
from enndqn.replay.batch import Batch, scalar, to_inputs
from enndqn.replay.observations import Images, ObservationStore, Scale
from enndqn.settings.groups import Group, setting

NO_ACTION = -1
GOLDEN_RATIO = (1 + 5**0.5) / 2
LOGGED_SHARE = (0.1, 0.5)  # the least and the most of a batch, once there are other transitions


@dataclass(frozen=True)
class ReplaySettings(Group):
    discount: float = setting(0.99, "γ.", 0, 1)
    clip_rewards: bool = setting(False, "Learn from rewards clipped to ±1.")
    n_steps: int = setting(1, "Steps of reward before the TD target bootstraps.", 1, 1000)
    batch_size: int = setting(128, "Transitions in an update.", 1, 1_000_000)
    replay_size: int = setting(10_000, "Transitions kept, on each device.", 1)
    recency: float = setting(1.0, "How much batches favour new transitions; 1 is uniform.", 1, 10)


class Transitions(NamedTuple):
    action: np.ndarray  # [rows, heads]
    raw_reward: np.ndarray
    successor: np.ndarray  # the row of the next observation
    # These two follow from the above and the settings. Keeping them makes sampling cheaper.
    reward: np.ndarray
    discount: np.ndarray


class Replay:
    """Each observation is stored once, in a row that links to the row of the next one.

    A row that ends in termination links to itself. So does one that has no action yet, or is the
    last of a truncated episode, and such a row is never drawn. Links point to newer rows, so
    overwriting the oldest never breaks one.

    With `whole_sequences`, a batch has each of the `n_steps`. Otherwise they come summed as one.

    Logged transitions have rows of their own after the ring's, which nothing overwrites.
    """

    def __init__(
        self,
        settings: ReplaySettings,
        width: int,
        images: Images,
        heads: Heads,
        copies: int,
        seed: int,
        whole_sequences: bool = False,
    ) -> None:
        require_between("model.replay_size", settings.replay_size, 4 * copies)
        self.settings, self.heads = settings, heads
        self.steps = settings.n_steps if whole_sequences else 1
        self.rows = settings.replay_size + copies
        self.observations = ObservationStore(self.rows, width, images)
        self.rng = np.random.default_rng(seed)
        self._limit = 1.0 if settings.clip_rewards else np.inf
        self._used = self._cursor = self._logged = 0
        self.is_empty = True
        self._waiting: dict[int, int] = {}  # each copy's row for its current observation

    @cached_property
    def transitions(self) -> Transitions:
        """Allocated after the observations, which check that everything fits."""
        action = np.zeros((self.rows, len(self.heads.sizes)), np.float32)
        return Transitions(
            action, *(np.zeros(self.rows, kind) for kind in ("f4", "i8", "f4", "f4"))
        )

    def add(
        self,
        copy: int,
        observation: Observation,
        action: Any,
        reward: float,
        reached: Observation | None,
    ) -> None:
        """Record a step of a copy of the environment. `reached` is None after termination."""
        row = successor = (
            self._waiting.pop(copy) if copy in self._waiting else self._append(observation)
        )
        if reached is not None:
            successor = self._waiting[copy] = self._append(reached)
        self._link(row, action, reward, successor)

    def _link(self, row: int, action: Any, reward: float, successor: int) -> None:
        steps, self.is_empty = self.transitions, False
        steps.action[row], steps.raw_reward[row], steps.successor[row] = action, reward, successor
        steps.reward[row] = self.clipped(reward)
        steps.discount[row] = 0.0 if successor == row else self.settings.discount

    def add_logged(
        self, observations: Sequence[Observation], steps: Sequence[tuple[int, Any, float, int]]
    ) -> None:
        """A step is a place in `observations`, an action, a reward and the successor's place."""
        start = self.rows + self._logged
        self._make_room_for_logs(self._logged + len(observations))
        for row, observation in enumerate(observations, start):
            self.observations.write(row, observation)
        for row, action, reward, successor in steps:
            self._link(start + row, action, reward, start + successor)

    def _make_room_for_logs(self, count: int) -> None:
        self.observations.grow(rows := self.rows + count)
        columns = (np.resize(each, (rows, *each.shape[1:])) for each in self.transitions)
        self.transitions = Transitions(*columns)
        self._unlink(np.arange(self.rows + self._logged, rows))
        self._logged = count

    def _unlink(self, rows: Any) -> None:
        """A sequence that reaches such a row stays there, with no more reward or discount."""
        steps = self.transitions
        steps.action[rows], steps.successor[rows] = NO_ACTION, rows
        steps.raw_reward[rows], steps.reward[rows], steps.discount[rows] = 0, 0, 1

    @property
    def reliance_on_logs(self) -> float:
        """1 with nothing else, and 0 once the ring has as many rows or is full."""
        return max(1 - self._used / min(self._logged, self.rows), 0.0) if self._logged else 0.0

    def clipped(self, reward: float) -> float:
        return min(max(reward, -self._limit), self._limit)

    def in_episode(self, copy: int) -> bool:
        return copy in self._waiting

    def set_legal(self, copy: int, current: Observation) -> None:
        """For a mask that comes to be known only when the next action is chosen."""
        if copy in self._waiting:
            self.observations.write(self._waiting[copy], current)

    def end_episode(self, copy: int) -> None:
        self._waiting.pop(copy, None)

    def _append(self, observation: Observation) -> int:
        row = self._cursor
        self.observations.write(row, observation)
        self._unlink(row)
        self._used, self._cursor = max(self._used, row + 1), (row + 1) % self.rows
        return row

    def _draw(self, count: int) -> np.ndarray:
        """Rows. The newest share s of them gets the share s^(1 / recency) of the draws."""
        if not self._logged:
            return self._draw_from_ring(count)
        share = np.clip(self._logged / (self._logged + self._used), *LOGGED_SHARE)
        logged = self.rng.binomial(count, share) if self._used else count
        old = self.rows + self.rng.integers(self._logged, size=logged)
        return np.concatenate([old, self._draw_from_ring(count - logged)]) if self._used else old

    def _draw_from_ring(self, count: int) -> np.ndarray:
        if self.settings.recency == 1:  # `rng.integers` takes five times as long.
            return (self._used * self.rng.random(count)).astype(np.int64)
        ages = self._used * self.rng.random(count) ** self.settings.recency
        return (self._cursor - 1 - ages.astype(np.int64)) % self.rows

    def draw(self) -> np.ndarray:
        """A batch's rows, each of which has an action."""
        size, action = self.settings.batch_size, self.transitions.action[:, 0]
        # Spares save a second round. Logged rows come first, so there spares would favour them.
        rows = self._draw(size if self._logged else size + size // 4)
        while len(rows := rows[action[rows] >= 0]) < size:
            rows = np.concatenate([rows, self._draw(size - len(rows))])
        return rows[:size]

    def batch(
        self,
        first: np.ndarray,
        scale: Scale | None = None,
        unit: float = 1.0,
        limit: float | None = None,
        ceiling: float = math.inf,
        offset: float = 0.0,
    ) -> Batch:
        """Sequences from these rows on. Rewards less `offset` are held to ±`limit`, in units."""
        steps, rows = self.transitions, np.empty((self.settings.n_steps + 1, len(first)), np.int64)
        rows[0] = first
        for step in range(1, len(rows)):
            rows[step] = steps.successor[rows[step - 1]]
        reward, discount = steps.reward[rows[:-1]], steps.discount[rows[:-1]]
        if offset:  # which no row past the end of a record earns
            reward -= np.float32(offset) * (discount < 1)
        reward = reward if limit is None else reward.clip(-limit, limit)
        if self.steps < len(reward):
            rows, discount = rows[[0, -1]], discount.cumprod(0)
            reward, discount = reward[:1] + (discount[:-1] * reward[1:]).sum(0), discount[-1:]
        action = steps.action.take(rows, 0)
        columns = map(torch.from_numpy, (action, reward if unit == 1 else reward / unit, discount))
        observations = self.observations.read(rows.ravel(), scale)
        return Batch._make((*observations, *columns, self.heads, scalar(ceiling), None, None, None))

    def held(self) -> Transitions:
        """A copy of the transitions that it holds."""
        rows = self._rows_in_use()
        rows = rows[self.transitions.action[rows, 0] >= 0]
        return Transitions(*(column[rows] for column in self.transitions))

    def newest(self, limit: int) -> np.ndarray:
        """Rows. If the ring has too few, logged ones make up the number, evenly spread."""
        rows = np.arange(self._cursor - min(limit, self._used), self._cursor) % self.rows
        more = min(limit - len(rows), self._logged)
        return np.concatenate([rows, self.rows + np.arange(more) * self._logged // max(more, 1)])

    def spread(self, limit: int) -> np.ndarray:
        """Rows from all over, by steps that no episode's length can fall in with."""
        rows = self._rows_in_use()
        places = np.arange(limit) * GOLDEN_RATIO % 1 * len(rows)
        return rows if len(rows) <= limit else rows[places.astype(np.int64)]

    def inputs(self, rows: np.ndarray, scale: Scale | None = None) -> Inputs:
        return to_inputs(*self.observations.read(rows, scale)[:2])

    def _rows_in_use(self) -> np.ndarray:
        return np.concatenate([np.arange(self._used), self.rows + np.arange(self._logged)])

    def state_dict(self) -> dict[str, Any]:
        saved, rows = ("action", "raw_reward", "successor"), self._rows_in_use()
        return {
            "rows": self.rows,
            "logged": self._logged,
            "cursor": self._cursor,
            "waiting": dict(self._waiting),
            "rng": self.rng.bit_generator.state,
            "observations": self.observations.state_dict(rows),
            "transitions": {name: getattr(self.transitions, name)[rows] for name in saved},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A smaller replay than the saved one keeps the newest rows, and all the logged ones."""
        logged = state["logged"]
        used = len(state["transitions"]["action"]) - logged
        kept, self._cursor = np.arange(used), state["cursor"]
        if state["rows"] != self.rows:
            kept = np.roll(kept, -state["cursor"])[-self.rows :]  # oldest first
            self._cursor = len(kept) % self.rows
        self._used = len(kept)
        self.observations.tables.clear()
        self._make_room_for_logs(logged)
        places = np.concatenate([kept, used + np.arange(logged)])  # in the saved arrays
        before, rows = (
            np.where(places < used, places, places - used + state["rows"]),
            self._rows_in_use(),
        )
        moved_to = np.zeros(state["rows"] + logged, np.int64)
        moved_to[before] = rows
        self._waiting = {copy: int(moved_to[row]) for copy, row in state["waiting"].items()}
        self.rng.bit_generator.state = state["rng"]
        self.observations.load_state_dict(state["observations"], places, rows)

        saved = {name: column[places] for name, column in state["transitions"].items()}
        successor, reward = moved_to[saved["successor"]], saved["raw_reward"]
        discount = np.where(successor == rows, 0.0, self.settings.discount)
        clipped = reward.clip(-self._limit, self._limit)
        columns = (saved["action"], reward, successor, clipped, discount)
        for column, values in zip(self.transitions, columns, strict=True):
            column[rows] = values
        self._unlink(rows[unfinished := saved["action"][:, 0] < 0])
        self.is_empty = unfinished.all()

    def borrow(self, state: dict[str, Any]) -> None:
        """Another replay's contents, without its episodes in progress or its random stream."""
        self.load_state_dict(state | {"waiting": {}, "rng": self.rng.bit_generator.state})
