"""Nothing that a user has saved is lost."""

import multiprocessing
from pathlib import Path

import pandas as pd
import pytest

import enndqn
from enndqn.storage import files
from tests.driving import QUICK, cli, fit, resume
from tests.toy_envs import Walk


def test_of_two_writers_at_once_the_last_to_finish_wins():
    with files.replacing(Path("a")) as first:
        first.write(b"the first to start")
        first.flush()
        files.write(Path("a"), "second")
        assert Path("a").read_text() == "second"
    assert [path.read_text() for path in Path().iterdir()] == ["the first to start"]


def save_often(letter, barrier):
    for _ in range(20):
        barrier.wait(60)
        files.write(Path("a"), letter * 100_000)
        assert len(set(Path("a").read_text())) == 1


def test_two_processes_that_save_to_one_path_both_succeed():
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)
    savers = [context.Process(target=save_often, args=(each, barrier)) for each in "xy"]
    for method in ("start", "join"):
        for saver in savers:
            getattr(saver, method)()
    assert [saver.exitcode for saver in savers] == [0, 0]


def test_a_resume_clears_away_what_a_killed_save_left():
    fit("run", f"{QUICK} --trainer.max_steps 1")
    (left := Path("run/checkpoints/.0123.partial")).touch()
    resume("run")
    assert not left.exists()


def test_every_file_goes_to_and_comes_from_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    agent = enndqn.Agent(Walk.observation_space, Walk.action_space)
    for saved, load in [
        (agent, enndqn.Agent.load),
        (agent, enndqn.ENNDQN.load_from_checkpoint),
        (agent.policy(), enndqn.load),
        (enndqn.Bandit(2), enndqn.Bandit.load),
    ]:
        saved.save("~/saved.pt")
        load("~/saved.pt")
    assert sorted(Path().rglob("*")) == [Path("home"), Path("home/saved.pt")]


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_report_replaces_and_deletes_only_what_a_report_wrote(has_manifest, capsys):
    task = "--env.id bandit/0 --env.max_episodes 30"
    for seed in (0, 1):
        fit(f"runs/{seed}", f"{QUICK} {task} --seed_everything {seed}")
    cli("report runs")
    report = Path("runs/report")
    if not has_manifest:
        (report / ".written.json").unlink()
    (stale,) = report.glob("bsuite/*/seed1/*")
    mine = ["ranking_notes.csv", "figure1_talk.pdf", "bsuite/notes.txt", "ranking.csv"]
    for name in mine:
        (report / name).write_text("mine")
    Path("runs/1/summary.json").unlink()
    cli("report runs")
    kept = {path.relative_to(report).as_posix() for path in report.rglob("*.*")}
    kept = {name for name in kept if (report / name).read_bytes() == b"mine"}
    assert kept == {*mine[:3], "ranking.kept1.csv"}
    assert capsys.readouterr().err.count("so it is kept as") == 1
    assert (stale.exists(), list(pd.read_csv(report / "ranking.csv").seeds)) == (False, [1])
