"""Learning from logs alone, and logs that come as tables."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import enndqn
from enndqn import Agent, UserError
from enndqn.envs.spaces import Reading, Spaces
from enndqn.heads import Heads
from enndqn.logs.sources import Source
from tests.driving import QUICK, SMALL, assert_same_run, cli, fit, resume, summary
from tests.test_logs import played, save
from tests.toy_envs import Cue


def test_the_shortfall_is_how_far_the_rivals_reach_past_a_margin():
    q, first = torch.tensor([[2.0, 0.5, 1.5, 3.0]]), torch.zeros(1, 1)
    legal = torch.tensor([[True, True, True, False]])
    assert Heads(((4, False),)).shortfall(q, first, None).item() == (0.5 + 2) / 4
    assert Heads(((4, False),)).shortfall(q, first, legal).item() == 0.5 / 4
    peak, dial = torch.tensor([[-1.0, 0, -1]]), Heads(((3, True),))
    assert dial.shortfall(peak, first + 1, None).item() == pytest.approx(0, abs=1e-6)
    assert dial.shortfall(0 * peak, first + 1, None).item() == pytest.approx(
        (1 + 9 + 25 + 49) / 64 / 4
    )


def test_the_pull_spares_a_discrete_best_and_moves_a_continuous_one_in_full():
    def gradient(continuous):
        q = torch.tensor([[0.0, 0.0, 3.0]], requires_grad=True)
        Heads(((3, continuous),)).shortfall(q, torch.zeros(1, 1), None).backward()
        return q.grad[0].tolist()

    assert gradient(False) == pytest.approx([-2 / 3, 1 / 3, 0.2 / 3])
    assert sum(gradient(True)) == pytest.approx(0, abs=1e-6)  # What it lowers, it raises elsewhere.


@pytest.mark.slow
def test_a_noisy_pilots_logs_give_a_policy_that_lands():
    pytest.importorskip("Box2D")
    from benchmarks import offline

    assert offline.measure("LunarLanderContinuous-v3", "poor", offline.ours, 100)["return"] > 150


def cartpole_table(steps):
    """A controller that never falls. Each episode's last row is its last observation."""
    env, rows = gymnasium.make("CartPole-v1"), []
    for episode in range(steps // 250):
        seen, _ = env.reset(seed=episode)
        for _ in range(250):
            rows.append((episode, *seen, action := int(seen @ (0.1, 0.3, 5, 1) > 0), 1.0, False))
            seen = env.step(action)[0]
    return pd.DataFrame(rows, columns=["episode", *"xvaw", "action", "reward", "terminated"])


def test_an_experts_narrow_logs_give_its_policy_which_is_unsure_away_from_them():
    env, table = gymnasium.make("CartPole-v1"), cartpole_table(3000)
    seen, agreements = table[list("xvaw")].to_numpy(), []
    elsewhere = np.random.default_rng(0).uniform(-1, 1, (500, 4)) * (2.4, 3, 0.2, 3)
    elsewhere[:, 3] -= elsewhere @ (0.1, 0.3, 5, 1)  # where the right push is not obvious
    for seed in range(3):  # How unsure it is varies widely with the prior that it drew.
        (agent := Agent(env.observation_space, env.action_space, seed=seed)).add_transitions(table)
        for _ in range(3000):
            agent.update()
        policy = agent.policy()
        assert enndqn.evaluate(policy, env, 2)["mean_return"] >= 475
        agreements.append([policy.predict(each).agreement.mean() for each in (seen, elsewhere)])
    near, far = np.mean(agreements, 0)
    assert far < near - 0.05


@pytest.mark.parametrize("caution", [0, None])
def test_a_dial_stays_where_the_logs_have_it_though_its_value_seems_to_rise_beyond(caution):
    rng, own = np.random.default_rng(0), {} if caution is None else {"caution": caution}
    turns, rows = rng.uniform(-0.4, -0.2, (400, 1)), np.zeros((400, 1))
    agent = Agent(Box(-1, 1, (1,)), Box(-1, 1, (1,)), **own)
    ends = {"terminations": [True] * 400, "truncations": [False] * 400}
    pay = turns[:, 0] + rng.normal(0, 0.3, 400)
    agent.add_transitions(
        observations=rows, actions=turns, rewards=pay, next_observations=rows, **ends
    )
    for _ in range(1600):
        agent.update()
    assert (abs(agent.policy().act([0.0])[0] + 0.3) < 0.25) == (caution is None)


def test_the_pull_is_on_logged_rows_and_fades_as_the_agents_own_steps_come():
    agent, pulls = Agent(Cue().observation_space, Discrete(3), **SMALL), []
    agent.add_transitions(**played(Cue(), 200))
    while agent.sample().caution is None and agent.learner.updates < 2000:
        agent.update()
    for _ in range(3):
        caution = agent.sample().caution
        pulls.append(None if caution is None else (caution.max().item(), bool(caution.all())))
        for _ in range(100):
            agent.observe(np.eye(3)[[0]], 0, 1.0, None, True, False)
    assert pulls[1] == (pytest.approx(pulls[0][0] / 2), False) and pulls[0][1] and not pulls[2]


class Untouched(Cue):
    def reset(self, **_):
        raise AssertionError("An offline run must leave the environment alone.")


gymnasium.register("Toy/Untouched-v0", Untouched)
OFFLINE = f"--data logs.npz --offline true {QUICK} --model.learning_rate 5e-3"


@pytest.mark.parametrize("named", ["", "--env.id Toy/Untouched-v0"])
def test_an_offline_run_takes_no_step_learns_and_resumes_exactly(named):
    save(played(Cue(), 100))
    run = fit("whole", f"{OFFLINE} {named} --trainer.max_steps 1100")
    fit("parts", f"{OFFLINE} {named} --trainer.max_steps 1050")
    Path("logs.npz").unlink()
    resume("parts", "--trainer.max_steps 1100")
    assert_same_run("whole", "parts")
    assert summary("whole")["env_steps"] == 0
    assert enndqn.evaluate(run.agent.policy(), Cue())["mean_return"] == 1


def test_an_offline_run_is_evaluated_and_reported_and_another_goes_on_from_it_online():
    save(played(Cue(), 100))
    fit(
        "run",
        f"{OFFLINE} --env.id Toy/Cue-v0 --trainer.max_steps 300 --evaluation.every_n_steps 150",
    )
    assert summary("run")["final_return"] == 1
    cli("report run")
    assert pd.read_csv("run/report/curves_evaluation.csv").step.tolist() == [150, 300]
    fit("online", "--init_from run/checkpoints/last.ckpt --data logs.npz --env.max_steps 20")
    assert summary("online")["final_return"] > 0.7


def test_continuous_actions_stay_within_the_logged_ones_and_play_in_a_wider_space():
    seen, ends = np.random.default_rng(0).normal(size=(200, 3)), np.zeros(200, bool)
    steps = {
        "observations": seen,
        "actions": np.linspace([-0.5], [1.5], 200),
        "rewards": seen[:, 0],
    }
    np.savez("logs.npz", **steps, next_observations=seen, terminations=ends, truncations=ends)
    fit("run", f"{OFFLINE} --trainer.max_steps 5")
    actions = enndqn.load("run/checkpoints/last.ckpt").predict(100 * seen).action
    assert actions.shape == (200, 1) and -0.5 <= actions.min() < actions.max() <= 1.5
    cli("evaluate --ckpt_path run/checkpoints/last.ckpt --env.id Pendulum-v1 --episodes 1")
    narrower = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)
    with pytest.raises(UserError, match="does not fit"):
        enndqn.evaluate(enndqn.load("run/checkpoints/last.ckpt"), narrower)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--offline true", "needs data"),
        (f"{OFFLINE} --env.max_steps 5", "env.max_steps does not apply"),
        (f"{OFFLINE} --env.kwargs '{{kind: box}}'", "env.kwargs does not apply .* no env.id"),
        (f"{OFFLINE} --evaluation.every_n_steps 5", "needs an env.id"),
        ("--data logs.npz --offline true", "has 30 steps, and learning starts at 128"),
    ],
)
def test_what_an_offline_run_cannot_honour_is_refused(line, message):
    save(played(Cue(), 30))
    with pytest.raises(UserError, match=message):
        fit("run", line)
    assert not Path("run").exists()


