from pathlib import Path

import pandas as pd
import pytest

from benchmarks import archive, figures
from benchmarks.scores import FOLDER
from enndqn.experiments.sweep.job import run_job
from tests.driving import cli


def test_restored_runs_are_not_repeated_and_give_the_same_figures(monkeypatch, capsys):
    ran = []

    def run_here(jobs, _):
        ran.extend(jobs)
        return ((job, run_job(job)) for job in jobs)

    monkeypatch.setattr("enndqn.cli.sweep.run_locally", run_here)
    short = """--set '{"env.max_episodes": 33, "model.compile": false}'"""
    sweeps = ["--configs '[bsuite/mlp]' --envs '[catch/0]'", "--configs '[neural_bandit/mlp]'"]
    for out in ("first", "second"):
        archive.restore(Path(out), Path("runs.jsonl"))
        for sweep in sweeps:
            cli(f"sweep {sweep} {short} --out {out}")
        archive.save(Path(out), Path("runs.jsonl"))
        cli(f"report {out}")
    assert len(ran) == 2
    for name in ("figure1_bandit", "figure3_regret", "figure8_scores"):
        first, second = (Path(out, "report", f"{name}.csv") for out in ("first", "second"))
        assert first.read_text() == second.read_text()


def test_naming_sweeps_limits_both_ways_to_their_runs():
    def names(out):
        return {path.relative_to(out).as_posix() for path in Path(out).glob("*/*/seed*")}

    archive.restore(Path("out"), archive.FILE, ["neural_bandit", "bsuite_six"])
    assert len(names("out")) == 90 + 30
    archive.save(Path("out"), Path("runs.jsonl"), ["bsuite_six"])
    saved = archive.read(Path("runs.jsonl"))
    assert [name.partition("-")[0] for name in saved] == ["bsuite"] * 30


def test_the_saved_regrets_are_those_of_the_archived_runs():
    sweeps, tabulate = figures.SCORES["temperature"]
    table = tabulate(figures.restored(sweeps, Path("out"), archive.FILE))
    saved = pd.read_csv(FOLDER / "temperature.csv", dtype={"commit": str})
    pd.testing.assert_frame_equal(table, saved)
    assert table.groupby(["temperature", "step"]).size().tolist() == [20] * 9


def test_no_figure_is_drawn_from_part_of_its_runs():
    with pytest.raises(SystemExit, match="lacks 60 runs"):
        figures.restored(["neural_bandit_temperature"], Path("out"), Path("empty.jsonl"))
