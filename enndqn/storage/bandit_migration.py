"""A bandit of format 2 or 3 kept its rows as the network's inputs. Format 4 keeps their numbers."""

from typing import Any

import numpy as np
import torch

KINDS = {True: ("codes", 0), False: ("numbers", 1), None: ("text", 1)}  # by whether it was text
KNOTS = [0.05, 0.25, 0.5, 0.75, 0.95]
TRUSTED = (10.0, 10.0, 0.0)  # a record that gives the network every decision, until it is outdone


def bandit_from_3(old: dict[str, Any]) -> dict[str, Any]:
    kept = {name: old[name] for name in ("arms", "settings", "rng")}
    return kept | {"offered": old["arms"], "model": _model(old) if old.get("model") else None}


def _model(old: dict[str, Any]) -> dict[str, Any]:
    model, own, encoder = old["model"], old["model"]["own"], _encoder(old)
    replay, count = model["replay"], own["count"]
    steps = {name: _array(each) for name, each in replay["transitions"].items()}
    order = np.roll(np.arange(len(steps["action"])), -replay["cursor"])  # oldest first
    outputs, rewards = steps["action"][order, 0].astype(int), steps["raw_reward"][order]
    inputs = _inputs(replay["observations"], order, encoder)
    held = *inputs, outputs, rewards.astype(float), np.arange(count - len(order), count)
    counts = np.bincount(outputs, minlength=len(old["arms"] or [0]))
    indices = {"groups": _packed(own["indices"]), "indices": _packed(own["indices"][:, 0])}
    same = ("generator", "enn", "learner", "learner_generator", "optimiser")
    return {
        "encoder": encoder,
        "history": {
            "held": tuple(map(_packed, held)),
            "count": count,
            "gone": _packed(np.zeros((2, 0), np.int64)),
        },
        "network": {"own": indices | {"error": own["error"]}} | {key: model[key] for key in same},
        "own": {"counts": _packed(counts), "_due": count, "_credit": 0.0},
        "record": {"stacking": _packed(np.array(TRUSTED)), "weighted": _packed(np.zeros((3, 0)))},
        "rewards": tuple(own["rewards"][name] for name in ("low", "high", "mean", "unit")),
        "rng": replay["rng"],
    }


def _encoder(old: dict[str, Any]) -> dict[str, Any]:
    tables = [
        {"what": table["what"], "names": table["names"]}
        | {"kinds": [KINDS[each][0] for each in table["is_text"]]}
        | {"sizes": [KINDS[each][1] for each in table["is_text"]]}
        for table in old["tables"]
    ]
    texts = sum(kind != "numbers" for table in tables for kind in table["kinds"])
    seen = _array(old["encoder"]["seen"])
    knots = np.nanquantile(np.where(np.isnan(seen).all(0), 0, seen), KNOTS, axis=0)
    return {name: old["encoder"][name] for name in ("taken", "centre", "gain")} | {
        "tables": tables,
        "slots": min(8 + 256 * texts, 512),
        "knots": _packed(knots.reshape(len(KNOTS), -1)),
        "fitted_on": len(seen),
    }


def _inputs(stored: dict[str, Any], order: np.ndarray, encoder: dict[str, Any]) -> tuple[Any, Any]:
    """The numbers in their own units, and the labels' slots."""
    centre, gain, taken = _array(encoder["centre"]), _array(encoder["gain"]), encoder["taken"]
    x = stored["values"][order]
    if "columns" in stored:
        width = len(gain) + encoder["slots"] + 1
        x = x.new_zeros(len(x), width).scatter_add_(1, stored["columns"][order], x)
    scores, labelled = x[:, : len(gain)].double().numpy(), x[:, len(gain) : -1].numpy() > 0
    unit = 1 / np.where(gain, gain, 1)
    numbers = centre + np.where(gain, np.sinh(scores), scores) * unit
    numbers[abs(numbers) < 1e-5 * unit * (gain > 0)] = 0  # which rounding has moved
    missing = [
        taken.get(f"{table['what']} {place}")
        for table in encoder["tables"]
        for place in np.flatnonzero(table["sizes"])
    ]
    for column, slot in enumerate(missing):
        if slot is not None:
            numbers[labelled[:, slot] & (scores[:, column] == 0), column] = np.nan
    names = np.arange(encoder["slots"], dtype=np.int16)
    names[[slot for label, slot in taken.items() if label.startswith("candidates")]] += len(names)
    slots = np.sort(np.where(labelled, names, np.int16(-1)))[:, ::-1]
    return numbers, slots[:, : labelled.sum(1).max()]


def _array(packed: dict[str, Any]) -> np.ndarray:
    return packed["__array__"].numpy()


def _packed(array: Any) -> dict[str, Any]:
    return {"__array__": torch.from_numpy(np.array(np.asarray(array)))}
