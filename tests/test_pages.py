import subprocess
from pathlib import Path

import pytest

from benchmarks import pages, scores
from tests.driving import ROOT


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_a_pages_tables_are_those_of_the_saved_scores(page):
    text = page.read_text("utf-8")
    assert pages.filled(text) == text, "Run python -m benchmarks.pages"


def test_a_table_has_means_with_intervals_and_names_its_commits():
    rows = "task,copies,seed,value,commit\na,1,0,-1,0012345\na,1,1,-3,0012345\na,4,0,1234,abc\n"
    Path("copies.csv").write_text(rows)
    assert pages.filled("<!-- copies -->\nold\n<!-- end -->", Path()).splitlines()[1:-1] == [
        "| Task | 1 | 4 |",
        "|---|---|---|",
        "| a | −2 ± 12.7 | 1,234 |",  # Student's t on one degree of freedom
        "",
        "Measured at commit 0012345 and abc.",
    ]


def test_a_timing_takes_the_place_of_the_last_and_shows_its_range(monkeypatch):
    monkeypatch.setattr(scores, "FOLDER", Path())
    monkeypatch.setattr(scores, "commit", lambda: "0012345")
    for table, measure, rounds in [
        *(("growth", "a", [7, 8]), ("growth", "b", 1234.4), ("scaling", "a", 5)),
        ("growth", "a", [3, 1, 20]),
    ]:
        scores.record(table, measure, rounds)
    assert pages.table("growth", Path()).splitlines()[2:] == [
        "| a | 3.00 (1.00 to 20) |",
        "| b | 1,234 |",
        "",
        "Measured at commit 0012345.",
    ]


def test_bsuite_names_each_experiments_commit_until_they_agree():
    def rows(commit):
        Path("bsuite.csv").write_text(
            "experiment,agent,seed,settings,value,commit\n"
            f"catch,recommended,0,2,0.5,old\nbandit,recommended,0,1,1,{commit}\n"
            "catch,epinet,0,1,0.2,\nbandit,epinet,0,1,0.4,\n"
        )
        return pages.table("bsuite", Path()).splitlines()[2:5]

    assert rows("new") == [
        "| bandit | 1 | new | 1.00 | 0.40 | 0.97 | 0.99 |",
        "| catch | 2 | old | 0.50 | 0.20 | 0.98 | 0.99 |",
        "| **Mean** | 3 |  | 0.75 | 0.30 | 0.97 | 0.99 |",
    ]
    assert rows("old")[1] == "| catch | 2 | 0.50 | 0.20 | 0.98 | 0.99 |"


def test_a_scores_commit_is_the_last_to_change_the_package():
    def git(command):
        who = "-c user.name=test -c user.email=test@example.com"
        return subprocess.check_output(f"git {who} {command}".split(), text=True)

    git("init")
    Path("envs").mkdir()
    for name in ("envs/task.py", "notes.md"):
        Path(name).touch()
        git(f"add {name}")
        git("commit -m add")
    first = git("rev-parse HEAD~")[:7]
    assert scores.commit(Path()) == first
    Path("envs/task.py").write_text("changed")
    assert scores.commit(Path()) == f"{first}+"
