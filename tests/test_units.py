"""Changes to a task that leave its best policy as it is should leave its learning so too."""

import math
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import enndqn
from enndqn.learning.observation_scale import ObservationScale
from enndqn.learning.reward_scale import RewardScale, Units
from enndqn.networks.sparse import Sparse, densify
from tests.driving import fit

ALL = torch.ones(5, dtype=torch.bool)


def fitted(*samples, bear_outliers=False):
    scale = ObservationScale(samples[0].shape[1], bear_outliers)
    for x in samples:
        scale.fit(x, ALL[: x.shape[1]])
    return scale


def test_numbers_are_standardised_and_constants_are_0_but_flags_and_pixels_pass():
    scale = fitted(torch.tensor([[80.0, 0, 775], [120, 1, 775]]))
    x = torch.tensor([[100.0, 1, 775, 0.3], [20, 0, 900, 0.9]])
    expected = torch.tensor([[0, 1, 0, 0.3], [-3 * math.log(1 + 4 / 2), 0, 0, 0.9]])
    torch.testing.assert_close(scale(x), expected)
    torch.testing.assert_close(scale.of_inputs(x[:, :3]), expected[:, :3])


def test_the_replay_and_an_export_scale_alike_around_a_flag_and_at_an_overflow():
    scale = fitted(torch.tensor([[1e-9, 0, -5], [3e-9, 1, 9]]))
    x = torch.tensor([[2.5e-9, 1, -40], [-1e38, 0, 2]])
    with np.errstate(over="ignore"):
        scaled = scale.of_inputs(x)
    assert scaled[1].tolist() == pytest.approx([-3 * math.log(1e30), 0, 0])
    torch.testing.assert_close(scaled, scale(x))


def test_an_input_that_is_mostly_0_keeps_its_0():
    scale = fitted(torch.tensor([[0.0]] * 8 + [[50.0]] * 2))
    assert scale(torch.tensor([[0.0], [50]])).ravel().tolist() == pytest.approx(
        [0, 3 * math.log(1.5)]
    )


@given(st.lists(st.tuples(st.floats(-20, 20), st.floats(-100, 100)), min_size=5, max_size=5))
def test_no_inputs_scale_or_offset_reaches_the_network(changes):
    powers, offsets = torch.tensor(changes).T
    x = torch.randn(3, 200, 5, generator=torch.Generator().manual_seed(0))
    changed = (x + offsets) * 10**powers
    ours, theirs = (fitted(*each[:2])(each[2]) for each in (changed, x))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_sparse_inputs_stay_sparse_and_are_scaled_as_dense_ones_are():
    columns = torch.tensor([[0, 1], [0, 2], [0, 3], [0, 3], [4, 1]])
    x = Sparse(columns, torch.tensor([[70.0, 1], [90, 1], [80, 300], [60, 100], [1, 1]]))
    scale = ObservationScale(5)
    scale.fit(x, ALL)
    assert (scale.gain > 0).tolist() == [True, False, False, True, False]
    assert scale.of_inputs(x).columns.shape == (5, 3)
    torch.testing.assert_close(densify(scale.of_inputs(x), 5), scale(densify(x, 5)))


def test_a_huge_input_is_squeezed_and_plays_no_part_in_the_fit():
    scale = ObservationScale(1, bear_outliers=True)
    scale.fit(torch.tensor([[1.0], [-2.0], [0.5], [1e6]]), ~ALL[:1])
    x = torch.tensor([[5.0], [-12.0], [1e6]])  # The limit is 3 × 2.
    sparse = scale.of_inputs(Sparse(torch.zeros(3, 1, dtype=int), x)).values
    for scaled in (scale(x), scale.of_inputs(x), sparse):
        assert scaled.flatten().tolist() == pytest.approx([5, -9, 12], abs=1e-3)


def scale_after(rewards, ends=(True, False), **options):
    scale = RewardScale(**options)
    for step, reward in enumerate(rewards):
        scale.observe(reward, ends[step % len(ends)])
    return scale


@pytest.mark.parametrize(
    ("rewards", "unit", "limit"),
    [
        ([1, 0, 1e4, 1], 1, 2),
        ([1, 0, 1e4, 1e4, 1], 1e4, None),  # Among a few, what has come twice is no outlier.
        ([1, 0] * 300 + [-1e3] * 3, 1, 2),
        ([1, 0] * 9000 + [-1e3] * 6, 1e3, None),
        ([0, -0.001, 0.1], 0.1, None),  # a first goal
        ([1, 1, 1.5], 1, None),
    ],
)
def test_a_few_huge_rewards_are_clipped_and_leave_the_unit_alone(rewards, unit, limit):
    scale = scale_after(rewards, bear_outliers=True)
    assert (scale.units.unit, scale.limit) == (unit, limit)


@pytest.mark.parametrize(
    ("usual", "last", "terminated", "unit"),
    [(-0.1, 100, True, 100), (-0.1, 100, False, 0.1), (-0.1, -100, True, 0.1), (1, 100, True, 1)],
)
def test_among_costs_a_reward_that_ends_an_episode_early_is_the_goal(usual, last, terminated, unit):
    scale = scale_after([usual] * 200, bear_outliers=True)
    scale.observe(last, terminated)
    assert scale.units.unit == unit


def test_a_goal_that_one_rank_finds_sets_the_unit_of_another():
    finder, other = (scale_after([-0.1] * 200, bear_outliers=True) for _ in range(2))
    finder.observe(100, True)
    other.observe(-0.1)
    sent = []
    finder.pool(SimpleNamespace(maximum=lambda own: sent.append(own) or own))
    other.pool(SimpleNamespace(maximum=sent[0].maximum))
    assert other.units.unit == 100


