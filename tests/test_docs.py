"""The docs' examples run, and their tables match the code."""

import re
from pathlib import Path

import pytest
import yaml

from enndqn.agent.settings import FIXED
from enndqn.experiments.fit.arguments import Arguments
from enndqn.experiments.fit.resume import FIXED as FIXED_ENV
from enndqn.experiments.sweep.job import run_job
from tests.driving import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("environments", '"mean_return": 1.0'),
        ("control", "Torques: "),
        ("networks", '"enn": "Heads"'),
        ("python", '"policy": "sampled"'),
        ("resuming", "40 episodes"),
        ("experiments", "report/index.html"),
        ("extending", "8 of 8 runs are finished"),
        ("own_task", "of jobs handed over"),
        ("memory", "The last reward was"),
        ("bandit", "Served: "),
        ("offline", '"mean_return": '),
    ],
)
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_pages_examples_run_in_order(page, expected, whole, capsys, monkeypatch):
    """A block that starts with a file's name is that file. Others are run."""
    text = (ROOT / f"docs/{page}.md").read_text()
    monkeypatch.syspath_prepend(Path.cwd())
    if not whole:
        text = re.sub(r"\b(\d0_000|\d000)\b", "150", text)  # steps
        text = re.sub(r"(episodes: |range\()\d00\b", r"\g<1>30", text)
        monkeypatch.setattr(
            "enndqn.cli.sweep.run_locally", lambda jobs, _: ((job, run_job(job)) for job in jobs)
        )
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if name := re.match(r"# (\w+\.\w+)\n", block):
            Path(name[1]).write_text(block)
        elif language == "python":
            exec(block, {})
        else:
            for line in block.splitlines():
                cli(line.removeprefix("python -m enndqn "))
    assert expected in capsys.readouterr().out


def test_every_setting_is_documented():
    settings, page = Arguments([]).settings(), (ROOT / "docs/settings.md").read_text()
    for section in ("env", "model", "checkpoint", "evaluation"):
        assert set(re.findall(rf"`{section}\.(?!csv)(\w+)`", page)) == set(settings[section])
    fixed = [*(f"env.{name}" for name in FIXED_ENV), *(f"model.{name}" for name in FIXED[1:])]
    assert all(f"`{name}`" in (ROOT / "docs/resuming.md").read_text() for name in fixed)


def test_the_documented_defaults_are_those_that_fit_uses():
    bare, named = (Arguments(flags).settings()["model"] for flags in ([], ["--config=paper"]))
    page = (ROOT / "docs/settings.md").read_text()
    rows = re.findall(r"^\| `model\.(\w+)` \| (.*?) \|(.*?)\|", page.replace(",", ""), re.M)
    assert len(rows) == len(bare)
    for name, default, other in rows[1:]:  # after the network
        told = [yaml.safe_load(each) for each in (default, other.strip() or default)]
        assert told == [bare[name], named[name]], name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\(([\w./]+)(?:#[\w-]+)?\)", text)]
    paths = [
        ROOT / path
        for path in re.findall(r"`((?:enndqn|envs|callbacks|benchmarks|tests)/[a-z_/.]+)`", text)
    ]
    assert [path for path in links + paths if not path.exists()] == []
    for link, anchor in re.findall(r"\]\(([\w./]*)#([\w-]+)\)", text):
        headings = re.findall(r"^#+ (.*)", (page.parent / (link or page.name)).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
