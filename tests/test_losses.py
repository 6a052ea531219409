import math

import pytest
import torch
from torch import tensor

from enndqn import losses
from enndqn.heads import Heads
from enndqn.losses import CrossEntropy, TemporalDifference
from enndqn.metrics import JointKL, MarginalKL, Regret
from enndqn.replay.batch import Batch, merge_repeats

# Two indices, two transitions, two actions. The second transition terminates.
Q = tensor([[[1.0, 2.0], [3.0, 4.0]], [[0.0, 1.0], [5.0, 0.0]]])
NEXT_Q = tensor([[[2.0, 6.0], [9.0, 9.0]], [[4.0, 0.0], [9.0, 9.0]]])
NEXT_ONLINE = tensor([[[1.0, 0.0], [0.0, 0.0]], [[0.0, 1.0], [0.0, 0.0]]])
ONE_OF_2 = Heads(((2, False),))
STEPS = tensor([[0.0], [0], [1], [1]]), None, None, tensor([[[1.0], [0]], [[-1], [-1]]])
BATCH = Batch(*STEPS, tensor([[1.0, 2.5]]), tensor([[0.5, 0.0]]), ONE_OF_2)


def td(batch=BATCH, q=Q, next_q=NEXT_Q, **options):
    loss = TemporalDifference()
    loss.settings = losses.LossSettings(**options)
    return loss.loss(lambda x, z: NEXT_ONLINE if x.any() else q, lambda x, z: next_q, batch, None)


def test_td_loss_pairs_each_index_with_its_own_target():
    # Targets 4, 2.5 and 3, 2.5 against values 2, 3 and 1, 5.
    assert td() == (2**2 + 0.5**2 + 2**2 + 2.5**2) / 4


def test_double_q_takes_the_targets_value_of_the_online_networks_action():
    # The first transition's targets become 1 + 2/2 and 1 + 0/2.
    assert td(double_q=True) == (0 + 0.5**2 + 0 + 2.5**2) / 4


def test_huber_is_linear_past_an_error_of_one():
    assert td(huber=True) == (1.5 + 0.125 + 1.5 + 2) / 4


@pytest.mark.parametrize("double_q", [False, True])
def test_the_target_ignores_illegal_actions(double_q):
    batch = BATCH._replace(masks=tensor([[1, 1], [1, 1], [1, 0], [1, 1]]) > 0)
    assert td(batch, double_q=double_q) == (0 + 0.5**2 + 2**2 + 2.5**2) / 4


def targets(next_q, action, ceiling=torch.inf, q=None, legal=None, heads=None, **settings):
    """Of one index and one sequence, with rewards of 1, 2 and 4, and γ = 1/2."""
    loss, steps = TemporalDifference(), len(next_q)
    loss.settings = losses.LossSettings(cut_gap=0.1, **settings)
    values, rewards = tensor([q or next_q[0], *next_q]), tensor([[1.0], [2.0], [4.0]])[:steps]
    masks = None if legal is None else torch.cat([legal, legal])
    heads = Heads(heads or ((len(next_q[0]), False),))
    actions = tensor(action).float().view(steps + 1, 1, -1).expand(-1, 1, len(heads.sizes))
    batch = Batch(values, None, masks, actions, rewards, rewards**0 / 2, heads, tensor(ceiling))
    return loss.targets(lambda x, z: x[None] + 100, lambda x, z: x[None], batch, None).item()


@pytest.mark.parametrize(
    ("next_q", "action", "expected"),
    [
        # Each gap is under 0.1 × (1 + 9), so it follows to the end, and takes the best value there.
        ([[9, 8.5], [9, 8.5], [9, 8.5]], [0, 1, 1, 1], 1 + 2 / 2 + 4 / 4 + 9 / 8),
        ([[9, 8.5], [9, 7.5], [9, 8.5]], [0, 1, 1, 1], 1 + 2 / 2 + 9 / 4),
        ([[9, 7.5], [9, 8.5], [9, 8.5]], [0, 1, 1, 1], 1 + 9 / 2),
        (
            [[9, 8.5], [0.05, 0.05], [9, 8.5]],
            [0, 1, -1, -1],
            1 + 2 / 2 + 0.05 / 4,
        ),  # the record ends
        ([[-9, -9.5], [-9, -10.5], [9, 8.5]], [0, 1, 1, 1], 1 + 2 / 2 - 9 / 4),  # among costs
    ],
)
def test_a_return_follows_the_stored_actions_while_their_gaps_are_small(next_q, action, expected):
    assert targets(next_q, action) == pytest.approx(expected)


def test_the_ceiling_caps_the_next_states_value():
    assert targets([[9.0, 0.0]], [0, 1], ceiling=0.0) == 1


@pytest.mark.parametrize(("legal", "gap"), [(None, 6), (tensor([[True, True, False]]), 2)])
def test_advantage_learning_takes_off_a_share_of_the_gap_to_the_best_legal_action(legal, gap):
    goal = targets([[8.0, 0, 0]], [0, 1], q=[1.0, 3, 7], legal=legal, advantage=0.25)
    assert goal == 1 + 8 / 2 - gap / 4


