"""The Python API, the policy that a user takes away, and `evaluate`."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import lightning
import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

import enndqn
from enndqn.networks import Epinet
from enndqn.networks.sparse import densify
from tests.driving import PLAIN, QUICK, assert_same_run, cli, curves, fit, python, resume, summary
from tests.toy_envs import CUE_SPACES
from tests.toy_networks import Features


def evaluate(capsys, line):
    cli(f"evaluate --ckpt_path {line}")
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def cues(count=12, **kwargs):
    env = gymnasium.make("Toy/Cue-v0", **kwargs)
    return [(env.reset(seed=seed)[0], env.unwrapped.cue) for seed in range(count)]


def train(max_steps, ckpt_path=None, **agent):
    agent = enndqn.ENNDQN(**agent)
    callbacks = [enndqn.Collector("Toy/Cue-v0")]
    trainer = lightning.Trainer(
        max_steps=max_steps, callbacks=callbacks, accelerator="cpu", devices=1
    )
    trainer.fit(agent, ckpt_path=ckpt_path)
    return agent, trainer


def test_a_plain_trainer_trains_saves_and_resumes_exactly():
    enn = partial(Epinet, index_dim=4)
    train(20, enn=enn)[1].save_checkpoint("early.ckpt")
    (resumed, _), (unbroken, _) = train(150, "early.ckpt", enn=enn), train(150, enn=enn)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    assert all(resumed.policy().act(observation) == cue for observation, cue in cues())
    with pytest.raises(enndqn.UserError, match=r"model.enn.init_args.index_dim cannot change"):
        train(30, "early.ckpt", enn=partial(Epinet, index_dim=3))


def test_an_agent_needs_a_collector():
    with pytest.raises(enndqn.UserError, match="add a Collector"):
        lightning.Trainer(max_steps=1, accelerator="cpu").fit(enndqn.ENNDQN())


@pytest.mark.parametrize("frozen", [False, True])
def test_a_torso_made_in_python_loads_into_one_like_it(frozen):
    policy = train(3, torso=Features(), freeze_torso=frozen, compile=False)[0].policy()
    policy.save("policy.pt")
    with pytest.raises(enndqn.UserError, match="torso made in Python"):
        enndqn.load("policy.pt")
    observation = cues()[0][0]
    loaded = enndqn.load("policy.pt", torso=Features())
    assert np.array_equal(loaded.q_values(observation), policy.q_values(observation))


def test_a_policy_and_its_export_act_in_a_new_process_as_the_agent_did():
    agent = fit("run", "--config bsuite/epinet --env.id catch/0 --env.max_episodes 60").agent
    boards = densify(agent.replay.inputs(agent.replay.newest(50)), 50)
    expected = agent.enn(boards, agent.policy().indices).mean(0).argmax(-1).tolist()
    boards = boards.view(50, 10, 5)
    policy = enndqn.load("run/checkpoints/last.ckpt")
    policy.save("policy.pt")
    batch = {"observations": {0: torch.export.Dim.AUTO}}
    torch.export.save(
        torch.export.export(policy, (boards[:2],), dynamic_shapes=batch), "policy.pt2"
    )
    torch.save(boards, "boards.pt")
    Path("use.py").write_text(
        "import sys, torch\n"
        "boards = torch.load('boards.pt')\n"
        "print(torch.export.load('policy.pt2').module()(boards).tolist())\n"
        "import enndqn\n"
        "policy = enndqn.load('policy.pt')\n"
        "print([policy.act(board.numpy()) for board in boards])\n"
        "print('lightning' in sys.modules)\n"
    )
    assert python("use.py").stdout.splitlines() == [str(expected), str(expected), "False"]
    assert len(set(expected)) > 1
    assert Path("policy.pt").stat().st_size < Path("run/checkpoints/last.ckpt").stat().st_size / 3


@pytest.mark.parametrize("kind", CUE_SPACES)
def test_an_export_takes_each_kind_of_observation_and_a_mask(kind):
    task = f"--env.id Toy/Cue-v0 --env.kwargs '{{kind: {kind}, start: 7}}'"
    fit("run", f"{task} {QUICK} {PLAIN} --trainer.max_steps 20 --model.learning_rate 0.01")
    policy, observations = enndqn.load("run/checkpoints/last.ckpt"), [o for o, _ in cues(kind=kind)]
    masks = 1 - np.eye(3, dtype=np.int8)[np.arange(12) % 3]
    inputs = (default_collate(observations), torch.tensor(masks))
    actions = torch.export.export(policy, inputs).module()(*inputs).tolist()
    assert actions == list(map(policy.act, observations, masks))
    assert all(mask[action - 7] for action, mask in zip(actions, masks, strict=True))


def test_a_sample_is_one_index_that_a_seed_repeats_and_a_file_keeps():
    policy = fit("run", "--env.id catch/0 --env.max_episodes 12").agent.policy()
    board = np.eye(10, 5)
    actions = [policy.sample(seed).act(board) for seed in range(30)]
    assert actions == [policy.q_values(board, 1, seed).argmax() for seed in range(30)]
    assert len(set(actions)) > 1
    policy.sample(3).save("sample.pt")
    assert torch.equal(enndqn.load("sample.pt").indices, policy.sample(3).indices)
    with pytest.raises(enndqn.UserError, match=r"shape \(3,\); its space has \(10, 5\)"):
        policy.act([1, 2, 3])


@pytest.mark.parametrize(
    "task",
    [
        *("CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "Taxi-v4"),
        f"minigrid:MiniGrid-Empty-5x5-v0 --env.wrappers [minigrid.wrappers.ImgObsWrapper] {PLAIN}",
    ],
)
def test_gymnasium_tasks_train_resume_and_evaluate_from_the_command_line(task, capsys):
    flags = f"--env.id {task} {QUICK} --env.steps_per_update 9 --trainer.accelerator cpu"
    cli(f"fit {flags} --trainer.max_steps 25 --trainer.default_root_dir unbroken")
    cli(f"fit {flags} --trainer.max_steps 8 --trainer.default_root_dir run")
    cli("fit --ckpt_path run/checkpoints/last.ckpt --trainer.max_steps 25")
    assert_same_run("unbroken", "run")
    results = [
        evaluate(capsys, f"{run}/checkpoints/last.ckpt --episodes 1") for run in ("run", "unbroken")
    ]
    assert results[0] == results[1]
    assert results[0]["env"] == summary("run")["env"]


def test_a_users_module_and_wrappers_come_from_the_working_folder(capsys):
    Path("my_cue.py").write_text(
        "import gymnasium\nfrom tests.toy_envs import Cue\ngymnasium.register('MyCue-v0', Cue)\n"
    )
    wrapper = "{class_path: gymnasium.wrappers.ClipReward, init_args: {max_reward: 0.25}}"
    cli(f"fit --env.id my_cue:MyCue-v0 --env.wrappers '[{wrapper}]' --env.max_episodes 300")
    (path,) = Path("runs").glob("*/checkpoints/last.ckpt")
    assert evaluate(capsys, path).items() >= {"mean_return": 0.25, "std_return": 0}.items()


def test_sampled_evaluation_differs_from_greedy_while_the_agent_is_unsure(capsys):
    fit("run", "--env.id deep_sea/0 --env.max_episodes 11")
    greedy, sampled = (
        evaluate(capsys, f"run/checkpoints/last.ckpt --policy {p}") for p in ("greedy", "sampled")
    )
    assert greedy["std_return"] < 1e-9 < sampled["std_return"]


def test_evaluate_records_each_episode(capsys):
    fit("run", "--env.id CartPole-v1 --env.max_episodes 1")
    evaluate(capsys, "run/checkpoints/last.ckpt --episodes 2 --max_episode_steps 5 --video films")
    assert [b"ftyp" in path.read_bytes()[:12] for path in Path("films").iterdir()] == [True, True]


def test_periodic_evaluation_keeps_the_best_policy_and_disturbs_nothing(capsys):
    task = f"--env.id CartPole-v1 {QUICK} --model.learning_rate 0.02"
    fit("alone", f"{task} --trainer.max_steps 120")
    fit(
        "run",
        f"{task} --trainer.max_steps 50 --evaluation.every_n_steps 20 --evaluation.episodes 2",
    )
    best = Path("run/checkpoints/best.ckpt").read_bytes()
    # Episodes cut this short return less, whatever the agent has learned.
    resume("run", "--trainer.max_steps 120 --evaluation.max_episode_steps 3")
    assert_same_run("alone", "run", ["final_return", "best_return", "returns_from"])
    steps, returns = zip(*curves("run")["evaluation/return"], strict=True)
    assert steps == (20, 40, 60, 80, 100, 120)
    assert returns[2:] == (3, 3, 3, 3)
    assert Path("run/checkpoints/best.ckpt").read_bytes() == best
    assert evaluate(capsys, "run/checkpoints/best.ckpt --episodes 2")["mean_return"] == max(returns)


def test_a_run_ends_at_the_return_asked_for_and_goes_on_to_a_higher_one():
    task = f"--env.id CartPole-v1 {QUICK} --model.learning_rate 0.02 --trainer.max_steps 120"
    task += " --evaluation.every_n_steps 20 --evaluation.episodes 2"
    fit("unbroken", task)
    *earlier, (_, last) = curves("unbroken")["evaluation/return"]
    step, best = max(earlier, key=lambda point: point[1])
    fit("run", f"{task} --evaluation.stop_at_return {best}")
    resume("run")
    assert summary("run").items() >= {"updates": step, "finished": True}.items()
    resume("run", f"--evaluation.stop_at_return {max(best, last) + 1}")
    assert_same_run("unbroken", "run")
