"""The contextual bandit: what it learns, and that its chances and its files can be trusted."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

import enndqn
from enndqn import Bandit, UserError
from tests.driving import ROOT, python

SMALL = {"hidden": [16, 16], "epinet_hidden": [8], "replay_size": 1024, "learning_rate": 3e-3}
GRID = np.random.default_rng(9).uniform(-1, 1, (50, 2))


def small(arms=None, **settings):
    return Bandit(arms, **SMALL | settings)


def play(bandit, rounds, seed=0, unit=1.0, pay=lambda right: right, batch=5):
    """Arm 1 is right where the two columns have the same sign, which no linear model can learn."""
    rng, chosen, hits = np.random.default_rng(seed), [], []
    for _ in range(rounds // batch):
        x = rng.uniform(-1, 1, (batch, 2))
        chosen.append(arms := bandit.choose(x * unit))
        hits.append(arms == (x[:, 0] * x[:, 1] > 0))
        bandit.learn(x * unit, arms, pay(hits[-1]))
    return np.concatenate(chosen), np.concatenate(hits)


@pytest.mark.parametrize(
    ("unit", "pay"),
    [(1, lambda right: right), (np.array([1e-6, 1e9]), lambda right: 1e4 * right - 5e5)],
)
def test_the_defaults_learn_a_rule_that_is_not_linear_in_any_units(unit, pay):
    assert play(Bandit(3), 400, unit=unit, pay=pay)[1][-100:].mean() > 0.85


def test_one_huge_reward_and_one_huge_context_are_borne():
    play(bandit := Bandit(3), 100)
    bandit.learn([1e12, 0], 2, 1e6)
    assert play(bandit, 400, seed=1)[1][-100:].mean() > 0.8


def test_it_learns_from_old_logs_in_one_call():
    rng = np.random.default_rng(0)
    x, arms = rng.uniform(-1, 1, (400, 2)), rng.integers(2, size=400)
    (bandit := Bandit(2)).learn(x, arms, arms == (x[:, 0] > 0))
    assert (bandit.choose(GRID) == (GRID[:, 0] > 0)).mean() > 0.9


def test_it_needs_no_context():
    bandit, rng, chosen = Bandit(["a", "b", "c"]), np.random.default_rng(0), []
    for _ in range(300):
        chosen.append(arm := bandit.choose())
        bandit.learn(None, arm, rng.random() < {"a": 0.2, "b": 0.7, "c": 0.3}[arm])
    assert chosen[-100:].count("b") > 80


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_choices_come_as_often_as_the_probabilities_say(epsilon):
    (bandit := small(4, epsilon=epsilon, acting_indices=1)).learn(GRID[:3], [0, 1, 2], [1, 1, 0])
    mask = [True, True, False, True]
    chances = bandit.probabilities(GRID[9], mask)
    assert chances.sum() == pytest.approx(1) and chances[2] == 0 and chances.max() < 0.9
    assert chances[mask].min() >= epsilon / 3
    counts = np.bincount(bandit.choose(np.tile(GRID[9], (10_000, 1)), mask), minlength=4)
    assert counts / 10_000 == pytest.approx(chances, abs=0.02) and counts[2] == 0
    assert bandit.probabilities(GRID, mask)[9] == pytest.approx(chances)


def test_before_any_reward_the_arms_on_offer_are_alike():
    bandit = Bandit(["x", "y", "z"])
    assert bandit.probabilities([1], {"z": True, "x": True, "y": False}).tolist() == [0.5, 0, 0.5]
    assert bandit.choose([[1]] * 3, np.eye(3)).tolist() == ["x", "y", "z"]
    assert set(bandit.choose([[1]] * 50)) == {"x", "y", "z"}


def test_a_new_candidate_is_explored_from_its_first_day_and_kept_if_it_is_good():
    bandit, rng = Bandit(), np.random.default_rng(0)
    rates = {"old": 0.5, "dull": 0.1, "new": 0.9}

    def chosen(items, rounds):
        offer = [{"item": item} for item in items]
        for _ in range(rounds):
            arm = bandit.choose(candidates=offer)
            bandit.learn(None, arm, rng.random() < rates[items[arm]], candidates=offer)
            yield items[arm]

    assert list(chosen(["dull", "old"], 200))[-50:].count("old") > 40
    later = list(chosen(["old", "new", "dull"], 150))
    assert "new" in later[:10] and later[-50:].count("new") > 40


def test_candidates_are_matched_to_the_context_by_features_never_seen_before():
    bandit, rng, hits = Bandit(), np.random.default_rng(0), []
    for _ in range(300):
        taste, items = rng.choice([-1, 1]), rng.normal(size=(rng.integers(2, 6), 1))
        arm = bandit.choose([taste], candidates=items)
        bandit.learn([taste], items[arm], taste * items[arm, 0])
        hits.append(arm == (taste * items).argmax())
    assert np.mean(hits[-100:]) > 0.8


def people(count):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "New York"], count),
            "income": np.where(rng.random(count) < 0.3, np.nan, rng.lognormal(10, 1, count)),
            "band": pd.Categorical(rng.choice([7, 30], count)),
        }
    )


@pytest.mark.parametrize(
    "rule", [lambda t: t.town == "Oslo", lambda t: t.income.isna(), lambda t: t.band == 7]
)
def test_text_categories_and_missing_values_all_carry_their_meaning(rule):
    table, bandit = people(200), small(["no", "yes"])
    right, arms = np.where(rule(table), "yes", "no"), np.resize(["no", "yes"], 200)
    bandit.learn(table, arms, arms == right)
    assert (bandit.choose(table) == right).mean() > 0.95


def test_a_row_means_the_same_however_it_is_given():
    table, bandit = people(8), small(5, acting_indices=1)
    bandit.learn(table, np.arange(8) % 5, np.arange(8) % 2)
    row = {"town": "Oslo", "income": 1000.0, "band": 7}
    usual = bandit.probabilities(row).tolist()
    typed = {"band": 7.0, "town": " OSLO ", "income": "1e3"}
    for same in (typed, pd.Series(row), list(row.values())):
        assert bandit.probabilities(same).tolist() == usual
    assert bandit.probabilities(pd.DataFrame([typed])).tolist() == [usual]
    assert bandit.probabilities(row | {"town": "Lima"}).tolist() != usual


ROW = {"town": "Oslo", "income": 1.0, "band": 7}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.choose(ROW | {"incom": 1}), "incom of the context is new.*income"),
        (lambda b: b.choose({"town": "Oslo", "band": 7}), "income of the context is absent"),
        (lambda b: b.choose([1, 2]), "must have 3 column"),
        (lambda b: b.choose(ROW | {"income": "lots"}), "income .* has held numbers, not 'lots'"),
        (lambda b: b.choose(ROW | {"income": np.inf}), "income .* holds inf in row 0"),
        (lambda b: b.choose(ROW | {"town": object()}), "town .* has held text, not <object"),
        (lambda b: b.choose(ROW | {"town": "1,5"}), "town .* may mark decimals or thousands"),
        (lambda b: b.rank(ROW, 3), "k must be from 1 to the 2 arm"),
        (lambda b: b.add_arm("mail"), "a name or a number of its own"),
        (lambda b: b.remove_arm("post"), "no arm 'post'"),
        (lambda b: b.learn(ROW, "mail", 1, 0), "propensity in row 0 is 0"),
        (lambda b: b.learn(ROW, "mail", 1, mask=[False, True]), "not on offer under its mask"),
        (lambda b: b.evaluate([ROW], ["mail"], [1], None), "needs propensities"),
        (lambda b: Bandit(2).predict(ROW), "Call learn first"),
        (lambda b: b.choose(np.zeros((2, 2, 3))), "one row or a table"),
        (lambda b: b.choose(ROW, [False, False]), "offers no arm in row 0"),
        (lambda b: b.choose(ROW, [1, 2]), "must be True for each arm"),
        (lambda b: b.choose(ROW, [True]), r"must have shape \(2,\)"),
        (lambda b: b.choose(ROW, candidates=[[1]]), "has fixed arms"),
        (lambda b: b.learn(ROW, "mial", 1), "no arm 'mial'.*mail"),
        (lambda b: b.learn([ROW, ROW], ["mail"] * 2, [1, None]), "reward in row 1 is None"),
        (lambda b: b.learn([ROW, ROW | {"income": "?"}], ["mail"] * 2, [1, 1]), "not '\\?'"),
        (lambda b: b.learn([ROW, ROW], "mail", 1), r"2 context\(s\), 1 arm"),
        (lambda b: Bandit().choose(ROW), "Give candidates"),
        (lambda b: Bandit().learn(ROW, 2, 1, candidates=[[0], [1]]), "among the 2 candidates"),
        (lambda b: Bandit(2).choose(np.zeros(2001)), "can have 2,000 columns"),
        (lambda b: Bandit(10**9), "arms must be"),
        (lambda b: Bandit(["a", "a"]), "same name"),
        (lambda b: Bandit(2, discount=0.9), "A Bandit has no discount"),
        (lambda b: Bandit(2, nois=1), "nois.*noise"),
        (lambda b: Bandit(2, enn="ensemble"), "Set noise=0"),
        (lambda b: Bandit(2, prior_scale=-1), "prior_scale"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    bandit, twin = pair = [small(["mail", "call"]) for _ in range(2)]
    for each in pair:
        each.learn(people(4), ["mail", "call"] * 2, [0, 1, 1, 0])
    with pytest.raises(UserError, match=message):
        call(bandit)
    for each in pair:
        each.learn(ROW, "mail", 1)
    assert bandit.choose(people(30)).tolist() == twin.choose(people(30)).tolist()


@pytest.mark.parametrize(
    ("before", "settings"),
    [(0, {}), (25, {}), (1100, {"updates": 1}), (25, {"enn": "ensemble_plus", "noise": 0})],
)
def test_a_saved_or_copied_bandit_goes_on_exactly(before, settings):
    plain = "enn" in settings
    bandit = Bandit(3, compile=False, **settings) if plain else small(3, **settings)
    if before:
        play(bandit, before, batch=25)
    bandit.save("bandit.pt")
    assert "bandit" in torch.load("bandit.pt", weights_only=True)
    twins = Bandit.load("bandit.pt", exact=True), copy.copy(bandit), copy.deepcopy(bandit)
    choices = play(bandit, 15, 1)[0].tolist()
    for twin in twins:
        assert play(twin, 15, 1)[0].tolist() == choices
        np.testing.assert_array_equal(twin.predict(GRID), bandit.predict(GRID))
        assert twin._model.network.error == bandit._model.network.error


def test_the_kernel_and_plain_pytorch_learn_the_same():
    pair = [small(3, compile=compile, noise=2.0, linear=False) for compile in (True, False)]
    for each in pair:
        each.learn(GRID[:5], [0, 1, 2, 0, 1], GRID[:5, 0])
    assert len({each._model.network.learner.backend.name for each in pair}) == 2
    np.testing.assert_allclose(*(each.predict(GRID) for each in pair), atol=1e-3)


def test_a_released_file_opens_and_each_kind_names_its_own_loader():
    bandit = Bandit.load(path := ROOT / "tests/fixtures/format_2_bandit.pt")
    assert bandit.choose([ROW, ROW | {"town": "New York"}]).tolist() == ["yes", "no"]
    rows = pd.DataFrame([ROW, ROW | {"town": "New York"}] * 20)
    bandit.learn(rows.assign(town="Lima"), ["no", "yes"] * 20, [0.5] * 40)  # It fits anew.
    assert bandit.predict(rows[:2]).mean == pytest.approx(np.eye(2)[::-1], abs=0.25)
    with pytest.raises(UserError, match=r"holds a bandit, which enndqn\.Bandit\.load reads"):
        enndqn.load(path)
    with pytest.raises(UserError, match=r"which enndqn\.load reads"):
        Bandit.load(ROOT / "tests/fixtures/format_2/agent.pt")


@pytest.mark.slow
def test_it_does_without_lightning():
    code = (
        "import enndqn, sys; enndqn.Bandit(2).learn([1], 0, 1); print('lightning' in sys.modules)"
    )
    assert python(f'-c "{code}"').stdout == "False\n"
