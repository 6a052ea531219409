"""Installed copies, run from a folder that has its own `envs/` and `callbacks.py`."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.driving import ROOT, python, summary

PACKAGED = ["enndqn", "envs", "callbacks", "configs"]
PIP = "--quiet --no-deps --no-build-isolation --no-index"


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    for name in PACKAGED:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def assert_trains(requirement, *command):
    site, project = Path("site").absolute(), Path("project")
    assert python(f"-m pip install {PIP} --target {site} {requirement}").returncode == 0
    (project / "envs").mkdir(parents=True)
    (project / "envs/__init__.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')"
    )
    (project / "callbacks.py").write_text("raise RuntimeError('the user\\'s own')")
    options = {"cwd": project, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert (
        python("-c 'import enndqn; print(enndqn.__path__)'", **options).stdout
        == f"{[str(site / 'enndqn')]}\n"
    )
    flags = "fit --config bsuite/epinet --env.id envs:Mine-v0 --model.compile false"
    flags += " --trainer.max_steps 3"
    subprocess.run(
        [*command, *flags.split(), "--trainer.default_root_dir=run"], check=True, **options
    )
    assert summary(project / "run")["updates"] == 3


def test_the_wheel_holds_every_file_and_trains(source):
    expected = {
        path.relative_to(source).as_posix().removeprefix("enndqn/")
        for name in PACKAGED
        for path in (source / name).rglob("*.*")
    }
    assert python(f"-m pip wheel {PIP} {source}").returncode == 0
    (wheel,) = Path().glob("enndqn-*.whl")
    names = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name]
    assert set(names) == {f"enndqn/{name}" for name in expected}
    assert_trains(wheel, sys.executable, "-m", "enndqn")


@pytest.mark.slow
def test_a_git_url_installs_a_script_that_trains(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "test"]):
        subprocess.run(["git", *arguments], cwd=source, check=True)
    assert_trains(f"git+{source.as_uri()}", Path("site/bin/enndqn").absolute())
