"""Starting from recorded transitions."""

import logging
import re
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from torch.utils._pytree import tree_flatten_with_path, tree_map

import enndqn
from enndqn import Agent, UserError
from enndqn.logs.steps import OPTIONAL, REQUIRED
from tests.driving import QUICK, SMALL, assert_same_run, fit, resume, summary
from tests.toy_envs import CUE_SPACES, Cue, Doors, Walk


def played(env, steps):
    """Random play, as arrays."""
    rng, rows, done = np.random.default_rng(0), [], True
    for step in range(steps):
        if done:
            seen, info = env.reset(seed=step)
        mask = info.get("action_mask", np.ones(env.action_space.n))
        action = rng.choice(mask.nonzero()[0])
        reached, reward, done, _, info = env.step(action)
        rows.append(
            (seen, action, reward, reached, done, False, mask, info.get("action_mask", mask))
        )
        seen = reached
    columns = tree_map(lambda *each: np.stack(each), *rows)
    return dict(zip(REQUIRED + OPTIONAL[:2] * isinstance(env, Doors), columns, strict=False))


def save(arrays, path="logs.npz"):
    leaves, _ = tree_flatten_with_path(arrays)
    names = (".".join(str(getattr(k, "key", getattr(k, "idx", 0))) for k in p) for p, _ in leaves)
    np.savez(path, **{name: array for name, (_, array) in zip(names, leaves, strict=True)})


def agent_for(env, **settings):
    return Agent(env.observation_space, env.action_space, **SMALL | settings)


@pytest.mark.parametrize("kind", CUE_SPACES)
def test_logs_alone_teach_each_kind_of_observation(kind):
    plain = kind in ("pixels", "mixed")
    agent = agent_for(env := Cue(kind), compile=not plain, learning_rate=5e-3, average_over=0)
    agent.add_transitions(**played(env, 100))
    for _ in range(80 if plain else 300):
        agent.update()
    assert enndqn.evaluate(agent.policy(), env)["mean_return"] == 1


@pytest.mark.parametrize("kind", ["tuple", "dict", "mixed"])
def test_a_file_holds_an_array_for_each_part(kind):
    save(arrays := played(Cue(kind), 30))
    line = f"--env.id Toy/Cue-v0 --env.kwargs '{{kind: {kind}}}' --trainer.max_steps 0"
    ours, theirs = fit("run", f"{QUICK} {line} --data logs.npz").agent, agent_for(Cue(kind))
    theirs.add_transitions(**arrays)
    assert ours.replay.held().reward.tolist() == arrays["rewards"].tolist()
    np.testing.assert_array_equal(
        ours.replay.inputs(ours.replay.newest(30)), theirs.replay.inputs(theirs.replay.newest(30))
    )


def test_the_target_honours_logged_masks():
    settings = {"discount": 1.0, "advantage": 0.0, "n_steps": 1, "prior_scale": 0.1}
    agent = agent_for(Doors(), batch_size=64, **settings)
    agent.add_transitions(**played(Doors(), 600))
    for _ in range(1500):
        agent.update()
    assert agent.policy().q_values(0).mean(0)[:2] == pytest.approx([5 / 6] * 2, abs=0.06)


def test_logs_outlive_the_replay_and_set_the_scales():
    agent = agent_for(Walk(), replay_size=200, n_steps=1, batch_size=4000)
    arrays = played(Walk(), 10)
    agent.add_transitions(**arrays | {"rewards": np.full(10, 7.0)})
    assert agent.scales.units.unit == 7 and agent.scale.standardises
    for _ in range(500):
        agent.observe([0, 1], 0, 0.0, [1, 1], True, False)
    assert (agent.sample().reward == 1).float().mean() == pytest.approx(0.1, abs=0.025)


def test_a_run_with_logs_resumes_exactly_without_the_file():
    save(played(Walk(), 40))
    line = f"{QUICK} --env.id Toy/Walk-v0 --model.replay_size 20 --data logs.npz"
    fit("whole", f"{line} --trainer.max_steps 80")
    fit("halves", f"{line} --trainer.max_steps 35")
    Path("logs.npz").unlink()
    resume("halves", "--trainer.max_steps 80")
    assert_same_run("whole", "halves")
    assert summary("whole")["env_steps"] == 80  # with no warm-up of its own


def spoilt(name, row, value):
    def change(arrays):
        arrays[name] = list(arrays[name])
        arrays[name][row] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoilt("actions", 3, 9), "Row 3 .*action 9"),
        (spoilt("actions", 2, 3), "Row 2 .*illegal"),
        (spoilt("observations", 5, [0, 1]), r"Row 5 .*shape \(2,\)"),
        (spoilt("rewards", 7, np.nan), "Row 7 .*nan"),
        (lambda arrays: arrays.update(rewards=arrays["rewards"][1:]), "rewards has 9 rows.*10"),
        (lambda arrays: arrays.pop("truncations"), "lacks truncations"),
        (lambda arrays: arrays.update(reward=arrays.pop("rewards")), "reward.*rewards"),
    ],
)
def test_bad_data_is_named_and_none_of_it_is_kept(change, message):
    change(arrays := played(Doors(), 10))
    with pytest.raises(UserError, match=message):
        (agent := agent_for(Doors())).add_transitions(**arrays)
    assert agent.replay.is_empty and agent.steps == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [("pickled.npz", "plain arrays"), ("absent.npz", "absent.npz"), ("no/such-v0", "Minari")],
)
def test_a_bad_file_leaves_no_run(source, message, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "datasets")
    np.savez("pickled.npz", observations=np.array([{}], object))
    with pytest.raises((UserError, FileNotFoundError), match=re.escape(message)):
        fit("run", f"--env.id Toy/Walk-v0 --trainer.max_steps 1 --data {source}")
    assert not Path("run/config.yaml").exists()


def test_a_minari_dataset_gives_its_steps_and_masks(monkeypatch, tmp_path):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr(logging.root, "handlers", [])
    env, rewards, episodes = gymnasium.make("Toy/Doors-v0"), [], []
    for episode in range(12):
        (first, info), actions = env.reset(seed=episode), [0, 1 + episode % 2]
        seen, paid, terminations, truncations, infos = map(
            list, zip(*map(env.step, actions), strict=True)
        )
        steps = {"rewards": paid, "terminations": terminations, "truncations": truncations}
        masks = {"action_mask": np.array([each["action_mask"] for each in [info, *infos]])}
        episodes.append(
            EpisodeBuffer(observations=[first, *seen], actions=actions, infos=masks, **steps)
        )
        rewards += paid
    with warnings.catch_warnings(action="ignore"):  # that it names no author
        minari.create_dataset_from_buffers("doors/random-v0", episodes, env)
    line = f"{QUICK} --env.id Toy/Doors-v0 --trainer.max_steps 0 --data doors/random-v0"
    replay = fit("run", line).agent.replay
    assert replay.held().reward.tolist() == pytest.approx(rewards)
    masks = replay.batch(replay.draw()).masks
    assert masks[:, 1].all() and not masks.all()
