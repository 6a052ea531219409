"""What a Bandit's calls cost on one core, beside MABWiser's LinUCB and the default agent's step."""

import time
from collections.abc import Callable

import numpy as np
import psutil
from mabwiser.mab import MAB, LearningPolicy

import enndqn
from benchmarks.scores import record
from benchmarks.tables import problem
from benchmarks.timing import Rounds, prepare, time_fit

CALLS, TURNS = 200, 7


def seconds(call: Callable[[int], object], count: int = CALLS) -> float:
    start = time.perf_counter()
    for i in range(count):
        call(i)
    return (time.perf_counter() - start) / count


def main() -> None:
    prepare()
    contexts, right, arms, _ = problem("digits", 0)
    rows, rng = contexts.to_numpy(), np.random.default_rng(0)
    bandits = {rounds: enndqn.Bandit(arms, replay_size=10_000) for rounds in (2000, 20_000)}
    peer = MAB(list(range(arms)), LearningPolicy.LinUCB())
    peer.fit(logged := rng.integers(arms, size=len(rows)), 1.0 * (logged == right), rows)

    def play(bandit: enndqn.Bandit, i: int) -> None:
        arm = bandit.choose(row := rows[i % len(rows)])
        bandit.learn(row, arm, arm == right[i % len(rows)])

    young, old = bandits.values()
    for rounds, bandit in bandits.items():
        seconds(lambda i, bandit=bandit: play(bandit, i), rounds)
        resident = psutil.Process().memory_info().rss / 1e6
        record("bandit_speed", f"the process's MB after {rounds:,} rounds", resident)
    costs = []

    def turn() -> float:
        calls = (lambda i: peer.predict(rows[i : i + 1]), lambda i: old.choose(rows[i]))
        batch = seconds(lambda _: old.choose(rows), 1) / len(rows)
        played = [seconds(lambda i, each=each: play(each, i)) for each in (young, old)]
        costs.append([*map(seconds, calls), batch, *played])
        return played[1]

    time_fit(["--env.id=CartPole-v1"], steps := Rounds(500, turn), TURNS)
    theirs, one, batch, early, late = np.transpose(costs)
    for name, values in {
        "µs for `choose` on one row": one * 1e6,
        "that ÷ MABWiser's LinUCB's": one / theirs,
        "a row in a batch ÷ MABWiser's one row": batch / theirs,
        "a round with learning ÷ a `fit` step of `recommended`": steps.speedups,
        "a round after 20,000 ÷ one after 2,000": late / early,
    }.items():
        record("bandit_speed", name, values)
    for count in (10, 100, 1000):
        many = enndqn.Bandit(count)
        many.learn(rows[:, :20], rng.integers(count, size=len(rows)), rng.random(len(rows)))
        cost = seconds(lambda i, many=many: many.choose(rows[i, :20]))
        record("bandit_speed", f"µs for `choose` among {count:,} arms, with 20 columns", cost * 1e6)


if __name__ == "__main__":
    main()
