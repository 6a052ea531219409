from pathlib import Path

import numpy as np
import pytest

from enndqn import ENNDQN, UserError
from enndqn.experiments.fit.arguments import Arguments
from enndqn.exploration import IDS, UCB, Exploration, Thompson
from tests.driving import QUICK, SMALL, assert_same_run, fit, resume, summary, train

RNG = np.random.default_rng(0)


def test_thompson_takes_each_actions_best_value_and_ucb_its_mean_plus_deviations():
    values = np.array([[1.0, 0.0], [1.0, 4.0]])
    assert Thompson().scores(values, RNG).tolist() == [1, 4]
    assert UCB(beta=0.5).scores(values, RNG).tolist() == [1, 2 + 0.5 * 2]


def shares(values):
    chosen = [IDS().scores(np.array(values), RNG).argmax() for _ in range(2000)]
    return pytest.approx(np.bincount(chosen, minlength=len(values[0])) / 2000, abs=0.03)


def test_ids_pays_for_an_action_that_is_never_the_best_but_tells_which_is():
    # Regrets 0.5, 0.5 and 6, and information 0.25, 0.25 and 25. With the share p on the last,
    # (0.5 + 5.5p)² ÷ (0.25 + 24.75p) is least at p = 0.0707.
    assert shares([[1, 0, 0], [0, 1, -10]]) == [0.929, 0, 0.071]


def test_ids_is_greedy_once_the_indices_agree():
    assert shares([[0, 3, 1], [-5, 2, 1]]) == [0, 1, 0]


@pytest.mark.parametrize("rule", ["ucb", "ids"])
def test_a_rule_solves_a_deep_sea(rule):
    task = "--env.id deep_sea/0 --env.max_episodes 400 --env.stop_when_solved true"
    fit("run", f"{task} --model.exploration {rule}")
    assert summary("run")["solved_episode"]


@pytest.mark.parametrize(
    "flags",
    [
        "--model.exploration ucb --model.exploration.beta 2",
        "--model.exploration ids --env.num_envs 2",
        "--model.optimizer torch.optim.AdamW --model.lr_scheduler ExponentialLR "
        "--model.lr_scheduler.init_args.gamma 0.9",
    ],
)
def test_the_parts_obey_masks_take_effect_and_resume_exactly(flags):
    task = f"--env.id Toy/Doors-v0 {QUICK} --trainer.max_steps"  # Doors checks each action
    own, usual = fit("unbroken", f"{task} 30 {flags}"), fit("usual", f"{task} 30")
    assert not own.agent.learner.weights.online.equal(usual.agent.learner.weights.online)
    fit("broken", f"{task} 7 {flags}")
    resume("broken", "--trainer.max_steps 30")
    assert_same_run("unbroken", "broken")


@pytest.mark.parametrize(
    "flags",
    [
        "--model.exploration UCB --model.exploration.beta 2e0",
        "--model.exploration ids --model.exploration.indices 9 --config mine.yaml",
        "--config mine.yaml --model.exploration ucb",
        "--model.exploration.class_path ucb --model.exploration.init_args.beta 2",
    ],
)
def test_a_rule_is_spelled_in_any_of_lightnings_ways(flags):
    Path("mine.yaml").write_text("model: {exploration: {class_path: ucb, init_args: {beta: 2}}}")
    assert Arguments(flags.split()).settings()["model"]["exploration"] == {
        "class_path": "enndqn.exploration.UCB",
        "init_args": {"beta": 2, "indices": 16},
    }


def test_a_rule_that_returns_an_action_rather_than_scores_is_named():
    class Picks(Exploration):
        def scores(self, values, rng):
            return values[0].argmax()

    with pytest.raises(UserError, match=r"Picks.scores must return a number for each of the 3"):
        train(ENNDQN(**SMALL, exploration=Picks()))
