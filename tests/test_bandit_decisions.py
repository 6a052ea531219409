"""The bandit on rare rewards, old logs, rankings, changing arms and servers."""

import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

from enndqn import Bandit
from tests.test_bandit import small


def logged(count, rates, seed=0, columns=3):
    """Of a logger that chooses evenly. `rates` gives [rows, arms] for some rows."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, columns))
    chances = np.broadcast_to(rates(rows), (count, np.shape(rates(rows))[-1]))
    arms = rng.integers(chances.shape[1], size=count)
    return rows, arms, rng.random(count) < chances[np.arange(count), arms], 1 / chances.shape[1]


def taught(log, arms=2, **settings):
    (bandit := small(arms, updates=1, **settings)).learn(*log)
    return bandit


def by_sign(rows):
    return np.where(rows[:, :1] * [1, -1] > 0, 0.1, 0.03)


def value(bandit, rates, columns=3):
    rows = np.random.default_rng(9).normal(size=(2000, columns))
    return (bandit.probabilities(rows) * rates(rows)).sum(1).mean()


def test_rare_rewards_are_learned_among_useless_columns():
    assert value(taught(logged(6000, by_sign, columns=12)), by_sign, 12) > 0.09  # of 0.1


def test_two_columns_that_matter_only_together_are_found():
    def rates(rows):
        return np.where(rows[:, 1:2] * rows[:, 2:] * [1, -1] > 0, 0.2, 0.05)

    assert value(taught(logged(5000, rates)), rates) > 0.18


def test_predictions_are_in_the_rewards_units_with_the_standard_error_of_a_mean():
    rewards = np.random.default_rng(0).normal([500, 520], 40, (400, 2)).ravel()
    mean, std = taught((None, [0, 1] * 400, rewards)).predict()
    assert mean == pytest.approx(rewards.reshape(-1, 2).mean(0), abs=1)
    assert std == pytest.approx([2, 2], rel=0.3)  # 40 ÷ √400


def test_a_log_longer_than_the_history_counts_whole_in_any_order():
    rows, arms, rewards, _ = logged(8000, lambda _: [0.3, 0.1, 0.2], columns=0)
    bandit = small(3, updates=1)
    for arm in range(3):
        bandit.learn(rows[arms == arm], arms[arms == arm], rewards[arms == arm])
    mean, std = bandit.predict()
    assert mean == pytest.approx([0.3, 0.1, 0.2], abs=0.025)
    assert std.max() < 0.014  # The 1,024 rows that it holds would leave 0.022.
    assert bandit._model.history.held.size < 1200


def test_a_few_faulty_rewards_do_no_harm():
    rows, arms, rewards, _ = logged(4000, by_sign)
    rewards = np.where(np.arange(4000) % 1000 == 7, 1e5, rewards)
    assert value(taught((rows, arms, rewards)), by_sign) > 0.085


def test_it_follows_tastes_that_change():
    bandit = taught(logged(2000, lambda _: [0.4, 0.1]), replay_size=10_000)
    for day in range(10):
        bandit.learn(*logged(100, lambda _: [0.1, 0.4], day + 1))
    assert bandit.probabilities(np.zeros(3))[1] > 0.9  # Over all the rows, arm 0 leads.


def test_propensities_undo_a_logger_that_knew_more_than_the_context():
    rng = np.random.default_rng(0)
    keen = rng.random(4000) < 0.5
    chances = np.where(keen, 0.85, 0.15)  # of arm 1, which is in truth 0.1 worse
    arms = 1 * (rng.random(4000) < chances)
    log = None, arms, rng.random(4000) < 0.2 + 0.5 * keen - 0.1 * arms
    assert taught(log).probabilities()[1] > 0.9
    assert taught((*log, np.where(arms, chances, 1 - chances))).probabilities()[0] > 0.9


def test_an_estimate_covers_the_true_value_on_new_rows_and_on_learned_ones():
    bandit = taught(log := logged(4000, by_sign))
    for rows in (log, logged(4000, by_sign, 1)):
        found = bandit.evaluate(*rows)
        assert found.low < value(bandit, by_sign) < found.high < found.low + 0.04
        assert found.effective_rows == pytest.approx(2000, rel=0.15)


def test_an_estimate_does_not_credit_luck_that_was_learned_by_heart():
    log = logged(300, lambda _: [0.5, 0.5], columns=30)
    (
        bandit := small(
            2, linear=False, l2=0, noise=0, acting_indices=1, updates=10, hidden=[64, 64]
        )
    ).learn(*log)
    rows, arms, rewards, _ = log
    assert (bandit.probabilities(rows)[range(300), arms] * rewards).mean() * 2 > 0.8
    assert bandit.evaluate(*log).value == pytest.approx(0.5, abs=0.12)


def test_it_says_when_a_log_cannot_tell(caplog):
    bandit = taught(logged(600, lambda _: [0.1, 0.9]))
    rows, _, rewards, _ = logged(500, lambda _: [0.1], 1)
    with caplog.at_level(logging.WARNING):
        logging.getLogger("enndqn").addHandler(caplog.handler)
        found = bandit.evaluate(rows, [0] * 500, rewards, 1.0)
    logging.getLogger("enndqn").removeHandler(caplog.handler)
    assert "cannot tell" in caplog.text and found.low < 0.1 and found.high > 0.9


def test_an_arm_keeps_a_chance_until_the_data_rules_it_out():
    rewards = np.resize([1, 1, 0, 1, 0, 0], 60)  # 1, ½ and 0 for the three arms
    chances = taught((None, [0, 1, 2] * 20, rewards), 3).probabilities()
    assert chances[2] == 0
    rewards = np.r_[np.arange(100) < 58, np.arange(100) < 42]  # 2.3 standard errors apart
    assert 0.005 <= taught((None, np.repeat([0, 1], 100), rewards)).probabilities()[1] < 0.1


def test_a_ranking_has_different_arms_on_offer_with_the_best_first():
    bandit = taught((None, list("abcd") * 50, [1, 3, 0, 2] * 50), list("abcd"))
    assert bandit.rank(None, 3) == ["b", "d", "a"]
    assert bandit.rank(None, 2, [True, False, True, False]) == ["a", "c"]


@pytest.mark.parametrize("linear", [True, False])
def test_a_new_arm_is_tried_at_once_and_a_withdrawn_one_never(linear):
    rng = np.random.default_rng(0)
    bandit = taught(
        (None, ["a", "b"] * 200, rng.random(400) < [0.5, 0.2] * 200), ["a", "b"], linear=linear
    )
    bandit.add_arm("c")
    assert bandit.predict().mean[:2] == pytest.approx([0.5, 0.2], abs=0.1)
    assert bandit.probabilities()[2] > 0.05
    bandit.remove_arm("a")
    bandit.learn(None, "a", 1)  # a late reward
    bandit.save("bandit.pt")
    for each in (bandit, Bandit.load("bandit.pt")):
        assert each.arms == ["b", "c"] and "a" not in {each.choose() for _ in range(50)}


def test_each_row_may_have_its_own_candidates():
    rng, bandit = np.random.default_rng(0), small()
    tables = [rng.normal(size=(rng.integers(2, 5), 1)) for _ in range(200)]
    chosen = bandit.choose(candidates=tables)
    bandit.learn(
        None, chosen, [t[i, 0] for t, i in zip(tables, chosen, strict=True)], candidates=tables
    )
    assert (bandit.choose(candidates=tables) == [t.argmax() for t in tables]).mean() > 0.95
    assert (bandit.probabilities(candidates=tables)[[len(t) < 4 for t in tables], 3] == 0).all()


def test_a_bandit_that_is_loaded_for_each_request_draws_afresh():
    Bandit(50).save("bandit.pt")
    pickled = pickle.dumps(Bandit(50))
    for load, alike in [
        (lambda: Bandit.load("bandit.pt"), False),
        (lambda: pickle.loads(pickled), False),
        (lambda: Bandit.load("bandit.pt", exact=True), True),
    ]:
        assert (len({load().choose() for _ in range(6)}) == 1) == alike


def test_threads_that_share_a_bandit_lose_no_reward():
    bandit = small(3)

    def serve(row):
        arm, chance = bandit.choose(row, return_propensity=True)
        bandit.learn(row, arm, row[0], chance)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(serve, np.random.default_rng(0).random((200, 3))))
    assert bandit._model.history.held.serials.tolist() == list(range(200))


DAY = pd.Timestamp("2024-03-04")  # a Monday
COLUMNS = {
    "dates": lambda which: [
        DAY + pd.Timedelta(days=7 * (i % 9) + 5 * x) for i, x in enumerate(which)
    ],
    "durations": lambda which: [pd.Timedelta(minutes=1 + 30 * x) for x in which],
    "embeddings": lambda which: [[0.5, x - 0.5, i % 3 / 2] for i, x in enumerate(which)],
    "long ids": lambda which: [10**17 + x for x in which],
    "numbers as text": lambda which: [f"{10 + 50 * x + i / 9:.2f}" for i, x in enumerate(which)],
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_each_library_gives_each_kind_of_column_by_name(kind):
    which, arms = np.random.default_rng(0).integers(2, size=(2, 200))
    table = {"signal": COLUMNS[kind](which.tolist()), "price": [0.5] * 200}
    bandit = taught((pd.DataFrame(table), arms, arms == which))
    chances = bandit.probabilities(pd.DataFrame(table))
    assert chances[range(200), which].mean() > 0.95
    for make in (polars.DataFrame, pyarrow.table):
        assert bandit.probabilities(make(dict(reversed(table.items())))) == pytest.approx(chances)


@pytest.mark.parametrize("early", [np.nan, 0.0, 1e-3])
def test_a_column_may_start_to_vary_late_or_change_its_scale(early):
    rng = np.random.default_rng(0)
    bandit = taught((early * rng.random((1100, 1)), rng.integers(2, size=1100), [0.5] * 1100))
    spent, arms = rng.uniform(10, 90, 1000), rng.integers(2, size=1000)
    bandit.learn(spent[:, None], arms, arms == (spent > 50))
    assert bandit.probabilities([[20], [80]]).diagonal().min() > 0.9