def test_a_goal_outlasts_a_resume():
    scale, resumed = scale_after([-0.1] * 200, bear_outliers=True), RewardScale(bear_outliers=True)
    scale.observe(100, True)
    resumed.load_state_dict(scale.state_dict())
    assert resumed.units.unit == 100


@pytest.mark.parametrize(
    ("rewards", "ends", "units"),
    [
        ([100, 103], [False], (3, 100, 50)),
        ([100, 103], [True], (3, 100, 1)),  # as in a bandit
        ([100, 103], [True, False], (103, 0, 1)),  # To go on is worth the offset.
        ([-100, -103], [False], (6, -97, 50)),
        ([-1, -1], [False], (1, 0, 50)),  # The cost is all that draws it to a goal.
        ([-1, 2], [False], (2, 0, 50)),
    ],
)
def test_an_offset_is_taken_out_where_it_ranks_no_action(rewards, ends, units):
    assert scale_after(rewards, ends, horizon=50).units == Units(*units)


@pytest.mark.parametrize(
    ("rewards", "lengths", "units"),
    [
        ([100, 103], [2, 2], (3, 100, 1.25)),  # 1 + γ steps are left, and then 1.
        ([100, 103], [2, 3], (103, 0, 1)),
        ([1, 3], [2, 2], (3, 0, 1.25)),  # Values stay exact where the offset does no harm.
    ],
)
def test_a_time_limit_that_is_reported_as_termination_is_no_early_end(rewards, lengths, units):
    scale = RewardScale(horizon=2)
    for length in lengths:
        for step in range(1, length + 1):
            scale.observe(rewards[step % 2], step == length, step)
    assert scale.units == pytest.approx(units)


class Heater(gymnasium.Env):
    """Cool, wait or heat for 20 steps, or for one. Each costs the distance from 0."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, length, continuous=False, view=None, pay=None, terminates=False):
        self.action_space = Box(0, 2, ()) if continuous else Discrete(3)
        self.length, self.steps, self.terminates = length, 0, terminates or length == 1
        self.view, self.pay = view or (lambda x, _: [x, 0]), pay or (lambda reward, _: reward)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-2, 2), 0
        return np.float32(self.view(self.place, self.steps)), {}

    def step(self, action):
        self.place = np.clip(self.place + 0.5 * (action - 1), -3, 3)
        self.time, self.steps = self.time + 1, self.steps + 1
        seen, over = np.float32(self.view(self.place, self.steps)), self.time == self.length
        return seen, self.pay(-abs(self.place), self.steps), over and self.terminates, over, {}


def trained(env, steps):
    agent, seen = enndqn.Agent(env.observation_space, env.action_space), env.reset(seed=0)[0]
    for _ in range(steps):
        action = agent.act(seen)
        reached, reward, terminated, truncated, _ = env.step(action)
        agent.observe(seen, action, reward, reached, terminated, truncated)
        agent.update()
        seen = env.reset()[0] if terminated or truncated else reached
    return agent


FAR = (50, 60, 400, 900)  # steps
CHANGES = {
    "units": {"view": lambda x, _: [1e-4 * (x + 300), 1e5]},
    "late": {"view": lambda x, step: [(100 + 100 * x) * (step > 200), 0]},
    "clock": {"view": lambda x, step: [x, 1e4 + step]},
    "drift": {"view": lambda x, step: [x * 2 ** (step / 300), 0]},
    "faulty inputs": {"view": lambda x, step: [1e9 if step in FAR else x, 0]},
    "bonus": {"pay": lambda reward, _: 1e-3 * (reward + 100)},
    "bonus and a last step": {"pay": lambda reward, _: reward + 100, "terminates": True},
    "toll": {"pay": lambda reward, _: 1e3 * (reward - 100)},
    "faulty rewards": {"pay": lambda reward, step: -1e4 if step in FAR else reward},
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    "task",
    [(20, False), *(pytest.param(x, marks=pytest.mark.slow) for x in [(1, False), (20, True)])],
    ids=["discrete", "one step", "continuous"],
)
def test_it_learns_whatever_the_units(task, change):
    env = Heater(*task, **CHANGES[change])
    policy, places = trained(env, 2000).policy(), np.array([-2, -1.5, -0.8, 0.8, 1.5, 2])
    actions = policy.predict([env.view(each, env.steps) for each in places]).action
    assert ((actions - 1) * -np.sign(places) > 0.5).all()


def test_values_count_the_offset_that_training_left_out():
    agent = enndqn.Agent(Discrete(1), Discrete(2), discount=0.5)
    for step in range(1000):
        agent.observe(0, step % 2, 100 + step % 2, 0, False, False)
        agent.update()
    assert agent.policy().q_values(0).mean(0) == pytest.approx([201, 202], abs=0.2)


def test_random_actions_fade_in_an_endless_task():
    agent, wrong = enndqn.Agent(Discrete(2), Discrete(2)), []
    for step in range(2500):
        action = agent.act(step % 2)
        wrong.append(action != step % 2)
        agent.observe(step % 2, action, 1.0 - wrong[-1], (step + 1) % 2, False, False)
        agent.update()
    assert np.mean(wrong[-1000:]) < 0.08  # Unfaded, it would be 0.15.


class Relabelled(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, *rest = self.env.step((action + 1) % 3)
        return seen, reward / 1000, *rest


def test_fine_tuning_follows_a_task_whose_best_action_and_pay_have_changed():
    fit("source", "--env.id Toy/Cue-v0 --env.max_steps 500")
    changed = f"--env.wrappers [{__name__}.Relabelled] --env.max_steps 1500"
    policy = fit("new", f"--init_from source/checkpoints/last.ckpt {changed}").agent.policy()
    assert policy.predict(np.eye(3)[:, None]).action.tolist() == [2, 0, 1]
