"""Whether a step of the default agent costs more after a million, or with more entries to act."""

from collections.abc import Callable

import numpy as np
from gymnasium.spaces import Box

from benchmarks.corners import milliseconds
from benchmarks.scores import record
from benchmarks.timing import prepare
from enndqn import Agent
from enndqn.envs.spaces import Observation

INPUTS, EPISODE = 17, 1000


def stepping(entries: int, before: int) -> Callable[[], None]:
    """To act, store and update once, with this many random steps in its past."""
    agent = Agent(Box(-np.inf, np.inf, (INPUTS,)), Box(-1, 1, (entries,)))
    rng = np.random.default_rng(0)
    states = [agent.spaces.encode(each) for each in rng.standard_normal((EPISODE + 1, INPUTS))]

    def store(choose: Callable[[Observation], np.ndarray]) -> None:
        time = agent.steps % EPISODE
        agent.remember(0, states[time], choose(states[time]), rng.random(), states[time + 1])
        agent.count_steps(1)
        if time == EPISODE - 1:
            agent.end_episode(0)

    def step() -> None:
        store(lambda seen: agent.choose([seen])[0])
        agent.update()

    for _ in range(before):
        store(lambda _: 2 * rng.random(entries))
    return step


def main() -> None:
    prepare()
    early, late = milliseconds(stepping(6, 5000), stepping(6, 1_000_000))
    record("growth", "a step after a million stored ones ÷ one after 5,000", late / early)
    sizes = 6, 15, 30, 60
    costs = milliseconds(*(stepping(entries, 5000) for entries in sizes))
    for entries, cost in zip(sizes, costs, strict=True):
        record("growth", f"ms for a step with {entries} continuous entries", cost)


if __name__ == "__main__":
    main()
