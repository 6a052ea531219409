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


def test_a_random_action_is_taken_only_where_the_episode_has_been_before():
    actor = Actor(
        Epinet(1, 4), Settings(revisit_epsilon=0.4), Heads(((4, False),)), copies=2, seed=0
    )
    q, still, moving = np.array([[[1.0, 0, 0, 0]]] * 2), [], []
    for step in range(2000):
        places = [Observation(np.float32([x]), np.zeros(0, "B"), None) for x in (0, step % 5)]
        for chosen, action in zip(
            (still, moving), actor.act(places, lambda *_: q, 100), strict=True
        ):
            chosen.append(action)
        if step % 5 == 4:
            actor.begin_episode(1)
        if step % 400 == 399:  # before the chance begins to fade
            actor.begin_episode(0)
    assert np.mean(np.array(still) != 0) == pytest.approx(0.4 * 3 / 4, abs=0.03)
    assert not any(moving)


@pytest.mark.parametrize(("step", "chance"), [(50_000, 0.8), (200_000, 0.2)])
def test_the_chance_of_leaving_a_loop_falls_late_in_a_run(step, chance):
    settings, seen = Settings(revisit_epsilon=0.8), Observation(np.zeros(1), np.zeros(0), None)
    actor, strayed = Actor(Epinet(1, 2), settings, Heads(((2, False),)), copies=1, seed=0), []
    for _ in range(2000):
        actor.begin_episode(0)
        _, second = (actor.act([seen], lambda *_: np.array([[[1.0, 0]]]), step) for _ in range(2))
        strayed += second
    assert np.mean(strayed) == pytest.approx(chance / 2, abs=0.03)
