"""What a file in tests/fixtures does when it is opened, as a few numbers.

behaviour.json has them as the release that last wrote each format gave them. Add a new fixture's
with `python -m tests.released`, which leaves the others as they are.
"""

import json
from unittest import mock

import numpy as np
import torch

import enndqn
from enndqn.bandit import choices
from tests.driving import ROOT

FIXTURES = ROOT / "tests/fixtures"
STORED = FIXTURES / "behaviour.json"
FILES = [
    path.relative_to(FIXTURES).as_posix()
    for path in sorted(FIXTURES.rglob("*"))
    if path.suffix in (".pt", ".ckpt")
]
# Releases differ in how they cut a return, and agree on a plain one.
PLAIN_RETURNS = {"cut_gap": 0, "advantage": 0}
TOWNS = [{"town": town, "income": 900.0 * i, "band": "b"} for i, town in enumerate("abcdef")]


def behaviour(name):
    path = FIXTURES / name
    saved = torch.load(path, weights_only=True)
    if "bandit" in saved:
        bandit = enndqn.Bandit.load(path, exact=True)
        if saved["format_version"] < 4:  # It had no floor under its chances, and another learner.
            with mock.patch.object(choices, "FLOOR", 0):
                return {"chances": listed(bandit.probabilities(TOWNS))}
        before = bandit.probabilities(TOWNS)
        bandit.learn(TOWNS, ["no", "yes"] * 3, [1, 0, 0, 1, 1, 0])
        return {"chances": listed(before), "means_later": listed(bandit.predict(TOWNS).mean)}
    policy = enndqn.load(path)
    found = {"values": listed([policy.q_values(each, 3) for each in observations(policy)])}
    if "ranks" in saved["enndqn"]:  # These depend on its replay, target, optimiser and settings.
        agent = enndqn.Agent.load(path, compile=False, **PLAIN_RETURNS)
        found["losses"] = listed([agent.update() for _ in range(6)])
    return found


def observations(policy):
    (field,), rng = policy.spaces.fields, np.random.RandomState(0)
    if field.kind == "categories":
        return rng.randint(field.counts[0], size=3)
    if field.kind == "numbers":
        return rng.randn(3, *field.shape)
    return rng.randint(256, size=(3, *field.shape), dtype=np.uint8)


def listed(values):
    return [float(f"{each:.6g}") for each in np.ravel(values)]


if __name__ == "__main__":
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    stored |= {name: behaviour(name) for name in FILES if name not in stored}
    lines = (f" {json.dumps(name)}: {json.dumps(each)}" for name, each in stored.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
