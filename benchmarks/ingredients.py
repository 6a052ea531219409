"""The default agent less one ingredient at a time. The same command goes on after a stop.

An ingredient that acts on every task is tried on the panel. One that acts on only some kinds of
task is tried on those.
"""

import argparse
import re
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import enndqn
from benchmarks.scores import Scores
from enndqn.envs.copies import Copy
from enndqn.envs.recipe import Recipe
from enndqn.learning import shrinkage

FIRST_SEED = 100


class Probe(NamedTuple):
    env: str
    steps: int
    seeds: int = 10
    episodes: int = 0  # of the final policy. With none, it is what 1,000 steps earned in training.
    kwargs: dict[str, Any] | None = None
    memory: bool = False
    wrappers: tuple[Any, ...] = ()
    longest: int = 1000  # steps in one of those episodes


IN_THOUSANDS = {
    "class_path": "gymnasium.wrappers.RescaleObservation",
    "init_args": {"min_obs": 1000.0, "max_obs": 2000.0},
}
IN_100_BINS = {"class_path": "gymnasium.wrappers.DiscretizeAction", "init_args": {"bins": 100}}
HELD_TWICE = (
    {"class_path": "gymnasium.wrappers.RepeatAction", "init_args": {"num_repeats": 2}},
    {"class_path": "gymnasium.wrappers.TimeLimit", "init_args": {"max_episode_steps": 500}},
)
PANEL = {
    "DeepSea 16": Probe("bsuite/deep_sea-v0", 2400, kwargs={"size": 16}),
    "CartPole": Probe("CartPole-v1", 2000, episodes=3),
    "Pendulum": Probe("Pendulum-v1", 3000, episodes=4),
    "noisy catch": Probe("catch_noise/4", 2000),
}
PROBES = PANEL | {
    "CliffWalking": Probe("CliffWalking-v1", 6000, episodes=1, longest=100),
    "DeepSea 36": Probe("bsuite/deep_sea-v0", 14_400, kwargs={"size": 36}),
    "DeepSea 100": Probe("bsuite/deep_sea-v0", 120_000, kwargs={"size": 100}),
    "MiniGrid": Probe("MiniGrid-Empty-8x8-v0", 15_000, 4),
    "catch × 1,000": Probe("catch_scale/16", 2000),
    "fuel": Probe("MountainCarContinuous-v0", 20_000, episodes=2),
    "dials": Probe("tests.toy_envs:Toy/Dials-v0", 3000, episodes=200, kwargs={"dials": 10}),
    "30 dials": Probe("tests.toy_envs:Toy/Dials-v0", 7000, episodes=200, kwargs={"dials": 30}),
    "walker": Probe("dm_control/walker-walk-v0", 10_000, 8, episodes=4, wrappers=HELD_TWICE),
    "Pendulum in thousands": Probe("Pendulum-v1", 3000, episodes=4, wrappers=(IN_THOUSANDS,)),
    "outlier": Probe("benchmarks.toys:Outlier-v0", 1500, episodes=20),
    "Hopper": Probe("Hopper-v5", 12_000, episodes=3),
    "LunarLander": Probe("LunarLander-v3", 25_000),
    "LunarLander's policy": Probe("LunarLander-v3", 25_000, episodes=10),
    "100 actions": Probe("Pendulum-v1", 5000, 40, episodes=10, wrappers=(IN_100_BINS,)),
    "noisy bandit": Probe("bandit_noise/12", 10_000, memory=True),
    "noisy catch's policy": Probe("catch_noise/8", 15_000, episodes=1000),
    "Breakout": Probe("MinAtar/Breakout-v1", 15_000, episodes=200),
    "noisier catch": Probe("catch_noise/12", 50_000),
    "cheetah": Probe("dm_control/cheetah-run-v0", 15_000, wrappers=HELD_TWICE),
    "swing-up": Probe("cartpole_swingup/0", 100_000, 5, episodes=3, memory=True),
    "recall": Probe("popgym-RepeatPreviousEasy-v0", 6000, episodes=5, memory=True),
    "noisy catch, with memory": Probe("catch_noise/4", 8000, memory=True),
    "distractors": Probe("umbrella_distract/22", 40_000, 3, episodes=200, memory=True),
}
LONGER = "Hopper", "dials", "LunarLander", "cheetah"
# The paper's setting in its place, or in capitals a constant of `shrinkage`; and its tasks.
WITHOUT: dict[str, tuple[dict[str, Any], list[str]]] = {
    "nothing": ({}, list(PROBES)),
    "the sphere": ({"sphere": False}, [*PANEL]),
    "two acting indices": ({"acting_indices": 1}, [*PANEL, "DeepSea 36"]),
    "three steps": ({"n_steps": 1}, [*PANEL]),
    "the cut": ({"cut_gap": 0}, [*PANEL, "DeepSea 36"]),
    "advantage learning": ({"advantage": 0}, [*PANEL, *LONGER, "30 dials", "noisy bandit"]),
    "revisits": ({"revisit_epsilon": 0}, ["CliffWalking", "MiniGrid"]),
    "action noise": ({"action_noise": 0}, ["Pendulum", "Hopper", "dials"]),
    "the rewards' unit": ({"normalise_rewards": False}, [*PANEL, "catch × 1,000"]),
    "standardised inputs": (
        {"normalise_observations": False},
        ["CartPole", "Pendulum", "Hopper", "Pendulum in thousands"],
    ),
    "bearing outliers": ({"bear_outliers": False}, ["outlier"]),
    "the cap": ({"cap_values": False}, ["CliffWalking"]),
    "outweighing costs": ({"outweigh_costs": False}, ["fuel", "swing-up"]),
    "layer normalisation": ({"layer_norm": False}, [*PANEL, *LONGER, "walker"]),
    "dueling": ({"dueling": False}, [*PANEL, *LONGER, "walker", "100 actions"]),
    "the convolution": ({"filters": 0}, ["Breakout"]),
    "settling": ({"settle_after": 0}, ["noisier catch"]),
    "recency": ({"recency": 1}, [*PANEL, "DeepSea 36"]),
    "averaged weights": (
        {"target_period": 4, "target_rate": 1, "average_over": 0},
        [*PANEL, *LONGER, "walker", "LunarLander's policy", "noisy catch's policy", "Breakout"],
    ),
    "Adam's ε": (
        {"adam_epsilon": 1e-8},
        [*PANEL, *LONGER[1:], "DeepSea 36", "DeepSea 100", "walker"],
    ),
    "lazy tables": ({"lazy_tables": False}, ["DeepSea 36"]),
    "decay of the summary": ({"SUMMARY_DECAY": 0}, ["noisy catch, with memory"]),
    "decay of the gaps": ({"GAP_DECAY": 0}, ["recall", "noisy catch, with memory", "noisy bandit"]),
    "competing inputs": ({"COMPETITION": 0}, ["distractors"]),
}


