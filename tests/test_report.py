"""The report, on made-up run folders whose figures can be worked by hand, and on real ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bsuite.logging import csv_load

from enndqn.envs.bsuite_rules import is_logged
from enndqn.envs.recipe import EXPERIMENTS
from enndqn.experiments.report.section import correlation
from tests.driving import PLAIN, QUICK, cli, episodes, fit


def write_run(agent, env, seed=0, **summary):
    folder = Path("runs", f"{len(list(Path('runs').glob('*')))}")
    folder.mkdir(parents=True)
    base = {"env": env, "enn": agent, "seed": seed, "finished": True, "flops_per_update": 1e6}
    base |= {"env_steps": summary.get("episodes", 0), "seconds": 1.0}
    (folder / "summary.json").write_text(json.dumps(base | summary))
    (folder / "config.yaml").write_text("env: {}")
    return folder


def write_bsuite(agent, env, length, column, per_episode, **summary):
    folder = write_run(agent, env, episodes=length, **summary)
    logged = np.array([n for n in range(1, length + 1) if is_logged(n)])
    pd.DataFrame({"episode": logged, column: per_episode * logged}).to_csv(
        folder / "bsuite.csv", index=False
    )


def write_bandit(agent, seed, per_step, steps=50_000, kwargs="temperature: 0.1", **summary):
    folder = write_run(
        agent,
        "enndqn/NeuralBandit-v0",
        seed,
        episodes=steps,
        total_regret=per_step * steps,
        **summary,
    )
    (folder / "config.yaml").write_text(f"env: {{kwargs: {{{kwargs}}}}}")
    step = np.arange(1, steps + 1)
    columns = {"step": step, "return": 1.0, "total_regret": per_step * step}
    pd.DataFrame(columns).to_csv(folder / "episodes.csv")


def table(name, *index):
    return pd.read_csv(f"runs/report/{name}.csv", index_col=list(index) or 0)


def page():
    return Path("runs/report/index.html").read_text()


def test_all_eight_figures_with_their_means_errors_and_published_values():
    for agent, joint in (("mlp", 3), ("dropout", 2), ("epinet", 1)):
        for seed in (0, 1):
            problem = {"input_dim": 2, "data_ratio": 1, "temperature": 0.1}
            write_run(agent, "testbed", seed, **problem, kl_marginal=0.1 + seed, kl_joint=joint)
            write_bandit(agent, seed, per_step=0.01 * joint)
        write_bsuite(agent, "catch/0", 10_000, "total_regret", 0.16 * joint)
    write_run("mlp", "testbed", 0, **problem | {"input_dim": 10}, kl_marginal=99, kl_joint=99)
    write_bandit("mlp", 2, per_step=1, steps=10, finished=False)
    cli("report runs")

    testbed = table("figure2_testbed").loc["mlp"]  # without the problem that only it has
    assert list(testbed[["kl_marginal", "kl_marginal_error", "kl_joint"]]) == [0.6, 0.5, 3]
    assert list(table("figure1_bandit").loc["mlp", ["total_regret", "published", "seeds"]]) == [
        1500,
        2205,
        2,
    ]
    assert set(table("figure3_regret").epinet) == {0.01}
    joint = table("figure4_bandit_correlation").loc["kl_joint"]
    assert (joint.correlation, joint.published) == (1, "0.73 (0.65, 0.81)")
    published = np.corrcoef([1.51, 1.36, 0.68], [2205, 388, 180])[0, 1]
    assert joint.of_published_means == pytest.approx(published, abs=1e-3)
    assert list(table("figure5_bsuite").loss) == [0.3, 0.2, 0.1]  # regret 1.6 an episode scores 0
    assert table("figure6_bsuite_correlation").correlation["kl_joint"] == 1
    assert table("figure7_radar", 0, 1).score["basic", "epinet"] == 0.9
    assert table("figure7_radar", 0, 1).published_boot_dqn["basic", "epinet"] == 0.99
    assert len(list(Path("runs/report").glob("figure?_*.png"))) == 8
    assert len(list(Path("runs/report").glob("*.png"))) == page().count("data:image/png")
    assert "http" not in page()
    assert "1 of the 17 runs are unfinished" in page()


@pytest.mark.parametrize(
    ("kwargs", "published"), [("temperature: 0.03", True), ("", True), ("arms: 10", False)]
)
def test_the_published_regret_stands_beside_any_temperature_but_no_other_task(kwargs, published):
    write_bandit("mlp", 0, per_step=0.01, kwargs=kwargs)
    cli("report runs")
    assert (table("figure1_bandit").published["mlp"] == 2205) == published


def test_a_partial_run_or_suite_never_passes_for_a_whole_one():
    for id in range(20):
        write_bsuite("mlp", f"catch/{id}", 10_000, "total_regret", 0.8)
    write_bsuite("epinet", "catch/0", 10_000, "total_regret", 0.4)
    write_bsuite("epinet", "catch/1", 100, "total_regret", 1.6)
    write_bsuite("dropout", "catch/0", 100, "total_regret", 0)
    write_bsuite("dropout", "catch/1", 500, "total_regret", 0.8)
    write_bandit("mlp", 0, per_step=1, steps=100)
    cli("report runs")
    assert table("figure8_scores", 1)[["score", "coverage", "whole"]].T.to_dict("list") == {
        "mlp": [0.5, "20 of 20 ids, full length, 1 seed(s)", True],
        "epinet": [0.75, "1 of 20 ids, full length, 1 seed(s)", False],
        "dropout": [0.75, "2 of 20 ids, PARTIAL runs, from 1.0% of full length, 1 seed(s)", False],
    }
    means = table("figure8_means").loc["epinet"]
    assert (means.score, means.published_boot_dqn) == (0.75, 0.99)  # of catch alone
    assert np.isnan(means.published_dreamer_v3)
    assert table("figure1_bandit").published.isna().all()
    assert "Partial: the paper" in page()
    assert "Figure 2 needs Testbed runs" in page()


def test_deep_sea_scores_the_share_of_sizes_solved_in_time():
    write_bsuite("epinet", "deep_sea/0", 100, "total_bad_episodes", 0.5, solved_episode=40)
    write_bsuite("epinet", "deep_sea/1", 5000, "total_bad_episodes", 1, solved_episode=None)
    write_bsuite(
        "epinet", "deep_sea/2", 100, "total_bad_episodes", 1, solved_episode=None
    )  # too short
    cli("report runs")
    assert list(table("figure8_scores").iloc[0][["score", "coverage"]]) == [
        0.5,
        "2 of 21 ids, full length, 1 seed(s)",
    ]
    assert list(table("deep_sea").solved) == [1, 0, 0]


@pytest.mark.slow
def test_real_runs_of_every_experiment_are_scored_and_load_in_bsuite(mnist_dir):
    for name in EXPERIMENTS:
        pace = "--env.max_episodes 2 --model.random_steps 2000 --env.mnist_dir"
        fit(f"runs/{name}", f"--config bsuite/mlp --env.id {name}/0 {pace} {mnist_dir}")
    fit("runs/gym", f"--env.id CartPole-v1 {QUICK} {PLAIN} --env.max_episodes 2")
    cli("report runs")
    scores = table("figure8_scores").score
    assert sorted(scores.index) == [name for name in EXPERIMENTS if "mnist" not in name]
    assert scores.between(0, 1).all()
    means = table("figure8_means").loc["mlp"]
    assert means.score == pytest.approx(scores.mean(), abs=1e-3)
    assert (means.experiments, means.published_dreamer_v3) == (20, 0.68)
    loaded, _ = csv_load.load_bsuite("runs/report/bsuite/mlp/seed0")
    assert list(loaded[loaded.bsuite_id == "catch/0"].total_regret) == list(
        episodes("runs/catch").total_regret
    )
    assert len(table("runs")) == 24


def test_the_default_agent_is_not_pooled_with_the_papers_epinet():
    short = "--env.id catch/0 --env.max_episodes 2 --model.compile false"
    fit("runs/a", f"{short} --model.discount 0.9")
    fit("runs/b", f"{short} --config bsuite/epinet")
    cli("report runs")
    assert sorted(table("figure8_scores").agent) == ["epinet", "recommended discount=0.9"]


def test_a_users_names_stay_text_and_a_damaged_run_is_listed():
    name = r"=1+<script>$\oops$"
    write_bandit(name, 0, per_step=1, steps=10)
    (write_run("mlp", "catch/0") / "summary.json").write_text("{")
    cli("report runs")
    assert "<script>" not in page()
    assert list(table("figure1_bandit").index) == [f"'{name}"]
    assert "1 could not be read" in page()


def test_the_correlation_is_of_means_and_its_bootstrap_is_over_problems():
    x = pd.DataFrame([[1, 1], [2, 2], [3, 3]])
    y = pd.DataFrame([[0, 3], [3, 2], [6, 1]])  # The first problem alone gives 1, the second −1.
    assert correlation(x, y) == pytest.approx((1, -1, 1))


def test_runs_of_unequal_length_are_correlated_at_the_step_and_on_the_problems_that_all_have():
    for agent, joint, steps in (("mlp", 3, 50_000), ("ensemble", 2, 300), ("epinet", 1, 50_000)):
        problem = {"input_dim": 2, "data_ratio": 1, "temperature": 0.1}
        write_run(agent, "testbed", **problem, kl_marginal=0.1, kl_joint=joint)
        write_bandit(agent, 0, per_step=0.1 * joint, steps=steps)
    write_bandit("mlp", 1, per_step=1)
    cli("report runs")
    assert table("figure4_bandit_means").outcome.to_dict() == {
        "mlp": 90,
        "ensemble": 60,
        "epinet": 30,
    }
    assert list(table("figure1_bandit").index) == ["mlp", "epinet"]


@pytest.mark.parametrize("content", ["", "episode,total_regret\n"])
def test_an_empty_table_costs_only_its_own_run(content):
    write_bsuite("mlp", "bandit/0", 10_000, "total_regret", 0.1)
    (write_run("epinet", "bandit/0", episodes=10) / "bsuite.csv").write_text(content)
    cli("report runs")
    assert "1 could not be read" in Path("runs/report/index.html").read_text()
    assert list(pd.read_csv("runs/report/runs.csv").agent) == ["mlp"]


def test_a_name_that_starts_like_a_number_is_no_formula_either():
    write_run("-2+3+cmd|x", "Mine-v0")
    cli("report runs")
    assert list(pd.read_csv("runs/report/runs.csv").agent) == ["'-2+3+cmd|x"]