@pytest.mark.parametrize(("limit", "counted"), [(2, 2), (8, 6)])
def test_a_gap_counts_up_to_the_limit(limit, counted):
    goal = targets([[8.0, 0, 0]], [0, 1], q=[1.0, 3, 7], advantage=0.25, advantage_limit=limit)
    assert goal == 1 + 8 / 2 - counted / 4


@pytest.mark.parametrize(("entries", "limit"), [(1, 1), (2, 0.5)])
@pytest.mark.parametrize(("entry", "counted"), [(0.75, 3 / 32), (0.5, 3 / 8), (0, 1)])
def test_a_continuous_entrys_gaps_shrink_alike(entries, limit, entry, counted):
    """The gaps are 3/16, 3/4 and 3. The spread is 2, which is twice the limit of all entries."""
    q, heads = [0.0, 3, 0] * entries, ((3, True),) * entries
    goal = targets([q], [entry, 1], heads=heads, advantage=0.5, advantage_limit=limit)
    assert goal == pytest.approx(1 + 3 / 2 - counted / 2, abs=1e-5)


@pytest.mark.parametrize("barred", [-50.0, 50.0])
def test_an_illegal_levels_value_is_no_part_of_the_spread(barred):
    """The best value is 2 and the gap 3/8. The legal levels' mean is 1, so the spread is 1."""
    q, heads = [barred, 1, 0, 3, 0], ((2, False), (3, True))
    legal = tensor([[0, 1, 1, 1, 1]]) > 0
    settings = {"advantage": 0.5, "advantage_limit": 0.25}
    goal = targets([q], [[1, 0.5], [1, 1]], legal=legal, heads=heads, **settings)
    assert goal == pytest.approx(1 + 2 / 2 - 3 / 16 / 2)


def test_no_gradient_enters_the_target():
    q, next_q = Q.clone().requires_grad_(), NEXT_Q.clone().requires_grad_()
    td(q=q, next_q=next_q).backward()
    assert q.grad[0].tolist() == [[0, 2 * (2 - 4) / 4], [2 * (3 - 2.5) / 4, 0]]
    assert next_q.grad is None


def test_cross_entropy():
    batch = Batch.labelled(tensor([[0.0, math.log(3)], [0.0, 0.0]]), tensor([1, 0]))
    loss = CrossEntropy().loss(lambda x, z: x[None], None, batch, None)
    assert loss.item() == pytest.approx(-(math.log(3 / 4) + math.log(1 / 2)) / 2)


@pytest.mark.parametrize(("size", "arms", "rows"), [(128, 3, 32), (128, 20, 64), (7, 1000, 7)])
def test_merging_a_batchs_repeats_keeps_its_loss(size, arms, rows):
    torch.manual_seed(0)
    x, reward = torch.randn(arms, 2)[torch.randint(arms, (size,))], torch.rand(size).round()
    merged, z = merge_repeats(x, reward), tensor([1.0, -3.0])[:, None, None]
    before, after = (
        CrossEntropy().loss(torch.mul, None, batch, z)
        for batch in (Batch.labelled(x, reward), merged)
    )
    assert len(merged.x) == rows
    assert after.item() == pytest.approx(before.item())


def test_arms_that_are_all_but_certain_to_pay_do_not_tie():
    logits = tensor([[0.0, 30.0, 5.0, 45.0]])  # two arms, each with two logits
    loss = CrossEntropy()
    loss.arms = 2
    values = loss.values(lambda x, z: x[None], logits, None)
    assert values.tolist() == [[[30, 40]]]


def test_regret_sums_episodes():
    regret = Regret()
    regret.update(0.5)
    regret.update(tensor([1.0, 2.0]))
    assert regret.compute() == 3.5


def kls(logits, true_logits, labels):
    return [metric(logits, true_logits, labels).item() for metric in (MarginalKL(), JointKL())]


def test_kl_tells_an_unknown_coin_from_a_fair_one():
    """The truth is a coin that always lands heads. Both models give heads a chance of a half."""
    heads, labels = tensor([-50.0, 50.0]).expand(1, 10, 2), torch.ones(1, 10, dtype=torch.long)
    fair, unknown = torch.zeros(2, 1, 10, 2), torch.stack([heads, -heads])
    assert kls(fair, heads, labels) == pytest.approx([math.log(2), 10 * math.log(2)])
    assert kls(unknown, heads, labels) == pytest.approx([math.log(2), math.log(2)])
    assert kls(heads[None], heads, labels) == [0, 0]


def test_kl_estimates_the_divergence_between_two_coins():
    labels = (torch.rand(20_000, 10, generator=torch.Generator().manual_seed(0)) < 0.8).long()
    truth, model = (tensor([1 - p, p]).log().expand(20_000, 10, 2) for p in (0.8, 0.4))
    exact = 0.8 * math.log(0.8 / 0.4) + 0.2 * math.log(0.2 / 0.6)
    assert kls(model[None], truth, labels) == pytest.approx([exact, 10 * exact], rel=0.02)
