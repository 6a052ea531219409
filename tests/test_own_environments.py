"""Environments as people write them."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils.data import default_collate

import enndqn
from enndqn import ENNDQN, Collector, UserError
from enndqn.envs.actions import Actions
from enndqn.envs.copies import Copy
from enndqn.envs.recipe import Recipe, canonical_id
from enndqn.runtime.console import quieten
from enndqn.storage.runs import RunFolder
from tests.driving import PLAIN, QUICK, SMALL, assert_same_run, cli, episodes, fit, resume, train
from tests.toy_envs import Scripted


def scripted(**own):
    return partial(gymnasium.make, "Toy/Scripted-v0", disable_env_checker=True, **own)


def trained(make, steps=30, **settings):
    trainer = train(ENNDQN.recommended(**SMALL | settings), Collector(make), max_steps=steps)
    trainer.save_checkpoint("a.ckpt")
    return enndqn.load("a.ckpt"), trainer.callbacks[0].tally


def forbid_the_cue(env):
    return np.arange(2) != env.cue


MASKS = {
    "info": {"info": lambda env: {"action_mask": forbid_the_cue(env)}},
    "method": {"action_masks": forbid_the_cue},
    "key": {
        "observation_space": spaces.Dict(
            x=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(2)
        ),
        "show": lambda env: {"x": np.float32([0]), "action_mask": np.int8(forbid_the_cue(env))},
    },
}


@pytest.mark.parametrize("kind", MASKS)
def test_each_kind_of_mask_holds_in_training_in_evaluation_and_in_an_export(kind):
    """Only the illegal action pays."""
    make = scripted(**MASKS[kind])
    policy, tally = trained(make)
    assert tally.total_return == enndqn.evaluate(policy, make, mode="sampled")["mean_return"] == 0
    env = make()
    seen = [(env.reset(seed=seed)[0], forbid_the_cue(env.unwrapped)) for seed in range(8)]
    observations, masks = default_collate(seen)
    inputs = (observations,) if kind == "key" else (observations, masks)
    actions = torch.export.export(policy, inputs).module()(*inputs)
    assert actions.tolist() == masks.long().argmax(1).tolist()


@pytest.mark.parametrize(
    ("space", "rest"),
    [
        (spaces.MultiDiscrete([[2, 3]], start=[[0, -5]]), [-4]),
        (spaces.MultiBinary(3), [1, 0]),
    ],
)
def test_actions_of_several_entries_are_learned(space, rest):
    def pay(env, action):
        return float(np.mean(action.ravel() == [env.cue, *rest]))

    policy, _ = trained(scripted(action_space=space, pay=pay), 500, epsilon=0.3)
    actions = [policy.act([cue]) for cue in (0, 1)]
    assert [each.ravel().tolist() for each in actions] == [[0, *rest], [1, *rest]]
    assert all(map(space.contains, actions))
    assert np.array_equal(policy(torch.tensor([[0.0], [1.0]])), actions)


@pytest.mark.parametrize(
    "mask",
    [
        [0, 1, 1, 0, 1],
        (np.int8([0, 1]), np.int8([1, 0, 1])),
        [[0, 0, 0], [1, 0, 1]],
        [0, 0, 0, 1, 0, 1],
    ],
)
def test_a_mask_may_list_each_entrys_values_or_the_combinations(mask):
    actions = Actions.of(spaces.MultiDiscrete([2, 3]))
    (legal,) = actions.legal(actions.check_masks(mask)[None])
    assert [actions.decode(each).tolist() for each in legal.nonzero()[0]] == [[1, 0], [1, 2]]
    assert actions.encode([1, 2]) == 5


FRAMES = spaces.Box(0, 255, (8, 8, 1), np.uint8)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"observation_space": FRAMES, "show": lambda _: np.full((8, 8, 1), 0.9)}, "is uint8"),
        ({"observation_space": FRAMES, "show": lambda _: np.full((8, 8, 1), 300)}, "is uint8"),
        ({"observation_space": spaces.Discrete(2), "show": lambda _: 0.5}, "holds 0.5"),
        ({"observation_space": spaces.Dict(fuel=FRAMES), "show": lambda _: {}}, "fuel is missing"),
        ({"show": lambda _: None}, "must hold numbers, not None"),
        ({"show": lambda _: np.float64([1e300])}, "infinite, as float32"),
        ({"step": lambda env, _: (env.show(), 0.0, True, {})}, "terminated, truncated, info"),
        ({"step": lambda env, _: None}, "step must return"),
        ({"step": lambda env, _: (env.show(), 0.0, True, False, None)}, "info must be a dict"),
        (
            {"step": lambda env, _: (env.show(), 0, [1, 0], False, {})},
            "terminated must be a single",
        ),
        ({"reset": lambda env: (np.zeros(1), {})}, r"reset\(seed="),
        ({"reset": lambda env, **_: np.zeros(2)}, r"must return \(observation, info\)"),
        ({"pay": lambda *_: np.ones(2)}, "reward must be a single value"),
        ({"pay": lambda *_: None}, "reward must be a single value"),
        ({"info": lambda _: {"action_mask": [0, -np.inf]}}, "0 for illegal and 1 for legal"),
        ({"info": lambda _: {"action_mask": [1]}}, r"must be \(2,\)"),
        ({"action_space": spaces.MultiBinary(600)}, "600 entries"),
    ],
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_breach_of_the_contract_is_named_without_a_traceback(own, message, wrapped):
    with pytest.raises(UserError, match=message) as raised:
        trained(scripted(**own) if wrapped else partial(Scripted, **own))
    assert "Traceback" not in str(raised.value)


def test_what_differs_from_its_space_only_in_type_is_read_rightly():
    own = {"pay": lambda *_: np.array([2.0]), "show": lambda _: np.full((8, 8, 1), 255.0)}
    copy = Copy(Scripted(observation_space=FRAMES, **own), seed=0)
    assert (copy.begin().pixels.min(), copy.advance(0).reward) == (255, 2)


def test_a_regret_of_nan_leaves_valid_json():
    assert trained(scripted(info=lambda _: {"regret": np.nan}))[1].total_regret is None
    RunFolder("run").write_summary({"total_regret": np.inf})
    assert json.loads(Path("run/summary.json").read_text()) == {"total_regret": None}


class Counts(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = {}

    def reward(self, reward):
        self.seen[np.float32(reward),] = count = self.seen.get((reward,), 0) + 1
        return reward + 1 / count


@pytest.mark.parametrize("subprocesses", [False, True])
def test_what_wrappers_have_learned_reaches_a_resumed_run_and_every_policy(subprocesses):
    wrappers = f"[gymnasium.wrappers.NormalizeObservation,{__name__}.Counts]"
    task = f"--env.id Toy/Walk-v0 --env.wrappers {wrappers} --env.subprocesses {subprocesses}"
    task += f" {QUICK} --evaluation.every_n_steps 30 --evaluation.episodes 1 --trainer.max_steps"
    fit("unbroken", f"{task} 30")
    fit("run", f"{task} 9")
    resume("run", "--trainer.max_steps 30")
    assert_same_run("unbroken", "run")
    for name in ("last", "best"):
        env = enndqn.load(f"run/checkpoints/{name}.ckpt").make_env()
        env.reset(seed=0)
        statistics = env.get_wrapper_attr("obs_rms")
        assert statistics.mean[1] == pytest.approx(50, abs=15)
        assert statistics.count == pytest.approx(1 + 50 + len(episodes("run")), abs=0.1)


def test_copies_that_use_numpys_global_generator_differ_resume_and_evaluate_alike(capsys):
    task = f"--env.id Toy/Dice-v0 {QUICK} --env.num_envs 2 --env.subprocesses true"
    fit("unbroken", f"{task} --trainer.max_steps 9")
    fit("run", f"{task} --trainer.max_steps 4")
    resume("run", "--trainer.max_steps 9")
    assert_same_run("unbroken", "run")
    assert episodes("run")["return"].is_unique
    for _ in range(2):
        np.random.random()
        cli("evaluate --ckpt_path run/checkpoints/last.ckpt --episodes 3")
    first, second = capsys.readouterr().out.splitlines()
    assert first == second


def test_an_evaluation_that_does_not_end_says_so(capsys, monkeypatch):
    quieten()
    monkeypatch.setattr("enndqn.agent.rollouts.LONG_EPISODE", 3)
    policy = fit("run", f"--env.id Toy/Drip-v0 {QUICK} --trainer.max_steps 1").agent.policy()
    enndqn.evaluate(policy, policy.make_env().unwrapped, 2, max_episode_steps=9)
    notices = capsys.readouterr().err
    assert notices.count("has not ended in 3 steps") == 1
    assert "2 of 2 episodes were cut off at 9 steps" in notices


def test_an_id_with_no_version_is_the_latest():
    assert canonical_id("cartpole") == "CartPole-v1"
    assert canonical_id("minatar.gym:MinAtar/Breakout") == "minatar.gym:MinAtar/Breakout-v1"


def test_a_list_in_yaml_is_the_tuple_that_a_wrapper_wants():
    resize = {"class_path": "gymnasium.wrappers.ResizeObservation", "init_args": {"shape": [4, 4]}}
    env = Recipe("Toy/Cue-v0", {"kind": "pixels"}, [resize]).make()
    assert env.reset(seed=0)[0].shape == (4, 4, 3)


@pytest.mark.parametrize(
    "flags",
    [
        "--config minatar --env.steps_per_update 9",
        f"--config atari --env.id ALE/Breakout-v5 {PLAIN} --env.steps_per_update 80 "
        "--model.replay_size 50",
    ],
)
def test_the_shipped_games_train_and_resume_exactly(flags):
    task = f"{flags} {QUICK} --model.batch_size 2 --model.epsilon 1 --trainer.max_steps"
    fit("unbroken", f"{task} 6")
    assert fit("run", f"{task} 4").collector.tally.episodes
    resume("run", "--trainer.max_steps 6")
    assert_same_run("unbroken", "run")


def test_an_atari_episode_does_not_load_the_rom_again(monkeypatch):
    env, loads = Recipe.of("ALE/Breakout-v5", None, None, None).make(), []
    monkeypatch.setattr(env.unwrapped, "load_game", lambda: loads.append(1))
    for seed in range(3):
        env.reset(seed=seed)
    assert len(loads) == 1


@pytest.mark.parametrize("kind", ["dict", "pixels"])
@pytest.mark.slow
def test_an_onnx_export_acts_as_the_policy_does_on_any_batch(kind):
    import onnxruntime

    policy, _ = trained(partial(gymnasium.make, "Toy/Cue-v0", kind=kind, start=7), 100)
    env = gymnasium.make("Toy/Cue-v0", kind=kind)
    seen = [env.reset(seed=seed)[0] for seed in range(9)]
    example, batch = default_collate(seen[:2]), default_collate(seen)
    leaves, tree = torch.utils._pytree.tree_flatten(example)
    shapes = tree.unflatten([{0: torch.export.Dim.DYNAMIC}] * len(leaves))
    torch.onnx.export(
        policy.eval(), (), "a.onnx", kwargs={"observations": example}, dynamic_shapes=(shapes,)
    )
    model = onnxruntime.InferenceSession("a.onnx")
    inputs = zip(model.get_inputs(), torch.utils._pytree.tree_leaves(batch), strict=True)
    (actions,) = model.run(None, {each.name: tensor.numpy() for each, tensor in inputs})
    assert actions.tolist() == list(map(policy.act, seen))
    assert len(set(actions)) > 1


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((torch.zeros(1),), r"must be \(batch, 1\)"),
        ((torch.full((1, 1), torch.nan),), "NaN"),
        ((torch.zeros(1, 1), torch.ones(1, 3)), r"must be \(2,\)"),
        ((torch.zeros(1, 1), torch.zeros(1, 2)), "allows no action"),
    ],
)
def test_a_policy_names_what_is_wrong_with_a_batch(inputs, message):
    with pytest.raises(UserError, match=message):
        enndqn.Agent(Scripted.observation_space, Scripted.action_space).policy()(*inputs)
