"""Vector environments, in a user's own loop and under the Collector."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import enndqn
from enndqn import Agent, UserError
from tests.driving import SMALL, train
from tests.toy_envs import Cue, Recall


class Count(gymnasium.Env):
    """Counts from its start. Each step pays the number that it leaves. Odd lengths are cut off."""

    observation_space, action_space = Box(0, 99, (1,)), Discrete(2)

    def __init__(self, start, length):
        self.start, self.length = start, length

    def reset(self, *, seed=None, options=None):
        self.at = self.start
        return np.float32([self.at]), {}

    def step(self, action):
        self.at += 1
        over, cut = self.at == self.start + self.length, self.length % 2 == 1
        info = {"profit": self.at * 10}
        return np.float32([self.at]), self.at - 1.0, over and not cut, over and cut, info


def counters(mode):
    return SyncVectorEnv([lambda: Count(10, 2), lambda: Count(20, 3)], autoreset_mode=mode)


def agent_for(envs, **settings):
    spaces = envs.single_observation_space, envs.single_action_space
    return Agent(*spaces, num_envs=envs.num_envs, **SMALL | settings)


def drive(agent, envs, steps, seen=None, updates=1):
    seen = envs.reset(seed=0)[0] if seen is None else seen
    for _ in range(steps):
        actions = agent.act(seen)
        reached, rewards, terminated, truncated, info = envs.step(actions)
        final = {"final_observation": info["final_obs"]} if "final_obs" in info else {}
        agent.observe(seen, actions, rewards, reached, terminated, truncated, **final)
        for _ in range(updates):
            agent.update()
        seen, ended = reached, terminated | truncated
        if envs.metadata["autoreset_mode"] == AutoresetMode.DISABLED and ended.any():
            seen, _ = envs.reset(options={"reset_mask": ended})
    return seen


def transitions(agent):
    steps, values = agent.replay.transitions, agent.replay.observations.tables["values"][:, 0]
    rows = np.flatnonzero(steps.action[: agent.replay._used, 0] >= 0)
    reached = np.where(steps.discount[rows], values[steps.successor[rows]], -1)
    return list(zip(values[rows], steps.raw_reward[rows], reached, strict=True))


TRUE = {(10, 10, 11), (11, 11, -1), (20, 20, 21), (21, 21, 22), (22, 22, 23)}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_loop_stores_the_true_transitions_under_each_way_of_resetting(mode):
    agent = agent_for(envs := counters(mode), autoreset_mode=mode)
    drive(agent, envs, 12, updates=0)
    assert set(transitions(agent)) == TRUE
    assert agent.steps == len(transitions(agent)) == (17 if mode == AutoresetMode.NEXT_STEP else 24)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_and_so_does_the_collector(mode):
    collector = enndqn.Collector(counters(mode), info_keys=["profit"])
    agent = train(collector=collector, max_steps=3).lightning_module.agent
    assert set(transitions(agent)) == TRUE
    assert collector.tally.env_steps == len(transitions(agent))
    assert set(collector.tally.recent_returns) == {21, 63}
    assert {each["profit"] for each in collector.tally.recent_statistics} == {120, 230}


def test_a_reset_by_the_loop_itself_loses_no_step():
    agent = agent_for(envs := counters(AutoresetMode.NEXT_STEP))
    for _ in range(2):
        drive(agent, envs, 2, updates=0)
    assert agent.steps == 8 and set(transitions(agent)) < TRUE


def test_a_mode_that_was_not_named_is_noticed():
    with pytest.raises(UserError, match="autoreset_mode"):
        drive(agent_for(envs := counters(AutoresetMode.SAME_STEP)), envs, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda envs: agent_for(envs).act(np.zeros(1)), "observation must have a row for each"),
        (lambda envs: agent_for(envs, autoreset_mode="never"), "must be NextStep"),
        (lambda envs: Agent(Discrete(2), Discrete(2), autoreset_mode="SameStep"), "needs num_envs"),
        (lambda envs: enndqn.Collector(envs, num_envs=3), "takes no num_envs"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call(counters(AutoresetMode.NEXT_STEP))


def test_dict_observations_come_as_a_dict_of_batches():
    agent = agent_for(envs := SyncVectorEnv([lambda: Cue("dict")] * 4), learning_rate=5e-3)
    drive(agent, envs, 150, updates=2)
    assert enndqn.evaluate(agent.policy(), Cue("dict"))["mean_return"] == 1


def test_each_copy_has_a_memory_of_its_own():
    agent = agent_for(envs := SyncVectorEnv([Recall] * 4), memory=True, learning_rate=3e-3)
    drive(agent, envs, 400, updates=3)
    assert enndqn.evaluate(agent.policy(), Recall())["mean_return"] == 1


@pytest.mark.parametrize("pause", [14, 15, 16])
def test_a_saved_loop_goes_on_exactly_even_at_an_episodes_end(pause):
    ends = []
    for reloads in (False, True):
        agent = agent_for(envs := counters(AutoresetMode.NEXT_STEP), memory=True)
        seen = drive(agent, envs, pause)
        agent.save("agent.pt")
        drive(agent := Agent.load("agent.pt") if reloads else agent, envs, 10, seen)
        ends.append(agent.learner.weights.online)
    assert ends[0].equal(ends[1])
    assert Agent.load("agent.pt", num_envs=None).act([10]) in (0, 1)


def test_under_the_collector_a_resumed_run_starts_new_episodes():
    def collector():
        return enndqn.Collector(counters(AutoresetMode.NEXT_STEP))

    train(collector=collector(), max_steps=3).save_checkpoint("run.ckpt")
    agent = train(collector=collector(), ckpt_path="run.ckpt", max_steps=9).lightning_module.agent
    assert agent.learner.updates == 9 and set(transitions(agent)) == TRUE
