"""Plays whole episodes with a policy that does not learn."""

import logging

import gymnasium

from enndqn.envs.contract import Checked, own_globals, seed_globals
from enndqn.policy import Policy
from enndqn.runtime.seeds import derive

log = logging.getLogger(__name__)

MAX_EPISODE_STEPS = 100_000  # a greedy policy can circle forever where nothing limits the time
LONG_EPISODE = 5000  # steps, after which someone is probably wondering


def play(
    policy: Policy, env: gymnasium.Env, episodes: int, seed: int, sampled: bool, max_steps: int
) -> list[float]:
    """Each episode's return. The seeds are not those of any training episode's stream."""
    checked, returns, cut_off, told = Checked(env), [], 0, False
    with own_globals():
        for episode in range(episodes):
            actor = policy.sample(derive(seed, "evaluation index", episode)) if sampled else policy
            seed_globals(own_seed := derive(seed, "evaluation", episode) % 2**31)
            (observation, info), total = checked.reset(own_seed), 0.0
            for step in range(max_steps):
                action = actor.act(observation, checked.mask(info))
                observation, reward, terminated, truncated, info = checked.step(action)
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
            returns.append(total)
    if cut_off:
        log.warning("%d of %d episodes were cut off at %d steps.", cut_off, episodes, max_steps)
    return returns
