import os
import re
from pathlib import Path

import pytest
import torch

from enndqn.errors import UserError
from enndqn.storage import checkpoints
from tests.driving import QUICK, checkpoint, cli, fit, snapshot


@pytest.fixture
def refusal(capsys):
    """The message of a command that must fail briefly, and leave every file as it was."""

    def run(line):
        before = snapshot(".")
        with pytest.raises(SystemExit) as stopped:
            cli(line)
        message = capsys.readouterr().err
        assert stopped.value.code == 1
        assert len(message.splitlines()) <= 6
        assert snapshot(".") == before
        return message

    return run


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("fitt", "Did you mean fit?"),
        ("fit --env.id cach/0", "Did you mean catch/0?"),
        ("fit --env.id CartPol-v1", "Did you mean CartPole-v1?"),
        ("fit --env.id nowhere:Maze-v0", "No module named 'nowhere'"),
        ("fit --config bsuite/epinett", "Did you mean bsuite/epinet?"),
        ("fit --config testbed/mlp", "a config of `testbed`"),
        ("fit --model.discont 0.9", "Did you mean model.discount?"),
        ("fit --max_episodes 5", "Did you mean env.max_episodes?"),
        ("fit --model.enn.indx_dim 4", "Did you mean index_dim?"),
        ("fit --model.enn epinett", "Did you mean epinet?"),
        ("fit catch/0", "--name value"),
        ("fit --env.kwargs '{depth: 3}'", "does not take env.kwargs"),
        ("fit --env.wrappers [os.system]", "not a gymnasium.Wrapper"),
        ("fit --model.action_levels 4", "action_levels must be odd"),
        ("fit --model.enn.index_dim 1e9", "index_dim must be from 1 to 1000"),
        ("fit --model.enn.hidden [1000000,1000000]", "A layer of the network would take"),
        ("fit --model.enn hypermodel --model.enn.hidden [1000000,1000000]", "A layer of the"),
        ("fit --model.n_steps 1e9", "model.n_steps must be from 1 to 1000"),
        ("fit --model.batch_size 1e6 --model.num_indices 1e5", "An update would take"),
        ("fit --model.exploration ucb --model.exploration.bta 1", "Did you mean beta?"),
        ("fit --model.optimizer.momentum 0.9", "needs a class in model.optimizer"),
        ("fit --config neural_bandit/mlp --env.id catch/0", "cross_entropy needs observations"),
        ("fit --model.freeze_torso true", "needs a model.torso"),
        ("fit --model.discount 1.5", "model.discount must be from 0 to 1"),
        ("fit --model.discount .nan", "model.discount"),
        ("fit --model.learning_rate 0", "model.learning_rate must be above 0"),
        ("fit --model.batch_size 0", "model.batch_size must be"),
        ("fit --model.batch_size 1.5", "model.batch_size: Expected int"),
        ("fit --env.max_episodes many", "env.max_episodes: Expected int or null. Got value: many"),
        ("fit --model.enn.index_dim four", "index_dim"),
        ("fit --model.enn.hidden null", "model.enn.hidden needs a value"),
        ("fit --model.loss cross_entropy", "such as neural_bandit/epinet"),
        ("fit --model.enn.hidden [0]", "hidden width must be at least 1"),
        ("fit --model.enn dropout --model.enn.rate 1", "rate must be from 0"),
        ("fit --env.max_episodes 0", "env.max_episodes must be at least 1"),
        ("fit --env.id bsuite/deep_sea-v0 --env.kwargs '{size: -3}'", "env.kwargs"),
        ("fit --env.id bsuite/deep_sea-v0 --env.kwargs '{size: 0}'", "env.kwargs"),
        ("fit --seed_everything -1", "seed_everything must be from 0"),
        ("fit --model.replay_size 1e12", "The replay would take 40,000.0 GB"),
        ("fit --trainer.precision 16-mixed", "trainer.precision must be"),
        ("fit --trainer.precision bf16-mixed", "needs --model.compile false"),
        (
            "fit --trainer.accumulate_grad_batches 2",
            "trainer.accumulate_grad_batches does not apply",
        ),
        ("fit --trainer.max_epochs 3", "trainer.max_epochs does not apply"),
        ("fit --trainer.strategy ddp_spawn", "trainer.strategy must be auto or ddp"),
        ("fit --trainer.accelerator abacus", "abacus"),
        ("fit --ckpt_path last", "needs the run folder"),
        ("fit --ckpt_path nowhere/checkpoints/last.ckpt", "no checkpoint at"),
        ("evaluate --ckpt_path nothing.ckpt", "no checkpoint at"),
        ("testbed --temperature 0", "temperature must be above 0"),
        ("testbed --input_dim 1e6", "must be from 1 to"),
        ("sweep --configs [bsuite/mlp] --envs [cach/0]", "Did you mean catch/0?"),
        ("report nowhere", "holds no runs"),
    ],
)
def test_a_mistake_gets_a_short_message(line, expected, refusal):
    assert expected in refusal(line)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"model:\n  discont: 0.5\n", "Did you mean model.discount?"),
        (b"model: [1\n", "not valid YAML"),
        (b"- 1\n", "must hold settings"),
        (b"", "must hold settings"),
        ("seed_everything: 1".encode("utf-16"), "UTF-8"),
        (b"model:\n  discount: 0,9\n", "model.discount"),
        (b"env: !!python/object/apply:os.mkdir [made]\n", "not valid YAML"),
    ],
)
def test_a_bad_config_file_is_named(content, expected, refusal):
    Path("mine.yaml").write_bytes(content)
    assert expected in refusal("fit --config mine.yaml")
    assert not Path("made").exists()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_bad_checkpoint_is_named_and_never_executed(refusal):
    fit("run", f"{QUICK} --trainer.max_steps 1").agent.policy().save("policy.ckpt")
    whole = Path("run/checkpoints/last.ckpt").read_bytes()
    middle = len(whole) // 2
    Path("cut.ckpt").write_bytes(whole[:middle])
    Path("flipped.ckpt").write_bytes(whole[:middle] + b"\xff" * 300 + whole[middle + 300 :])
    Path("empty.ckpt").touch()
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save(checkpoint("run") | {"format_version": 99}, "newer.ckpt")
    torch.save(checkpoint("run") | {"extra": Trap()}, "pickled.ckpt")
    for name, expected in {
        "cut.ckpt": "cut off",
        "flipped.ckpt": "damaged",
        "empty.ckpt": "cut off",
        "foreign.ckpt": "not an enndqn checkpoint",
        "newer.ckpt": "format 99.*Upgrade",
        "pickled.ckpt": "pickled objects",
        "policy.ckpt": "not a whole run",
        "run": "Did you mean run/checkpoints/last.ckpt",
    }.items():
        assert re.search(expected, refusal(f"fit --ckpt_path {name}"))
    assert not Path("sprung").exists()


def test_an_unwritable_folder_is_named(refusal):
    Path("file").touch()  # unlike permissions, this stops root too
    assert "Cannot write to file/run" in refusal("fit --trainer.default_root_dir file/run")


def test_no_flipped_bit_in_a_checkpoints_directory_gives_wrong_weights():
    saved = {"format_version": checkpoints.FORMAT, "enndqn": torch.arange(9.0)}
    checkpoints.write(saved, path := Path("a.ckpt"))
    whole, refused = path.read_bytes(), 0
    entry = whole.rindex(b"PK\x01\x02", 0, whole.rindex(b"/data/0"))
    for place in [*range(entry, entry + 60), *range(len(whole) - 98, len(whole))]:
        for bit in range(8):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
            try:
                assert checkpoints.read(path)["enndqn"].equal(saved["enndqn"]), (place - entry, bit)
            except UserError as error:
                assert "damaged" in str(error)
                refused += 1
    assert refused > 300
