"""A ring of transitions, sampled with replacement."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from enndqn.envs.spaces import Observation
from enndqn.errors import require_between
from enndqn.networks.sparse import Inputs
from enndqn.replay.batch import Batch, Trail
from enndqn.replay.observations import Images, ObservationStore
from enndqn.settings.groups import Group, setting

NO_SUCCESSOR = -1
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
    action: np.ndarray
    raw_reward: np.ndarray
    successor: np.ndarray  # the row of the next observation
    # These two follow from the above and the settings. Keeping them makes sampling cheaper.
    reward: np.ndarray
    discount: np.ndarray


class Replay:
    """Each observation is stored once, in a row that links to the row of the next one.

    A row that ends in termination links to itself. One that has no action yet, or is the last of
    a truncated episode, has no successor and is never sampled. Links point to newer rows, so
    overwriting the oldest never breaks one.

    With `trails`, a batch lists each of the `n_steps`. Otherwise their rewards come summed.

    Logged transitions have rows of their own after the ring's, which nothing overwrites.
    """

    def __init__(
        self,
        settings: ReplaySettings,
        width: int,
        images: Images,
        copies: int,
        device: torch.device,
        seed: int,
        trails: bool = False,
    ) -> None:
        require_between("model.replay_size", settings.replay_size, 4 * copies)
        self.settings, self.trail_steps = settings, settings.n_steps if trails else 1
        self.rows = settings.replay_size + copies
        self.observations = ObservationStore(self.rows, width, images, device)
        self.rng = np.random.default_rng(seed)
        self._limit = 1.0 if settings.clip_rewards else np.inf
        self.outlier_limit: float | None = None  # on each reward of a batch, before any sum
        self._used = self._cursor = self._logged = 0
        self.is_empty = True
        self._waiting: dict[int, int] = {}  # each copy's row for its current observation

    @cached_property
    def transitions(self) -> Transitions:
        """Allocated after the observations, which check that everything fits."""
        types = (np.int64, np.float32, np.int64, np.float32, np.float32)
        return Transitions(*(np.zeros(self.rows, dtype) for dtype in types))

    def add(
        self,
        copy: int,
        observation: Observation,
        action: int,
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

    def _link(self, row: int, action: int, reward: float, successor: int) -> None:
        steps, self.is_empty = self.transitions, False
        steps.action[row], steps.raw_reward[row], steps.successor[row] = action, reward, successor
        steps.reward[row] = self.clipped(reward)
        steps.discount[row] = 0.0 if successor == row else self.settings.discount

    def add_logged(
        self, observations: Sequence[Observation], steps: Sequence[tuple[int, int, float, int]]
    ) -> None:
        """A step is a place in `observations`, an action, a reward and the successor's place."""
        start = self.rows + self._logged
        self._make_room_for_logs(self._logged + len(observations))
        for row, observation in enumerate(observations, start):
            self.observations.write(row, observation)
        for row, action, reward, successor in steps:
            self._link(start + row, action, reward, start + successor)

    def _make_room_for_logs(self, count: int) -> None:
        self.observations.resize(self.rows + count)
        kept = self.rows + min(count, self._logged)
        self.transitions = Transitions(
            *(np.resize(each, self.rows + count) for each in self.transitions)
        )
        self.transitions.successor[kept:], self._logged = NO_SUCCESSOR, count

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
        self.transitions.successor[row] = NO_SUCCESSOR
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

    def sample(self) -> Batch:
        return self.batch(self.draw())

    def draw(self) -> np.ndarray:
        """A batch's rows, each of which has a successor."""
        size, successor = self.settings.batch_size, self.transitions.successor
        # Spares save a second round. Logged rows come first, so there spares would favour them.
        rows = self._draw(size if self._logged else size + size // 4)
        while len(rows := rows[successor[rows] != NO_SUCCESSOR]) < size:
            rows = np.concatenate([rows, self._draw(size - len(rows))])
        return rows[:size]

    def batch(self, first: np.ndarray) -> Batch:
        if self.trail_steps > 1:
            return self._with_trail(first)
        steps, store = self.transitions, self.observations
        last = steps.successor[first]
        reward, discount = self._rewards(first), steps.discount[first]
        for _ in range(self.settings.n_steps - 1):
            # After termination the discount is 0, and the row links to itself.
            goes_on = steps.successor[last] != NO_SUCCESSOR
            reward += np.where(goes_on, discount * self._rewards(last), 0)
            discount *= np.where(goes_on, steps.discount[last], 1)
            last = np.where(goes_on, steps.successor[last], last)
        return Batch(
            store.inputs(first),
            store.deliver(steps.action[first]),
            store.deliver(reward),
            store.deliver(discount),
            store.inputs(last),
            store.legal(last),
            store.legal(first),
        )

    def _rewards(self, rows: np.ndarray) -> np.ndarray:
        rewards, limit = self.transitions.reward[rows], self.outlier_limit
        return rewards if limit is None else rewards.clip(-limit, limit)

    def _with_trail(self, first: np.ndarray) -> Batch:
        steps, store = self.transitions, self.observations
        rows = np.empty((self.trail_steps + 1, len(first)), np.int64)
        rows[0] = first
        for step in range(self.trail_steps):  # A row with no successor stands for itself.
            successor = steps.successor[rows[step]]
            rows[step + 1] = np.where(successor == NO_SUCCESSOR, rows[step], successor)
        acted, reached = rows[:-1], rows[1:].ravel()
        action = steps.action[rows]
        action[steps.successor[rows] == NO_SUCCESSOR] = -1
        action[1:][rows[1:] == acted] = -1  # past a termination
        columns = (action, self._rewards(acted), steps.discount[acted])
        taken, reward, discount = map(store.deliver, columns)
        trail = Trail(taken, reward, discount, store.inputs(reached), store.legal(reached))
        x, legal = store.inputs(first), store.legal(first)
        return Batch(x, taken[0], reward, discount[0], x, legal=legal).with_trail(trail)

    def held(self) -> Transitions:
        """A copy of the transitions that it holds."""
        rows = self._rows_in_use()
        rows = rows[self.transitions.successor[rows] != NO_SUCCESSOR]
        return Transitions(*(column[rows] for column in self.transitions))

    def newest_inputs(self, limit: int) -> Inputs:
        """If the ring has too few, logged ones make up the number, evenly spread."""
        rows = np.arange(self._cursor - min(limit, self._used), self._cursor) % self.rows
        more = min(limit - len(rows), self._logged)
        logged = self.rows + np.arange(more) * self._logged // max(more, 1)
        return self.observations.inputs(np.concatenate([rows, logged]))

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
        logged = state.get("logged", 0)  # Format 1 has none.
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
        # The extra entry maps NO_SUCCESSOR to itself.
        moved_to = np.full(state["rows"] + logged + 1, NO_SUCCESSOR)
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
        self.is_empty = (successor == NO_SUCCESSOR).all()

    def borrow(self, state: dict[str, Any]) -> None:
        """Another replay's contents, without its episodes in progress or its random stream."""
        self.load_state_dict(state | {"waiting": {}, "rng": self.rng.bit_generator.state})
