"""The `evaluate` command."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
import torch
from jsonargparse import ArgumentParser

from enndqn.agent import rollouts
from enndqn.envs.recipe import Recipe, canonical_id
from enndqn.errors import UserError
from enndqn.loading import load
from enndqn.settings import flags

SHORTEST_SIDE = 200  # of a video, in pixels


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--ckpt_path", type=str, required=True)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--policy", type=Literal["greedy", "sampled"], default="greedy")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max_episode_steps", type=int, default=rollouts.MAX_EPISODE_STEPS)
    parser.add_argument("--video", type=str | None)
    parser.add_argument("--env.id", type=str | None)
    parser.add_argument("--env.kwargs", type=dict[str, Any] | None)
    parser.add_argument("--env.wrappers", type=list[str | dict[str, Any]] | None)
    parser.add_argument("--env.mnist_dir", type=str | None)
    return parser


def _recipe(own: dict[str, Any] | None, changes: dict[str, Any]) -> Recipe:
    """The policy's environment with these changes. Another id has none of its kwargs."""
    changes = {key: value for key, value in changes.items() if value is not None}
    if own is None and "id" not in changes:
        raise UserError("This policy names no environment. Give one with --env.id.")
    recipe = Recipe(**own) if own else Recipe(changes["id"])
    id = canonical_id(changes.get("id", recipe.id))
    kwargs = (recipe.kwargs if id == recipe.id else {}) | changes.get("kwargs", {})
    if changes.get("wrappers", recipe.wrappers) != recipe.wrappers:
        changes["wrapper_states"] = []
    changes |= {"id": id, "kwargs": kwargs}
    return replace(recipe, **changes)


class _VideoFrames(gymnasium.Wrapper):
    """Some games, such as MinAtar's, render a few pixels as floats, which a video shows black."""

    def render(self) -> Any:
        frame = np.asarray(self.env.render())
        if frame.dtype.kind in "fb" and frame.max() <= 1:
            frame = (frame * 255.0).round()
        zoom = -(-SHORTEST_SIDE // min(frame.shape[:2]))
        return frame.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)


def _recorded(recipe: Recipe, folder: Path) -> gymnasium.Env:
    folder = folder.expanduser()
    if any(folder.glob("evaluation-episode-*.mp4")):
        raise UserError(f"{folder} already holds videos. Give --video another folder.")
    cannot = UserError(f"{recipe.id} cannot render rgb_array frames, so leave out --video.")
    if recipe.experiment:
        raise cannot
    with recipe.make() as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise cannot
    try:
        return gymnasium.wrappers.RecordVideo(
            _VideoFrames(recipe.make(render_mode="rgb_array")),
            str(folder),
            lambda _: True,
            name_prefix="evaluation",
        )
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError("--video needs the video extra: pip install '.[video]'.") from error


def main(arguments: list[str]) -> None:
    options = flags.parse(make_parser(), flags.expand(arguments, "evaluate"))
    torch.set_num_threads(1)
    policy = load(options.ckpt_path)
    recipe = _recipe(policy.environment, options.env.as_dict())
    torch.manual_seed(options.seed)  # for an environment that draws from it
    with recipe.make() if options.video is None else _recorded(recipe, Path(options.video)) as env:
        limits = {"seed": options.seed, "max_episode_steps": options.max_episode_steps}
        figures = rollouts.evaluate(policy, env, options.episodes, mode=options.policy, **limits)
    print(json.dumps(figures | {"env": recipe.id}))
