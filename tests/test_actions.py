"""Spaces of actions as heads, and back."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate
from torch.utils._pytree import tree_map

from enndqn import Agent, UserError
from enndqn.decisions import Decisions, Widening
from enndqn.envs.actions import Actions
from enndqn.heads import Heads
from tests.toy_envs import Cockpit

SPACES = [
    Box(-2, 0.3, ()),
    Box(np.float32([[0, -7], [1, 5]]), np.float32([[0.1, 1e6], [1, 6]])),
    Box(-0.1, 0.7, (3,), np.float64),
    Box(-1, 1, (2,), np.float16),
    Box(-3, 3, (2,), np.int16),
    Box(0, 1000, (2,), np.int32),
    MultiDiscrete([[9, 9], [9, 7]], start=[[1, 2], [-3, 0]]),
    MultiBinary(40),
    spaces.Tuple([Discrete(2, start=5), Discrete(3)]),
    Cockpit.action_space,
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_an_action_comes_back_as_it_went_in(space):
    actions = Actions.from_data(Actions.of(space, 256).to_data())
    space.seed(0)
    for action in (space.sample() for _ in range(20)):
        back = actions.decode(actions.encode(action))
        assert space.contains(back)
        ours, theirs = (spaces.flatten(space, each) for each in (back, action))
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_way_out_gives_actions_as_the_environment_takes_them(space):
    agent = Agent(Discrete(4), space, random_steps=5, learning_starts=5, compile=False)
    for step in range(12):
        action = agent.act(step % 4)
        assert space.contains(action)
        agent.observe(step % 4, action, step, 0, True, False)
    policy = agent.policy()
    batch = policy.predict(np.arange(4)).action
    for state, row in enumerate(iterate(batch_space(space, 4), batch)):
        action = policy.act(state)
        assert space.contains(action)
        np.testing.assert_allclose(*(spaces.flatten(space, x) for x in (row, action)), rtol=1e-3)
    tensors = tree_map(torch.Tensor.numpy, policy(torch.arange(4)))
    assert data_equivalence(tensors, batch, exact=True)


def test_the_levels_reach_both_bounds_exactly():
    space = Box(np.float32([0.1, -3.3]), np.float32([0.7, 1e-3]))
    actions = Actions.of(space)
    assert actions.decode(np.float32([0, 0])).tolist() == space.low.tolist()
    assert actions.decode(np.float32([2, 2])).tolist() == space.high.tolist()


@pytest.mark.parametrize(
    ("space", "outputs"),
    [(MultiDiscrete([4] * 4), 256), (MultiDiscrete([4] * 5), 20), (Box(0, 1, (6, 10)), 180)],
)
def test_outputs_grow_with_the_sum_of_the_sizes_once_combinations_are_many(space, outputs):
    assert Agent(Discrete(2), space).policy().q_values(0, 3).shape == (3, outputs)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Box(0, np.inf, (2,)), "is unbounded"),
        (Box(-3e38, 3e38, (2,)), "is unbounded"),
        (spaces.Dict(a=Discrete(2), b=Box(-np.inf, 0, (1,))), "is unbounded"),
        (Box(0, 1, (513,)), "513 entries, and must have from 1 to 512"),
        (spaces.Text(3), "has Text"),
    ],
)
def test_a_space_that_cannot_be_learned_is_refused(space, message):
    with pytest.raises(UserError, match=message):
        Agent(Discrete(2), space)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0, 1.1], "Clip it"),
        ([0, np.nan], "outside"),
        ([0], "form"),
        ("ab", "form"),
        (None, "form"),
    ],
)
def test_an_action_outside_its_space_is_refused(action, message):
    with pytest.raises(UserError, match=message):
        Actions.of(Box(-1, 1, (2,))).encode(action)


def test_a_mask_is_flat_or_in_the_spaces_own_form():
    actions, ones = Actions.of(Cockpit.action_space), np.int8([1, 1])
    nested = {"gear": np.int8([0, 1, 1]), "hands": (None, (ones, np.int8([0, 1])))}
    for mask in (nested, [0, 1, 1, 1, 1, 0, 1]):
        (legal,) = actions.legal(actions.check_masks(mask)[None]).tolist()
        assert legal == [False, True, True, *[True] * 6, True, True, False, True]
    assert not actions.legal(np.array([[0, 1, 1, 0, 0, 1, 1]])).any()  # One entry has no value.
    with pytest.raises(UserError, match="no discrete entry"):
        Actions.of(Box(0, 1, (2,))).legal(np.ones((1, 2)))


def test_two_masks_that_leave_an_entry_no_value_leave_no_action():
    seen = spaces.Dict(x=Discrete(2), action_mask=MultiBinary(7))
    agent = Agent(seen, Cockpit.action_space)
    within, beside = np.int8([[1, 1, 0, 1, 1, 1, 1]]), np.int8([[0, 0, 1, 1, 1, 1, 1]])
    policy, observation = agent.policy(), {"x": 0, "action_mask": within[0]}
    assert policy.act(observation, [0, 1, 1, 1, 1, 1, 1])["gear"] == 2
    with pytest.raises(UserError, match="allows no action"):
        policy.act(observation, beside[0])
    with pytest.raises(UserError, match="allows no action"):
        policy.predict([observation], beside)


@pytest.mark.parametrize("barred", [-50.0, 50.0])
def test_a_policys_values_do_not_depend_on_an_illegal_levels(barred):
    """The best value is 4, and the legal levels' mean 3. So half of an end's gap of 0.5 counts."""
    actions = Actions.of(spaces.Tuple([Discrete(2), Box(0, 1, ())]))
    q, legal = torch.tensor([[[barred, 5, 2, 3, 2]]]), actions.legal(torch.tensor([[0, 1]]))
    values = Decisions(actions).table(q, legal, Widening(share=0.5, limit=0.25))
    assert values[0, 0, 1:].tolist() == [4, 3.625, 4, 3.625]


def test_the_best_action_is_at_each_heads_peak():
    heads, levels = Heads(((5, True), (3, False))), torch.arange(5.0)
    q = torch.cat([-((levels - 2.7) ** 2), torch.tensor([4.0, 6, 2])])
    legal = torch.tensor([True] * 6 + [False, True])
    action, value = heads.greedy(q, legal)
    assert (action.tolist(), value.item()) == (pytest.approx([2.7, 0]), pytest.approx(2, abs=1e-5))
    assert heads.value(q, torch.tensor([0.7, 2])).item() == pytest.approx((-4 + 2) / 2)
    assert heads.level_values(q, legal)[-3:].tolist() == pytest.approx([2, 3, 1], abs=1e-5)
    candidates, values = heads.candidates(q[None].numpy(), legal.numpy())
    np.testing.assert_allclose(candidates, [[2.7, 0]] * 2, atol=0.01)
    np.testing.assert_allclose(values, [[2, 2]], atol=1e-3)