TABLE = """\
episode,step,level,action,reward,terminated
b,1,11,0,2,false
a,0,0,1,0.5,false
b,0,10,1,1e0,false
a,1,1,0,0.25,true
b,2,12,,,false
"""
LEVEL = Spaces.of(Box(0, 99, (1,)), Discrete(2))


def steps_of(source, spaces=LEVEL):
    return [
        (*seen.vector, action, reward, reached and reached.vector.tolist(), ends)
        for seen, action, reward, reached, ends in Source(source).steps(spaces)
    ]


def test_a_table_of_interleaved_episodes_is_the_same_however_it_was_saved():
    expected = [(10, 1, 1, [11], False), (11, 0, 2, [12], True)]
    expected += [(0, 1, 0.5, [1], False), (1, 0, 0.25, None, True)]
    Path("plain.csv").write_text(TABLE)
    Path("EXCEL.CSV").write_text(TABLE.upper().replace(",", ", "), "utf-8-sig", newline="\r\n")
    (table := pd.read_csv("plain.csv")).to_parquet("logs.parquet")
    Path("sheet.csv").write_text(TABLE.replace(",", ";").replace("\n", ";\n") + ";;;;;;\n")
    for source in ("plain.csv", "sheet.csv", "EXCEL.CSV", "logs.parquet", table):
        assert steps_of(source) == expected
    assert Source(table).spaces(Reading()) == LEVEL


