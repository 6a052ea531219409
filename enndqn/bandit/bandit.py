"""A contextual bandit that explores by Thompson sampling (section 5)."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from enndqn.bandit.arms import Arms, on_offer
from enndqn.bandit.columns import Cells, Columns
from enndqn.bandit.encoder import SCALE_ROWS, Encoder
from enndqn.bandit.model import DRAWS, RewardModel
from enndqn.bandit.rows import Rows, as_array
from enndqn.bandit.settings import DEFAULTS, settings_of
from enndqn.errors import UserError
from enndqn.runtime.cpu import TorchMode
from enndqn.runtime.seeds import derive
from enndqn.storage import checkpoints

BLOCK, VALUES = 2048, 2**15  # rows learned, and values found, at once
LARGEST_REWARD = 1e30


class Bandit:
    """Call `choose` for a decision, and `learn` whenever its reward comes.

    Args:
        arms: Their number or their names. Leave it out to give `candidates` at each call instead.
        settings: `seed`, and the others that docs/bandit.md lists.
    """

    def __init__(self, arms: Any = None, **settings: Any) -> None:
        self._arms = None if arms is None else Arms(arms)
        self._settings = settings_of(settings)
        self._rng = np.random.default_rng(derive(self._settings.seed, "actor"))
        self._torch_mode = TorchMode(1)
        RewardModel(replace(self._settings, replay_size=SCALE_ROWS), 1, 1)  # to refuse settings now
        self._tables: list[Columns] = []  # the context's, and any candidates'; none before `learn`

    @property
    def arms(self) -> list[Any] | None:
        """In the order of `probabilities` and of a mask."""
        return None if self._arms is None else list(self._arms.names)

    def choose(self, context: Any = None, mask: Any = None, *, candidates: Any = None) -> Any:
        """An arm for one row, or an array of them for a table. A candidate goes by its position."""
        rows = Rows.of(context, "context")
        cells, offered = self._offer(rows, mask, candidates)
        luck = self._rng.random((len(offered), 2 + offered.shape[1]))
        ranks = luck[:, 2:] + offered  # which break ties, and serve for a random choice
        for block, best in self._best(cells, offered, (luck[:, :1] * DRAWS).astype(int)):
            ranks[block] += best[:, 0] & (luck[block, 1:2] >= self._settings.epsilon)
        places = ranks.argmax(1)
        if self._arms is None:
            return int(places[0]) if rows.single else places
        return self._arms.names[places[0]] if rows.single else self._arms.array[places]

    def probabilities(
        self, context: Any = None, mask: Any = None, *, candidates: Any = None
    ) -> np.ndarray:
        """Each arm's chance of being chosen, until the next `learn`: [arms] or [rows, arms]."""
        rows = Rows.of(context, "context")
        cells, offered = self._offer(rows, mask, candidates)
        chances = offered / offered.sum(1, keepdims=True)
        for block, best in self._best(cells, offered, np.tile(range(DRAWS), (len(offered), 1))):
            shares = (best / best.sum(2, keepdims=True)).mean(1)
            chances[block] = shares + self._settings.epsilon * (chances[block] - shares)
        return chances[0] if rows.single else chances

    def learn(self, context: Any, arm: Any, reward: Any, *, candidates: Any = None) -> None:
        """One decision and its reward, or a table of them. If any is refused, none is learned.

        Args:
            arm: What `choose` returned. Without `arms`, give the `candidates` too, or give the
                chosen candidate's features here.
        """
        rewards = _rewards(reward)
        given = [Rows.of(context, "context")]
        if context is None:
            given = [given[0].take(np.zeros(len(rewards), int))]
        if self._arms is None:
            given.append(_chosen(arm, candidates, many=np.ndim(reward) > 0))
            outputs = np.zeros(len(given[1].cells), int)
        else:
            self._require_no(candidates)
            outputs = self._arms.places(arm)
        if not len(given[0].cells) == len(outputs) == len(rewards):
            counts = f"{len(given[0].cells)} context(s), {len(outputs)} arm(s) and {len(rewards)}"
            raise UserError(f"learn needs as many of each, not {counts} reward(s).")
        tables, (cells, *rest) = self._read(given)
        if len(rewards):
            with self._torch_mode:
                self._learn(tables, cells.beside(*rest) if rest else cells, outputs, rewards)

    def _learn(
        self, tables: list[Columns], cells: Cells, outputs: np.ndarray, rewards: np.ndarray
    ) -> None:
        if not self._tables:
            self._build(tables)
        encoder, model = self._encoder, self._model
        if rescaled := encoder.observe(cells):
            model.rewrite(encoder.standardised(encoder.seen[: model.count]))
        for rows in _blocks(len(rewards), BLOCK):
            model.add(encoder.inputs(cells.take(rows)), outputs[rows], rewards[rows])
        if rescaled:
            model.calibrate()
        model.train(len(rewards))

    def _build(self, tables: list[Columns]) -> None:
        self._encoder = Encoder(tables)
        outputs = 1 if self._arms is None else len(self._arms.names)
        self._model = RewardModel(self._settings, self._encoder.width, outputs)
        self._tables = tables

    def _read(self, given: list[Rows]) -> tuple[list[Columns], list[Cells]]:
        tables = self._tables or list(map(Columns.of, given, ["context", "candidates"]))
        return tables, list(map(Columns.read, tables, given))

    def _offer(self, rows: Rows, mask: Any, candidates: Any) -> tuple[list[Cells], np.ndarray]:
        """The cells of the context and of any candidates, and what is on offer: [rows, arms]."""
        given, count = [rows], len(rows.cells)
        if self._arms is not None:
            self._require_no(candidates)
            arms, mask = len(self._arms.names), self._arms.in_order(mask)
        else:
            given.append(Rows.of_table(candidates, "candidates"))
            if not (arms := len(given[1].cells)):
                raise UserError("Give candidates, a row for each, or make the Bandit with arms.")
        offered = np.ones((count, arms), bool) if mask is None else on_offer(mask, count, arms)
        return self._read(given)[1], offered

    def _best(
        self, cells: list[Cells], offered: np.ndarray, drawn: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows, with the best arms under each row's draws: [rows, draws, arms]."""
        if self._tables:  # Before any reward, all arms are alike.
            for block in _blocks(len(drawn), max(VALUES // offered.shape[1] // drawn.shape[1], 1)):
                with self._torch_mode:
                    values = self._values(cells[0].take(block), cells[1:], drawn[block])
                values = np.where(offered[block, None], values, -np.inf)
                yield block, values == values.max(2, keepdims=True)

    def _values(self, contexts: Cells, candidates: list[Cells], drawn: np.ndarray) -> np.ndarray:
        """[rows, draws, arms]."""
        encoder, model = self._encoder, self._model
        if not candidates:
            return model.values(encoder.inputs(contexts), drawn)
        shape = len(drawn), len(candidates[0].labels)
        row, arm = np.indices(shape).reshape(2, -1)
        x = encoder.inputs(contexts.take(row).beside(candidates[0].take(arm)))
        values = model.values(x, drawn[row])
        return values.reshape(*shape, -1).swapaxes(1, 2)

    @staticmethod
    def _require_no(candidates: Any) -> None:
        if candidates is not None:
            raise UserError("This Bandit has fixed arms. For candidates, make it with none.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, as data."""
        saved = {"format_version": checkpoints.FORMAT, "bandit": self._state()}
        checkpoints.write(saved, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """It goes on exactly as the one that was saved would."""
        return cls._of_state(checkpoints.read(Path(path), "bandit")["bandit"], {})

    def __reduce__(self) -> Any:
        """As an `Agent`'s copy is, it is built afresh."""
        return self._of_state, (self._state(), {"enn": self._settings.enn})

    def _state(self) -> Any:
        settings = self._settings.to_data()
        state = {
            "arms": self.arms,
            "settings": {name: settings[name] for name in DEFAULTS},
            "rng": self._rng.bit_generator.state,
            "tables": [vars(each) for each in self._tables],
        }
        if self._tables:
            state |= {"encoder": self._encoder.state_dict(), "model": self._model.state_dict()}
        return checkpoints.pack(state)

    @classmethod
    def _of_state(cls, packed: Any, settings: dict[str, Any]) -> Self:
        state = checkpoints.unpack(packed)
        bandit = cls(state["arms"], **state["settings"] | settings)
        bandit._rng.bit_generator.state = state["rng"]
        if state["tables"]:
            bandit._build([Columns(**each) for each in state["tables"]])
            bandit._encoder.load_state_dict(state["encoder"])
            bandit._model.load_state_dict(state["model"])
        return bandit


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _rewards(given: Any) -> np.ndarray:
    cells = np.ravel(as_array(given))
    rewards = cells if cells.dtype.kind in "buif" else pd.to_numeric(cells, errors="coerce")
    if not (usual := abs(rewards := rewards.astype(float)) < LARGEST_REWARD).all():
        row = usual.argmin()
        raise UserError(f"The reward in row {row} is {cells[row]}. Give a number within ±1e30.")
    return rewards


def _chosen(arm: Any, candidates: Any, many: bool) -> Rows:
    """The features of the candidates that were chosen."""
    if candidates is None:
        return (Rows.of_table if many else Rows.of)(arm, "candidates")
    table = Rows.of_table(candidates, "candidates")
    places = np.ravel(arm)
    if places.dtype.kind not in "iu" or ((places < 0) | (places >= len(table.cells))).any():
        raise UserError(f"arm must be a position among the {len(table.cells)} candidates.")
    return table.take(places)
