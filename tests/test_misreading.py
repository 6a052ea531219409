"""Inputs that could be misread in silence are read rightly, or refused."""

import copy
import json
import logging
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from lightning.pytorch.loggers import CSVLogger

import enndqn
from enndqn import Agent, UserError
from enndqn.logs.steps import REQUIRED
from enndqn.runtime.console import quieten
from tests.driving import QUICK, SMALL, cli, fit, train
from tests.toy_envs import Recall, Scripted
from tests.toy_networks import Counted, Features, Restless

PAIR = Box(-1, 1, (2,)), Discrete(2)


def logs(count=30, **changes):
    seen, zeros = np.zeros((count, 2)), np.zeros(count)
    return dict(zip(REQUIRED, (seen, zeros, zeros, seen, zeros + 1, zeros), strict=True)) | changes


def test_a_report_counts_as_seeds_only_runs_that_differ_by_seed_alone():
    np.savez("logs.npz", **logs())
    for name, flags in {
        "plain": "",
        "again": "--trainer.log_every_n_steps 2",
        "second": "--seed_everything 1 --checkpoint.every_seconds 5",
        "logs": "--data logs.npz",
        "tuned": "--init_from runs/plain/checkpoints/last.ckpt",
        "longer": "--trainer.max_steps 21",
        "slower": "--env.steps_per_update 2",
    }.items():
        fit(f"runs/{name}", f"{QUICK} --env.id Toy/Walk-v0 --trainer.max_steps 20 {flags}")
    cli("report runs")
    ranking = pd.read_csv("runs/report/ranking.csv")
    assert sorted(ranking.seeds) == [1, 1, 1, 1, 2]
    for difference in ("data=logs.npz", "init_from=", "max_steps=21", "steps_per_update=2"):
        assert ranking.agent.str.contains(difference).sum() == 1
    assert "1 run(s) that repeat" in Path("runs/report/index.html").read_text()


@pytest.mark.parametrize("mask", [[0, -np.inf], [1, np.nan], [0, np.inf], [-1, 1], ["0", "1"]])
@pytest.mark.parametrize("inside", [False, True])
def test_every_way_in_refuses_the_same_masks(mask, inside):
    space = Dict(x=PAIR[0], action_mask=Box(-9, 9, (2,))) if inside else PAIR[0]
    agent, mask = Agent(space, Discrete(2)), np.array(mask)
    policy, beside = agent.policy(), None if inside else mask
    seen = {"x": np.zeros(2), "action_mask": mask} if inside else np.zeros(2)
    batch = {key: each[None] for key, each in seen.items()} if inside else seen[None]
    masks = None if inside else mask[None]
    for attempt in (
        lambda: agent.act(seen, beside),
        lambda: agent.observe(seen, 1, 0.0, seen, False, False, beside),
        lambda: agent.add_transitions(**logs(1, observations=batch, action_masks=masks)),
        lambda: policy.act(seen, beside),
        lambda: policy.q_values(seen, action_mask=beside),
        lambda: policy.predict(batch, masks),
        lambda: policy(batch, masks),
    ):
        with pytest.raises(UserError):
            attempt()


def test_a_tuple_of_masks_for_each_entry_means_the_same_in_a_batch():
    policy = Agent(PAIR[0], MultiDiscrete([2, 2])).policy()
    masks = np.array([[1, 0], [0, 1]]), np.array([[1, 0], [1, 0]])
    assert policy.predict(np.zeros((2, 2)), masks).action.tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize("memory", [False, True])
def test_a_long_batch_goes_in_blocks_and_gives_what_its_rows_would(memory):
    policy, rng = Agent(*PAIR, memory=memory).policy(), np.random.default_rng(0)
    seen, masks = rng.random((1100, 2)), np.eye(2)[rng.integers(2, size=1100)]
    sizes = []
    policy.enn.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))

    def predict(rows):
        past = {"state": memory and policy.initial_state(1100)[rows], "reward": seen[rows, 0]}
        result = policy.predict(seen[rows], masks[rows], **past if memory else {})
        return [*result[0], result[1]] if memory else result

    for whole, part in zip(predict(slice(None)), predict(slice(1000, None)), strict=True):
        np.testing.assert_allclose(whole[1000:], part, atol=1e-5)
    assert max(sizes) == 512


