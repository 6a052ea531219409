"""Returns on a user's own task: what a run records, and what a report makes of it."""

import json
import shutil
from pathlib import Path

import matplotlib.style
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from scipy.spatial.distance import pdist

from enndqn.experiments.report.section import add_legend, canvas, colours, mark_published
from tests.driving import QUICK, cli, episodes, fit, resume, summary

WALK = f"{QUICK} --env.id Toy/Walk-v0 --trainer.log_every_n_steps 10"
EVALUATED = f"{WALK} --evaluation.every_n_steps 20 --evaluation.episodes 2"


def test_each_evaluation_is_a_row_and_a_resumed_run_has_the_same():
    fit("whole", f"{EVALUATED} --trainer.max_steps 60")
    fit("halves", f"{EVALUATED} --trainer.max_steps 30")
    resume("halves", "--trainer.max_steps 60")
    assert Path("whole/evaluation.csv").read_bytes() == Path("halves/evaluation.csv").read_bytes()
    table, own = pd.read_csv("whole/evaluation.csv"), summary("whole")
    assert (table["update"].tolist(), table.step.tolist()) == ([20, 40, 60], [40, 60, 80])
    assert own["final_return"] == table.mean_return.iloc[-1]
    assert own["best_return"] == table.mean_return.max()


def test_a_single_run_gets_its_returns_loss_and_uncertainty():
    fit("run", f"{WALK} --trainer.max_steps 200")
    assert summary("run")["final_return"] == pytest.approx(episodes("run")["return"][-20:].mean())
    cli("report run")
    drawn = {path.name for path in Path("run/report").glob("*.png")}
    assert drawn == {"curves_training.png", "curves_diagnostics.png"}
    assert "Figure" not in Path("run/report/index.html").read_text()


def ranked(returns):
    """A report on copies of one run, with these final returns for each task and agent."""
    fit("one", f"{EVALUATED} --trainer.max_steps 20")
    for (task, agent), values in returns.items():
        for seed, value in enumerate(values):
            folder = Path(shutil.copytree("one", f"runs/{task}{agent}{seed}"))
            own = {"env": task, "agent": agent, "seed": seed, "final_return": value}
            (folder / "summary.json").write_text(json.dumps(summary("one") | own))
    cli("report runs")
    return pd.read_csv("runs/report/ranking.csv", keep_default_na=False)


def test_agents_are_ranked_with_intervals_and_over_tasks():
    table = ranked(
        {
            ("A", "x"): [0, 1, 2],
            ("A", "y"): [8, 9, 10],
            ("B", "x"): [0, 0, 6],
            ("B", "y"): [3, 5, 10],
        }
    )
    assert table[["env", "agent", "rank", "return", "note"]].to_numpy().tolist() == [
        ["A", "y", 1, 9, ""],
        ["A", "x", 2, 1, ""],
        ["B", "y", 1, 6, "overlaps the next"],
        ["B", "x", 2, 2, ""],
    ]
    assert table[["low", "high"]].iloc[0].tolist() == [8, 10]
    overall = pd.read_csv("runs/report/ranking_overall.csv").set_index("agent").interquartile_mean
    assert overall.to_dict() == pytest.approx({"y": (0.5 + 0.8 + 0.9 + 1) / 4, "x": 0.3 / 4})
    assert Path("runs/report/curves_evaluation.png").exists()


def test_two_seeds_are_too_few_to_rank():
    table = ranked({("A", "x"): [0, 1], ("A", "y"): [8, 9]})
    assert set(table.note) == {"too few seeds to rank"} and set(table.low) == {""}


@matplotlib.style.context("default")  # as in a report
def test_long_names_widen_a_figure_rather_than_squeeze_its_plot():
    figure, (axes,) = canvas()
    add_legend(figure, ["recommended " + "setting=value " * 8])
    figure.draw_without_rendering()
    assert axes.get_window_extent().width / figure.dpi > 5


@pytest.mark.parametrize(("theirs", "extra"), [([None, 0.5], ["published"]), ([None, None], [])])
def test_a_legend_explains_published_marks_only_if_one_is_drawn(theirs, extra):
    figure, (_, axes) = canvas(2)
    axes.plot([1, 2], [0.3, 0.4])
    mark_published(axes, [1, 2], theirs)
    add_legend(figure, ["mine"])
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["mine", *extra]


def test_the_papers_networks_and_eight_other_agents_can_be_told_apart():
    shades = [to_rgb(each) for each in colours([*"abcdefg", "boot_dqn"]).values()]
    assert len(shades) == 14
    assert pdist(shades).min() > 0.25
