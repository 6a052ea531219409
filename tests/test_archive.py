from pathlib import Path

from benchmarks import archive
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
