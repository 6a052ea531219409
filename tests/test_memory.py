"""`model.memory`: its summaries by hand, what it learns, and where its state goes."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

import enndqn
from enndqn import Agent, UserError
from enndqn.envs.spaces import Spaces
from enndqn.memory import Memory
from enndqn.networks.blueprint import _widened
from enndqn.runtime.console import quieten
from tests.driving import NETS, PLAIN, QUICK, ROOT, SMALL, assert_same_run, episodes, fit, resume
from tests.test_shortcuts import IMAGE, play, weights
from tests.toy_networks import Linear

RECALL = "--env.id Toy/Recall-v0 --model.memory true"
SPACES = {
    "numbers": Box(-1, 1, (3,)),
    "wide": Box(-1, 1, (70,)),
    "one-hot": Discrete(2000),
    "image": IMAGE,
    "mixed": Dict(a=Box(0, 255, (1, 33, 33), np.uint8), b=Discrete(3)),
}


def agent_of(space, **settings):
    return Agent(space, Discrete(3), **{"memory": True} | SMALL | settings)


def test_a_summary_has_the_first_observation_the_last_step_and_the_changes_since():
    memory = Memory(Spaces.of(Box(-9, 9, (1,)), Discrete(2)))
    state = memory.begin(np.float32([2]))
    for action, reward, x in [(0, 0.5, 5), (1, -1, 4)]:
        state = memory.advance(state, action, np.float32([reward]), np.float32([x]))
    # A stage: the observation, the two actions, the reward, and whether it is the first step.
    stages = [[4, 0, 1, -1, 0], [5, 1, 0, 0.5, 0], [2, 0, 0, 0, 1], *[[2, 0, 0, 0, 0]] * 3]
    assert state.tolist() == [2, *np.ravel(stages[::-1])]
    summary, unit = memory.summary(state), 0.2 * np.log(101)
    assert (len(summary), summary[0]) == (memory.size, pytest.approx(np.log(3)))
    assert summary[-9:-4] == pytest.approx([-unit, -unit, unit, -0.2 * np.log(151), 0])
    assert summary[-4:] == pytest.approx([0, unit, -unit, 0])
    for expected in ([2, 2, 2, 5, 4, 0], [2, 2, 5, 4, 0, 0], [2, 2 + 3 / 4, 4, 0, 0, 0]):
        state = memory.advance(state, 0, np.float32([0]), np.float32([0]))
        assert state[1::5].tolist() == expected


def test_every_input_of_a_wide_observation_reaches_a_summary_of_bounded_size():
    memory = Memory(Spaces.of(Discrete(1000), Discrete(100)))
    assert memory.size == Memory(Spaces.of(Discrete(48), Discrete(16))).size
    first = memory.begin(np.eye(1000, dtype="f"))[:, :48]
    assert abs(first).sum(1).tolist() == [1] * 1000
    assert abs(first).sum(0).max() == 21


@pytest.mark.parametrize("enn", [*NETS, Linear])
@pytest.mark.parametrize("space", ["numbers", pytest.param("mixed", marks=pytest.mark.slow)])
def test_every_network_starts_as_it_would_without_memory(enn, space):
    settings = {"config": "bsuite/mlp", "enn": enn, "compile": False}
    first, second = (agent_of(SPACES[space], memory=each, **settings) for each in (True, False))
    x = torch.rand(4, first.learner.weights.inputs)
    z = second.enn.sample_index(3, torch.Generator())
    torch.testing.assert_close(first.enn(x, z), second.enn(x[:, first.memory.size :], z))


def test_a_network_that_cannot_be_widened_so_starts_as_it_was_built():
    class Normalising(Linear):
        def forward(self, x, z):
            return super().forward(x / x.norm(dim=1, keepdim=True), z)

    narrow, wide = (Normalising(inputs, 2, torch.Generator()) for inputs in (3, 5))
    assert _widened(narrow, wide, 5, 2) is wide


@pytest.mark.parametrize("space", ["numbers", "one-hot", "image"])
def test_the_kernel_agrees_with_the_plain_backend(space):
    space = SPACES[space]
    quick, plain = agent_of(space), agent_of(space, compile=False)
    losses = play(quick, space, 40)
    assert losses == pytest.approx(play(plain, space, 40), rel=1e-2)
    assert quick.learner.backend.name == "fused kernel"
    assert (weights(quick) - weights(plain)).abs().mean() < 1e-5


@pytest.mark.parametrize(
    ("flags", "low", "high"),
    [
        ("", 1, 1),
        ("--env.num_envs 3", 1, 1),  # which would mix cues up if they shared a memory
        (f"--model.enn hypermodel {PLAIN} --model.num_indices 4", 1, 1),
        ("--model.memory false", -0.6, 0.6),
    ],
)
def test_it_learns_a_cue_that_has_gone(flags, low, high):
    policy = fit("run", f"{RECALL} {flags} --trainer.max_steps 500").module.policy()
    policy.save("policy.pt")
    assert low <= enndqn.evaluate(enndqn.load("policy.pt"), episodes=40)["mean_return"] <= high


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_shrinkage_by_hand(as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr("enndqn.learning.shrinkage._quickest", torch.Tensor.detach)
    agent = agent_of(Box(-1, 1, (50,)))
    first, last = (agent.enn.base[layer].weight.data for layer in (0, 2))
    first.fill_(1.0)[-1], last[:] = 7.0, torch.tensor([0.0, 1, 5])
    x = torch.ones(1, len(first))
    x[:, 1], x[:, -50:-2] = 0, 0
    agent.learner.shrinkage.apply(x, 0.01, 0.25, 0.5, agent.ranks)
    assert first[[0, 1, -3], 0].tolist() == pytest.approx([0.7, 1, 1])
    shrunk = np.array([1, 7]) - 0.1 * 0.25 * 0.03
    assert first[-2:, 0].tolist() == pytest.approx(shrunk * 50**0.5 / np.hypot(*shrunk), rel=1e-6)
    assert last[0].tolist() == pytest.approx([0.03, 1.015, 4.955])


@pytest.mark.slow
def test_it_finds_the_umbrella_among_fifty_distractions():
    fit("run", "--env.id umbrella_distract/17 --model.memory true --env.max_episodes 3000")
    assert episodes("run").regret[-500:].mean() < 0.4  # Chance gives 1.


def test_it_learns_a_cue_from_logs_alone_and_beside_a_torso():
    env, rows = gymnasium.make("Toy/Recall-v0"), []
    observation, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(2, size=1000):
        reached, reward, *ended, _ = env.step(action)
        rows.append((observation, action, reward, reached, *ended))
        observation = env.reset()[0] if any(ended) else reached
    torso = nn.Linear(env.observation_space.shape[0], 4)
    agent = Agent(env.observation_space, env.action_space, memory=True, torso=torso, compile=False)
    columns = zip(enndqn.logs.steps.REQUIRED, zip(*rows, strict=True), strict=True)
    agent.add_transitions(**{name: np.array(column) for name, column in columns})
    for _ in range(200):
        agent.update()
    assert enndqn.evaluate(agent.policy(), env)["mean_return"] == 1


def test_a_run_resumes_exactly_in_mid_episode():
    flags = f"--env.id CartPole-v1 --model.memory true --env.num_envs 2 {QUICK} --trainer.max_steps"
    fit("unbroken", f"{flags} 160")
    fit("run", f"{flags} 123")  # after the noise is first measured
    resume("run", "--trainer.max_steps 160")
    assert_same_run("unbroken", "run")
    with pytest.raises(UserError, match=r"model\.memory cannot change"):
        resume("run", "--model.memory false")


def test_in_a_loop_only_an_observation_that_follows_the_last_goes_on_with_the_episode():
    agent, (a, b, c) = agent_of(SPACES["numbers"]), np.eye(3, dtype="f") / 2
    agent.observe(a, 0, 1.0, b, False, False)
    agent.act(c)  # A question about another state costs the episode nothing.
    agent.observe(b, 1, 1.0, c, False, True)
    agent.observe(c, 1, 1.0, a, False, False)  # after a truncation
    agent.observe(b, 1, 1.0, a, False, False)  # after a reset that the loop did not report
    firsts = agent.replay.inputs(agent.replay.newest(9))[:, :3].argmax(1)
    assert firsts.tolist() == [0, 0, 0, 2, 2, 1, 1]


def trained(space):
    agent = agent_of(space, compile=False, learning_rate=0.01)
    play(agent, space, 30)
    return agent


def batched(observations):
    return torch.utils.data.default_collate(observations)


@pytest.mark.parametrize(
    ("kind", "runtime"),
    [*((kind, "torch") for kind in SPACES), pytest.param("wide", "onnx", marks=pytest.mark.slow)],
)
def test_an_export_with_its_state_does_as_act_does_in_separate_episodes(kind, runtime):
    space, rng = SPACES[kind], np.random.default_rng(0)
    agent = trained(space)
    policy, rows = agent.policy(), [agent.policy() for _ in range(3)]
    two = batched([space.sample(), space.sample()])
    example = {"observations": two, "state": policy.initial_state(2), "reward": torch.zeros(2)}
    shapes = torch.utils._pytree.tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, example)
    if runtime == "torch":
        run = torch.export.export(policy.predictor(), (), example, dynamic_shapes=shapes).module()
    else:
        options = {"kwargs": example, "dynamic_shapes": shapes, "verbose": False}
        run = torch.onnx.export(policy.predictor(), (), **options)
    state, reward = policy.initial_state(3), torch.zeros(3)
    for step in range(8):
        if step == 5:
            rows[1].reset()
            state[1] = 0
        seen = [space.sample() for _ in rows]
        actions, mean, *_, state_ = run(observations=batched(seen), state=state, reward=reward)
        assert policy(batched(seen), None, state, reward)[0].equal(actions)
        state, reward = state_, torch.tensor(rng.normal(size=3), dtype=torch.float32)
        for i, own in enumerate(rows):
            np.testing.assert_allclose(own.q_values(seen[i]).mean(0), mean[i], atol=1e-3, rtol=1e-3)
            assert own.act(seen[i]) == actions[i]
            own.observe(actions[i].item(), reward[i].item())


def test_a_policy_sees_what_the_agent_did():
    agent, (a, b, c) = trained(SPACES["numbers"]), np.eye(3, dtype="f") / 2
    agent.scale.steps.fill_(torch.inf)  # so that it stays as the policy has it
    policy, read = agent.policy(), []
    policy.enn.register_forward_pre_hook(lambda _, arguments: read.append(arguments[0]))
    for seen, action, reward, reached in [(a, 2, 0.3, b), (b, 0, -4.0, c)]:
        agent.observe(seen, action, reward, reached, False, False)
        policy.act(seen)
        policy.observe(action, reward)
    policy.act(c)
    assert torch.cat(read).equal(agent.scale(agent.replay.inputs(agent.replay.newest(3))))


def test_a_reward_that_is_not_told_is_the_mean_in_training_and_a_line_says_so(capsys):
    quieten()
    enndqn.policy._say_once.cache_clear()
    agent, x = agent_of(SPACES["numbers"], compile=False, average_over=0), np.ones(3, "f")
    for reward in [1, 4] * 15:
        agent.observe(x, 0, reward, x, False, False)
        agent.update()
    agent.save("agent.pt")
    values = []
    for reward in (None, 2.5, 0):
        action = (policy := enndqn.load("agent.pt")).act(x)
        if reward is not None:
            policy.observe(action, reward)
        values.append(policy.q_values(x).tolist())
    assert values[0] == values[1] != values[2]
    assert capsys.readouterr().err.count("assumes their mean") == 1


def test_what_cannot_take_effect_is_refused_by_name():
    space, x = SPACES["numbers"], torch.zeros(2, 3)
    policy, without = agent_of(space).policy(), agent_of(space, memory=False).policy()
    for call, text in [
        (lambda: policy(x), "initial_state"),
        (lambda: policy.predict(x, state=policy.initial_state(3)), r"state must be \(2, "),
        (lambda: policy.observe(0, 1.0), "no act yet"),
        (lambda: without(x, state=x), r"model\.memory"),
        (without.initial_state, r"model\.memory"),
        (lambda: fit("run", "--config neural_bandit/mlp --model.memory true"), r"model\.memory"),
    ]:
        with pytest.raises(UserError, match=text):
            call()


def test_a_saved_run_with_memory_opens_and_continues():
    saved = ROOT / "tests/fixtures/format_2_memory.ckpt"
    assert enndqn.evaluate(enndqn.load(saved), episodes=40)["mean_return"] == 1
    assert fit("run", f"--ckpt_path {saved} --trainer.max_steps 510").agent.learner.updates == 510
