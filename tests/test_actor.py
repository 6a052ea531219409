from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch

from enndqn.agent.actor import Actor
from enndqn.agent.settings import Settings
from enndqn.envs.spaces import Observation
from enndqn.heads import Heads
from enndqn.networks import Epinet
from tests.driving import PLAIN, QUICK, episodes, fit


def shares(q, epsilon=0.0, legal=None):
    actor = Actor(Epinet(1, 4), Settings(epsilon=epsilon), Heads(((4, False),)), copies=1, seed=0)
    observation = Observation(np.zeros(1), np.zeros(0), legal and np.array(legal, bool))
    counts = Counter(
        actor.act([observation], lambda *_: np.array([[q]], float), step=100)[0]
        for _ in range(3000)
    )
    return pytest.approx([counts[action] / 3000 for action in range(4)], abs=0.03)


def test_ties_break_at_random():
    assert shares([1, 0, 1, 0.5]) == [0.5, 0, 0.5, 0]


def test_epsilon_spreads_over_the_legal_actions():
    assert shares([9, 0, 1, 0], epsilon=0.3, legal=[0, 1, 1, 1]) == [0, 0.1, 0.8, 0.1]


def test_epsilon_falls_in_a_line_after_the_random_steps():
    settings = Settings(random_steps=10, epsilon=0.2, epsilon_decay_steps=100)
    chances = [settings.chance_of_random_action(step) for step in (9, 50, 100, 999)]
    assert chances == pytest.approx([1, 0.6, 0.2, 0.2])


def test_each_copy_keeps_its_index_for_exactly_its_own_episode(monkeypatch):
    seen, act = [], Actor.act

    def spy(self, observations, *arguments):
        seen.append((self.indices.clone(), [each.vector[0] == 0 for each in observations]))
        return act(self, observations, *arguments)

    monkeypatch.setattr(Actor, "act", spy)
    task = "--env.id Toy/Walk-v0 --env.num_envs 3 --env.max_episodes 30"
    fit("run", f"{task} --config bsuite/epinet {PLAIN} {QUICK}")
    for (before, _), (now, starting) in pairwise(seen):
        assert (before != now).flatten(1).any(1).tolist() == starting
        assert len(torch.unique(now, dim=0)) == 3
    assert len(episodes("run")) == 30


def strays(places, chance=1.0):
    """At which steps of an episode through these places the actor leaves the best of 10,000."""
    settings, q = Settings(revisit_epsilon=chance), -np.arange(10_000.0)[None, None]
    actor = Actor(Epinet(1, 2), settings, Heads(((10_000, False),)), copies=1, seed=0)
    seen = [Observation(np.float32([x]), np.zeros(0, "B"), None) for x in places]
    for _ in range(2):  # The first episode must leave no trace.
        actor.begin_episode(0)
        actions = [actor.act([each], lambda *_: q, 10**6)[0] for each in seen]
    return np.flatnonzero(actions).tolist()


def test_once_an_episode_has_looped_a_random_action_is_taken_wherever_it_has_been_before():
    loop = [0, 1] * 9  # 16 revisits in a row
    assert strays([*loop, 0, 2, 3, 2, 4]) == [18, 21]
    assert len(strays([0] * 500, 0.4)) / 483 == pytest.approx(0.4, abs=0.05)


def test_a_game_that_stands_still_between_its_frames_gets_no_random_action():
    assert strays(np.repeat(range(20), 16)) == []
