"""How a run's cost grows with the size of its observations and with its length."""

import tempfile
from pathlib import Path

import numpy as np
import psutil

from benchmarks.scores import record
from benchmarks.timing import Rounds, peer, prepare, time_fit
from enndqn.agent.settings import Settings
from enndqn.callbacks.checkpointer import Checkpointer
from enndqn.envs.copies import Copy, Step
from enndqn.envs.recipe import Recipe
from enndqn.heads import Heads
from enndqn.replay.ring import Replay
from enndqn.storage import checkpoints

CATCH = ["--config=bsuite/epinet", "--env.id=catch/0", "--trainer.accelerator=cpu"]


def observation_size() -> None:
    yardstick, costs = peer(CATCH), []
    for env_id in ("deep_sea/5", "deep_sea/20"):
        rounds = Rounds(500, yardstick)
        time_fit(["--config=bsuite/epinet", f"--env.id={env_id}"], rounds, count=7)
        costs.append(1 / np.median(rounds.speedups))
    record("scaling", "a step on DeepSea 50 ÷ one on DeepSea 20", costs[1] / costs[0])


def run_length() -> None:
    """The replay is full after the first tenth."""
    rounds = Rounds(1000, peer(CATCH, steps=50))
    run = time_fit([*CATCH, "--env.max_episodes=20000"], rounds, 100)
    for name, part in (("first", slice(10)), ("last", slice(-10, None))):
        tenth = f"the {name} tenth of 100,000 steps of catch/0"
        record("scaling", f"speed ÷ SB3's, in {tenth}", rounds.speedups[part])
        record("scaling", f"resident MB after {tenth}", rounds.memory[part][-1] / 1e6)
    (saver,) = (each for each in run.trainer.checkpoint_callbacks if isinstance(each, Checkpointer))
    share = saver.seconds_saving / (sum(rounds.ours) * rounds.steps)
    record("scaling", "percent of that run spent on checkpoints", 100 * share)


def large_replay(transitions: int = 1_000_000) -> None:
    env = Copy(Recipe("bsuite/deep_sea-v0", {"size": 100}).make(), seed=0)
    observation, before = env.begin(), psutil.Process().memory_info().rss
    heads = Heads(env.spaces.choices.heads)
    replay = Replay(Settings(replay_size=transitions), env.spaces.size, [], heads, 1, 0)
    for action in np.random.default_rng(0).integers(2, size=transitions).tolist():
        step = env.advance(action)
        assert isinstance(step, Step)
        replay.add(0, observation, action, step.reward, step.reached)
        observation = step.current
    grown = psutil.Process().memory_info().rss - before
    with tempfile.TemporaryDirectory() as scratch:
        checkpoints.write(checkpoints.pack(replay.state_dict()), path := Path(scratch, "replay"))
        saved = path.stat().st_size
    for place, size in (("memory", grown), ("a checkpoint", saved)):
        record("scaling", f"MB of {transitions:,} DeepSea 100 transitions in {place}", size / 1e6)


if __name__ == "__main__":
    prepare()
    large_replay()
    observation_size()
    run_length()
