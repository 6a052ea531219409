"""One Testbed problem, from its settings to its folder."""

import time
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentParser

from enndqn.errors import UserError, require_between
from enndqn.experiments.testbed.problem import Problem
from enndqn.experiments.testbed.training import Training
from enndqn.learning.flops import count_flops
from enndqn.networks import blueprint
from enndqn.runtime.cpu import TorchMode
from enndqn.runtime.seeds import derive
from enndqn.settings.flags import expand, last, parse
from enndqn.storage import files
from enndqn.storage.runs import RunFolder

PROBLEM = ("input_dim", "data_ratio", "temperature")


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="enndqn testbed", exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--help_all", action="help", help="Describe every setting.")
    parser.add_argument("--config", action="config")
    parser.add_argument("--input_dim", type=int, default=10, help="D, the inputs' dimension.")
    parser.add_argument("--data_ratio", type=int, default=10, help="Training points ÷ D.")
    parser.add_argument("--temperature", type=float, default=0.1, help="Divides the true logits.")
    parser.add_argument("--test_indices", type=int, default=1000, help="Indices in eq. 4's mean.")
    parser.add_argument("--test_draws", type=int, default=1000, help="Draws of τ test inputs.")
    parser.add_argument("--seed_everything", type=int, default=0, help="Picks the problem too.")
    parser.add_argument("--out", type=str | None, help="The folder for summary.json.")
    parser.add_class_arguments(Training, "model", instantiate=False)
    return parser


def testbed(arguments: list[str], redo_unfinished: bool = False) -> RunFolder:
    parser, flags = make_parser(), expand(arguments, "testbed")
    if last(flags, "model.enn") is None:
        flags = [*expand(["--config=testbed/epinet"], "testbed"), *flags]
    config = yaml.safe_load(
        parser.dump(parse(parser, flags, {"enn": blueprint.NETWORKS}), skip_unset=False)
    )
    config["model"]["enn"] = blueprint.describe(config["model"]["enn"])
    require_between("seed_everything", config["seed_everything"], 0, 2**32 - 1)
    require_between("test_indices", config["test_indices"], 1, 100_000)
    require_between("test_draws", config["test_draws"], 1)
    name, out = blueprint.NETWORKS.name(config["model"]["enn"]), config.pop("out")
    folder = (
        RunFolder(out)
        if out
        else RunFolder.new("testbed", name, f"seed{config['seed_everything']}")
    )
    with folder.claimed():
        if folder.summary.exists() or (folder.holds_run and not redo_unfinished):
            raise UserError(f"{folder.path} holds a run. Choose another folder with --out.")
        summary = {"env": "testbed", "enn": name} | _measure(config)
        files.write(folder.config, yaml.safe_dump({"command": "testbed"} | config, sort_keys=False))
        folder.write_summary(summary)
    return folder


def _measure(config: dict[str, Any]) -> dict[str, Any]:
    start, seed = time.monotonic(), config["seed_everything"]
    problem = Problem(config["input_dim"], config["data_ratio"], config["temperature"], seed)
    training = Training(**config["model"])
    torch.manual_seed(seed)  # for a user's network that ignores its generator
    with TorchMode(threads=1):
        learner = training.run(problem, seed)
        generator = torch.Generator().manual_seed(derive(seed, "test"))
        z = learner.enn.sample_index(config["test_indices"], generator)
        marginal, joint = problem.score(learner.enn, z, config["test_draws"])
    return {
        **{key: config[key] for key in PROBLEM},
        "seed": seed,
        "kl_marginal": marginal,
        "kl_joint": joint,
        "updates": learner.updates,
        "flops_per_update": count_flops(learner, training.batch_size),
        "finished": True,
        "seconds": round(time.monotonic() - start, 1),
    }
