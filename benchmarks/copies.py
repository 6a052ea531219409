"""A loop over four copies of an environment beside one over a single copy, step for step."""

from itertools import product

import gymnasium

import enndqn
from benchmarks.scores import Scores
from enndqn.envs.recipe import Recipe

SEEDS = range(5)
TASKS = {"CartPole-v1": (6000, False), "popgym-RepeatPreviousEasy-v0": (6000, True)}  # with memory


def trained(task: str, copies: int, seed: int) -> enndqn.Policy:
    (steps, memory), envs = (
        TASKS[task],
        gymnasium.vector.SyncVectorEnv([Recipe(task).make] * copies),
    )
    spaces = envs.single_observation_space, envs.single_action_space
    agent = enndqn.Agent(*spaces, num_envs=copies, memory=memory, seed=seed)
    seen, _ = envs.reset(seed=100 * seed)
    while (before := agent.steps) < steps:
        reached, rewards, terminated, truncated, _ = envs.step(actions := agent.act(seen))
        agent.observe(seen, actions, rewards, reached, terminated, truncated)
        for _ in range(agent.steps - before):
            agent.update()
        seen = reached
    return agent.policy()


if __name__ == "__main__":
    scores = Scores("copies", ["task", "copies", "seed"])
    for task, copies, seed in product(TASKS, (1, 4), SEEDS):
        if (task, copies, seed) not in scores:
            played = enndqn.evaluate(trained(task, copies, seed), task, 10)
            scores.add((task, copies, seed), played["mean_return"])
    scores.show()