def test_arrays_of_interleaved_episodes_are_put_in_order():
    arrays = {"observations": [[0], [10], [1]], "next_observations": [[1], [11], [2]]}
    arrays |= dict.fromkeys(["actions", "rewards", "terminations", "truncations"], np.zeros(3, int))
    np.savez("logs.npz", episodes=["a", "b", "a"], **arrays)
    assert [(step[0], step[-1]) for step in steps_of("logs.npz")] == [(0, 0), (1, 1), (10, 0)]


def test_the_parts_of_a_dict_take_their_columns_by_name():
    spaces = Spaces.of(
        Dict(at=Box(0, 9, (2,)), gear=Discrete(2)), Dict(b=Discrete(2), a=Discrete(3))
    )
    seen = {"gear": 1, "at.0": 3, "at.1": 4, "next_at.1": 6, "next_at.0": 5, "next_gear": 0}
    rest = {"action.a": 2, "action.b": 0, "reward": 7, "terminated": False}
    ((*vector, action, _, reached, _),) = steps_of(pd.DataFrame([seen | rest]), spaces)
    assert (vector, reached) == ([3, 4, 0, 1], [5, 6, 1, 0])
    assert spaces.choices.decode(action) == {"a": 2, "b": 0}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("terminated", "done", "done is ambiguous"),
        ("reward", "pay", "no column reward"),
        ("step", "Level", "Level and level say the same"),
        ("step", "time", r"takes 1 column\(s\), and the table has 2: \['time', 'level'\]"),
        ("step", "action_cost", "rename those that are not the action"),
        ("episode", "shift", "needs a column episode"),
        ("step", "next_time", "next_ columns"),
        (",11,", ",high,", "level must hold numbers"),
        ("0.25", "", "Row 3 of the data.*reward of nan"),
        ("a,0", ",0", "Row 1 of the table has no episode"),
    ],
)
def test_a_faulty_table_is_refused_by_column_or_row(old, new, message):
    Path("logs.csv").write_text(TABLE.replace(old, new))
    with pytest.raises(UserError, match=message):
        steps_of("logs.csv")
