"""The `evaluate` command."""

import json
from pathlib import Path
from typing import Literal

import gymnasium
import numpy as np
import torch
from jsonargparse import ArgumentParser

from enndqn.agent.rollouts import MAX_EPISODE_STEPS, play
from enndqn.envs.recipe import Recipe, bsuite_experiment
from enndqn.errors import UserError, require_between
from enndqn.experiments import flags
from enndqn.policy import load


def evaluate(
    ckpt_path: str,
    episodes: int = 20,
    policy: Literal["greedy", "sampled"] = "greedy",
    seed: int = 0,
    max_episode_steps: int = MAX_EPISODE_STEPS,
    video: str | None = None,
) -> dict[str, object]:
    require_between("episodes", episodes, 1)
    require_between("seed", seed, 0)
    require_between("max_episode_steps", max_episode_steps, 1)
    loaded = load(Path(ckpt_path).expanduser())
    if loaded.environment is None:
        raise UserError(f"{ckpt_path} names no environment. Evaluate a run's checkpoint instead.")
    recipe = Recipe(**loaded.environment)
    torch.manual_seed(seed)  # for an environment that draws from it
    with recipe.make() if video is None else _recorded(recipe, Path(video)) as env:
        returns = play(loaded, env, episodes, seed, policy == "sampled", max_episode_steps)
    return {
        "env": recipe.id,
        "policy": policy,
        "episodes": episodes,
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
    }


def _recorded(recipe: Recipe, folder: Path) -> gymnasium.Env:
    if any(folder.glob("evaluation-episode-*.mp4")):
        raise UserError(f"{folder} already holds videos. Give --video another folder.")
    cannot = UserError(f"{recipe.id} cannot render rgb_array frames, so leave out --video.")
    if bsuite_experiment(recipe.id):
        raise cannot
    with recipe.make() as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise cannot
    try:
        return gymnasium.wrappers.RecordVideo(
            recipe.make(render_mode="rgb_array"),
            str(folder),
            lambda _: True,
            name_prefix="evaluation",
        )
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError("--video needs the video extra: pip install '.[video]'.") from error


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_function_arguments(evaluate)
    return parser


def main(arguments: list[str]) -> None:
    options = flags.parse(make_parser(), flags.expand(arguments, "evaluate"))
    torch.set_num_threads(1)
    print(json.dumps(evaluate(**options.as_dict())))
