"""Plays whole episodes with a policy that does not learn."""

import logging
from collections.abc import Callable
from copy import copy
from typing import Any, Literal

import gymnasium
import numpy as np

from enndqn.envs.contract import Checked, mean_statistics, own_globals, seed_globals, statistics_of
from enndqn.errors import UserError, require_between
from enndqn.policy import Policy
from enndqn.runtime.seeds import derive

log = logging.getLogger(__name__)

MAX_EPISODE_STEPS = 100_000  # a greedy policy can circle forever where nothing limits the time
LONG_EPISODE = 5000  # steps, after which someone is probably wondering


def evaluate(
    policy: Policy,
    env: gymnasium.Env | str | Callable[[], gymnasium.Env] | None = None,
    episodes: int = 20,
    *,
    mode: Literal["greedy", "sampled"] = "greedy",
    seed: int = 0,
    max_episode_steps: int = MAX_EPISODE_STEPS,
) -> dict[str, Any]:
    """The mean and the spread of a policy's returns, and the means of the episodes' statistics.

    Args:
        env: An environment, an id or a function that makes one. By default, the policy's own.
        mode: Act on the mean over indices, or on a new index in each episode.
    """
    from enndqn.envs.recipe import Recipe  # bsuite takes a while to import

    require_between("episodes", episodes, 1)
    require_between("seed", seed, 0)
    require_between("max_episode_steps", max_episode_steps, 1)
    if not isinstance(policy, Policy):
        raise UserError("evaluate takes a policy: agent.policy(), or enndqn.load(path).")
    if mode not in ("greedy", "sampled"):
        raise UserError(f"mode must be greedy or sampled, not {mode}.")
    with policy.make_env() if env is None else Recipe.of(env, None, None, None).make() as made:
        # One that names no environment may have its bounds from logs.
        spaces = made.observation_space, made.action_space
        policy.spaces.require_same(*spaces, "The policy", within=not policy.environment)
        played = _play(policy, made, episodes, seed, mode == "sampled", max_episode_steps)
        name = made.spec.id if made.spec else type(made.unwrapped).__name__
    returns, statistics = zip(*played, strict=True)
    return {
        "env": env if isinstance(env, str) else name if env else (policy.environment or {})["id"],
        "policy": mode,
        "episodes": episodes,
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
    } | mean_statistics(statistics)


def _play(
    policy: Policy, env: gymnasium.Env, episodes: int, seed: int, sampled: bool, max_steps: int
) -> list[tuple[float, dict[str, float]]]:
    """Each episode's return and statistics. The seeds are not those of any training episode."""
    checked, played, cut_off, told = Checked(env), [], 0, False
    with own_globals():
        for episode in range(episodes):
            actor = (
                policy.sample(derive(seed, "evaluation index", episode))
                if sampled
                else copy(policy)
            )
            seed_globals(own_seed := derive(seed, "evaluation", episode) % 2**31)
            (observation, info), total = checked.reset(own_seed), 0.0
            actor.reset()
            for step in range(max_steps):
                action = actor.act(observation, checked.mask(info))
                observation, reward, terminated, truncated, info = checked.step(action)
                actor.observe(action, reward)
                total += reward
                if terminated or truncated:
                    break
                if step == LONG_EPISODE and not told:
                    told = True
                    log.warning(
                        "Episode %d of the evaluation has not ended in %d steps. The policy may be "
                        "going in circles: max_episode_steps cuts it off at %d.",
                        *(episode + 1, step, max_steps),
                    )
            else:
                cut_off += 1
            played.append((total, statistics_of(info)))
    if cut_off:
        log.warning("%d of %d episodes were cut off at %d steps.", cut_off, episodes, max_steps)
    return played
