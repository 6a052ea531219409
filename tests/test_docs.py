"""The docs' examples run, and their tables match the code."""

import re
from pathlib import Path

import pytest

from enndqn.agent.settings import FIXED
from enndqn.experiments.fit.arguments import Arguments
from enndqn.experiments.fit.resume import FIXED as FIXED_ENV
from tests.driving import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("environments", '"mean_return": 1.0'),
        ("networks", '"enn": "Heads"'),
        ("python", '"policy": "sampled"'),
        ("resuming", "40 episodes"),
        ("experiments", "report/index.html"),
    ],
)
def test_a_pages_examples_run_in_order(page, expected, capsys):
    """A block that starts with a file's name is that file. Others are run."""
    text = (ROOT / f"docs/{page}.md").read_text()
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
        assert set(re.findall(rf"`{section}\.(\w+)`", page)) == set(settings[section])
    fixed = [*(f"env.{name}" for name in FIXED_ENV), *(f"model.{name}" for name in FIXED[1:])]
    assert all(f"`{name}`" in (ROOT / "docs/resuming.md").read_text() for name in fixed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\(([\w./]+)(?:#[\w-]+)?\)", text)]
    paths = [
        ROOT / path
        for path in re.findall(r"`((?:enndqn|envs|callbacks|benchmarks|tests)/[a-z_/.]+)`", text)
    ]
    assert [path for path in links + paths if not path.exists()] == []