@pytest.mark.parametrize("flag", [np.nan, 0.99, None, "False"])
@pytest.mark.parametrize("name", ["terminations", "truncations"])
def test_a_flag_that_is_neither_true_nor_false_is_refused(name, flag):
    with pytest.raises(UserError, match=f"Row 1 .*{name} must be"):
        Agent(*PAIR).add_transitions(**logs(2, **{name: [1, flag]}))


@pytest.fixture
def record(monkeypatch, tmp_path):
    """Writes a Minari dataset of one step, and returns the flags that read it."""
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr(logging.root, "handlers", [])

    def write(space, actions, **options):
        ends = {"terminations": [True], "truncations": [False], "infos": {}}
        seen = np.stack([space.sample(), space.sample()])
        episode = EpisodeBuffer(observations=seen, actions=[0], rewards=[0.0], **ends)
        spaces = {"observation_space": space, "action_space": actions}
        with warnings.catch_warnings(action="ignore"):  # that it names no author
            minari.create_dataset_from_buffers("toy/one-v0", [episode], **spaces, **options)
        return f"{QUICK} --trainer.max_steps 0 --data toy/one-v0"

    return write


def test_a_minari_dataset_of_other_spaces_or_another_version_is_refused_with_the_reason(record):
    line = f"{record(PAIR[0], Discrete(5))} --env.id Toy/Walk-v0"
    with pytest.raises(UserError, match=r"2 actions.*toy/one-v0's Box.*Discrete\(5\)"):
        fit("run", line)
    (path,) = Path().rglob("metadata.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"minari_version": "0.1.0"}))
    with pytest.raises(UserError, match="does not support the dataset generated by Minari"):
        fit("run", line)


@pytest.mark.parametrize("lossy", [False, True])
def test_a_line_says_when_a_datasets_images_were_stored_lossily(lossy, record, capsys):
    quieten()
    agent = Agent(images := Box(0, 255, (32, 32, 3), np.uint8), Discrete(2), replay_size=10)
    record(images, Discrete(2), jpeg_encoding=lossy)
    agent.add_transitions("toy/one-v0")
    assert ("as JPEG" in capsys.readouterr().err) == lossy


@pytest.mark.parametrize("acts", [True, False])
def test_an_observation_that_changes_in_place_is_stored_as_it_was(acts):
    agent, state = Agent(Box(0, 99, (1,)), Discrete(2)), np.zeros(1)
    for step in range(9):
        action = agent.act(state) if acts or not step else 0
        state += 1
        agent.observe(state, action, float(step), state, False, False)
    batch = agent.sample()
    assert (batch.x + 1).equal(batch.next_x)
    assert (
        agent.scales.units._replace(horizon=1)
        .restored(batch.reward)
        .allclose(batch.x[:, 0], atol=1e-5)
    )


def steps_of(env, episodes):
    for seed in range(episodes):
        seen, over = env.reset(seed=seed)[0], False
        while not over:
            reached, reward, over, *_ = env.step(0)
            yield seen, 0, reward, reached, over, False
            seen = reached


@pytest.mark.parametrize("order", ["by time", "shuffled"])
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_memory_refuses_episodes_that_are_interleaved(order, in_a_loop):
    rows = list(steps_of(Recall(), 40))
    places = np.arange(len(rows)).reshape(-1, 2, 6).transpose(0, 2, 1).ravel()
    places = np.random.default_rng(0).permutation(places) if order == "shuffled" else places

    def give(rows, memory=True):
        agent = Agent(*PAIR, memory=memory)
        for row in rows if in_a_loop else []:
            agent.observe(*row)
        if not in_a_loop:
            agent.add_transitions(
                **dict(zip(REQUIRED, map(list, zip(*rows, strict=True)), strict=True))
            )

    give(rows)
    give([row for row in rows if not row[4]])  # resets that nobody marked
    give([rows[i] for i in places], memory=False)
    with pytest.raises(UserError, match="each episode's steps in order"):
        give([rows[i] for i in places])


def test_a_policy_with_memory_says_once_that_it_has_not_been_reset(capsys):
    quieten()
    agent = Agent(*PAIR, memory=True)
    for row in steps_of(Recall(), 3):
        agent.observe(*row)
    agent.save("agent.pt")
    enndqn.load("agent.pt").save("policy.pt")
    policy = enndqn.load("policy.pt")
    enndqn.evaluate(policy, Recall())
    assert "reset" not in capsys.readouterr().err
    for _ in range(40):
        policy.observe(policy.act([0, 0]), 0.0)
    assert capsys.readouterr().err.count("13 times with no reset") == 1


def test_two_agents_share_no_object_and_a_torso_is_left_as_it_was():
    given = {"torso": Features(2), "loss": Counted(), "exploration": Restless()}
    before = copy.deepcopy(given["torso"].state_dict())
    idle, busy = (Agent(*PAIR, **SMALL, **given) for _ in range(2))
    Agent(*PAIR, torso=given["torso"], freeze_torso=True)
    values = idle.policy().q_values([1, 1])
    for row in steps_of(Recall(), 6):
        busy.act(row[0])
        busy.observe(*row)
        busy.update()
    assert np.array_equal(idle.policy().q_values([1, 1]), values)
    torch.testing.assert_close(given["torso"].state_dict(), before, rtol=0, atol=0)
    assert given["torso"].training and given["torso"][1].weight.requires_grad
    assert idle.loss.calls == idle.actor.exploration.calls == 0 < busy.loss.calls


def test_a_run_that_starts_from_a_policy_keeps_its_unit_and_makes_up_no_reward():
    task = f"{QUICK} --env.id CliffWalking-v1 --trainer.max_steps 5"
    source = fit("source", task).agent
    source.policy().save("best.ckpt")
    agent = fit("run", f"{task} --init_from best.ckpt").agent
    assert (agent.scales.units, agent.scales.rewards.best) == (source.scales.units, -1)


def test_under_clipped_rewards_an_evaluation_gives_the_tasks_own_score_too():
    wrappers = gymnasium.wrappers
    env = wrappers.RecordEpisodeStatistics(Scripted(pay=lambda *_: 40.0))
    policy = Agent(env.observation_space, env.action_space).policy()
    figures = enndqn.evaluate(policy, wrappers.ClipReward(env, -1, 1), 2)
    assert (figures["mean_return"], figures["mean_task_score"]) == (1, 40)


def test_a_minatar_video_shows_the_game():
    from moviepy import VideoFileClip

    fit("run", f"{QUICK} --env.id MinAtar/Breakout-v1 --trainer.max_steps 1")
    cli("evaluate --ckpt_path run/checkpoints/last.ckpt --episodes 1 --video videos")
    with VideoFileClip("videos/evaluation-episode-0.mp4") as clip:
        assert clip.get_frame(0).max() > 150 and clip.size == [200, 200]


def test_a_policy_is_in_evaluation_mode():
    policy = Agent(*PAIR, memory=True).policy()
    policy.save("policy.pt")
    for each in (policy, policy.sample(0), enndqn.load("policy.pt")):
        assert not any(module.training for module in each.modules())


def test_a_plain_trainer_resumes_with_no_warning_and_its_logger_gets_the_settings():
    train(enndqn.ENNDQN(**SMALL), logger=CSVLogger("logs")).save_checkpoint("a.ckpt")
    with warnings.catch_warnings(record=True, action="always") as caught:
        train(ckpt_path="a.ckpt", max_steps=31)
    assert not [each for each in caught if "resum" in str(each.message)]
    fit("run", f"{QUICK} --env.id Toy/Cue-v0 --trainer.max_steps 1")
    for folder in ("logs/lightning_logs/version_0", "run/tensorboard"):
        logged = yaml.safe_load(Path(folder, "hparams.yaml").read_text())
        assert (logged["model"]["batch_size"], logged["env"]["id"]) == (16, "Toy/Cue-v0")