def score(probe: Probe, changes: dict[str, Any], seed: int) -> float:
    recipe = Recipe(probe.env, probe.kwargs or {}, list(probe.wrappers), task_seed=seed)
    settings = {name: value for name, value in changes.items() if not name.isupper()}
    with ExitStack() as stack:
        for name in changes.keys() - settings.keys():
            stack.enter_context(mock.patch.object(shrinkage, name, changes[name]))
        env, total = stack.enter_context(recipe.make()), 0.0
        spaces = env.observation_space, env.action_space
        agent = enndqn.Agent(*spaces, seed=seed, memory=probe.memory, **settings)
        seen = (copy := Copy(env, seed, agent.settings.reading)).begin()
        for _ in range(probe.steps):
            step = copy.advance(action := agent.choose([seen])[0])
            agent.remember(0, seen, action, step.reward, step.reached)
            if step.finished:
                agent.end_episode(0)
            agent.count_steps(1)
            agent.update()
            seen, total = step.current, total + step.reward
    if not probe.episodes:
        return 1000 * total / probe.steps
    policy, limit = agent.policy(), probe.longest
    played = enndqn.evaluate(policy, recipe.make, probe.episodes, max_episode_steps=limit)
    return played["mean_return"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", help="a regular expression for `ingredient: task: seed`"
    )
    only, scores = parser.parse_args().only, Scores("ingredients", ["without", "task", "seed"])
    for without, (changes, names) in WITHOUT.items():
        for name in names:
            for seed in range(FIRST_SEED, FIRST_SEED + PROBES[name].seeds):
                if (without, name, seed) not in scores and re.search(
                    only, f"{without}: {name}: {seed}"
                ):
                    scores.add((without, name, seed), score(PROBES[name], changes, seed))
    scores.show()


if __name__ == "__main__":
    main()
