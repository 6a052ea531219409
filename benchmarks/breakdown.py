"""Where the time of the default agent's `fit` step goes."""

import time
from collections import Counter
from contextlib import ExitStack
from typing import Any
from unittest import mock

from benchmarks.scores import record
from benchmarks.timing import Rounds, prepare, time_fit
from enndqn.agent.algorithm import Algorithm
from enndqn.callbacks.collector import Collector
from enndqn.callbacks.curves import Curves
from enndqn.envs.pool import Pool
from enndqn.learning.learner import Learner
from enndqn.replay.ring import Replay

PARTS = [
    ("the update", Learner, "update"),
    ("sampling the batch", Algorithm, "sample"),
    ("acting", Algorithm, "choose"),
    ("the environment", Pool, "call"),
    ("writing the replay", Replay, "add"),
    ("logging", Collector, "_count_episodes"),
    ("logging", Curves, "log"),
]
spent: Counter[str] = Counter()  # nanoseconds


def timed(name: str, method: Any) -> Any:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter_ns()
        result = method(*arguments, **keywords)
        spent[name] += time.perf_counter_ns() - start
        return result

    return wrapper


def main() -> None:
    prepare()
    snapshots: list[Counter[str]] = []
    rounds = Rounds(5000, lambda: snapshots.append(spent.copy()) or 1.0)  # type: ignore[func-returns-value]
    with ExitStack() as patches:
        for name, cls, method in PARTS:
            patches.enter_context(mock.patch.object(cls, method, timed(name, getattr(cls, method))))
        time_fit(["--env.id=CartPole-v1"], rounds, count=2)
    last_round, whole = snapshots[1] - snapshots[0], rounds.ours[1] * rounds.steps * 1e9
    for name, part in [
        *last_round.most_common(),
        ("Lightning's loop and the rest", whole - last_round.total()),
    ]:
        record("breakdown", name, 100 * part / whole, "Percent")


if __name__ == "__main__":
    main()
