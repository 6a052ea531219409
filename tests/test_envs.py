import types
import urllib.error
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from bsuite import sweep
from bsuite.experiments.cartpole.analysis import cartpole_preprocess
from bsuite.experiments.cartpole_swingup.analysis import cp_swingup_preprocess
from bsuite.experiments.discounting_chain.analysis import dc_preprocess
from bsuite.experiments.memory_len.analysis import memory_preprocess
from bsuite.experiments.mountain_car.analysis import mountain_car_preprocess
from bsuite.utils import datasets, wrappers
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from enndqn.callbacks.tally import Tally
from enndqn.envs import bsuite_rules
from enndqn.envs.copies import Copy, Episode
from enndqn.envs.recipe import EXPERIMENTS, Recipe
from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError


def bsuites_regret(experiment, log):
    match experiment.removesuffix("_noise").removesuffix("_scale"):
        case "cartpole":
            return cartpole_preprocess(log).total_regret
        case "cartpole_swingup":
            return cp_swingup_preprocess(log).perfection_regret
        case "mountain_car":
            return mountain_car_preprocess(log).total_regret
        case "discounting_chain":
            return dc_preprocess(log.assign(mapping_seed=1)).total_regret
        case "memory_len" | "memory_size":
            return memory_preprocess(log).perfection_regret
        case "deep_sea":
            return 0.99 * log.episode - log.total_return
        case "deep_sea_stochastic":  # size 12: eleven moves that each fail one time in twelve
            return ((11 / 12) ** 11 - 0.01) * log.episode - log.total_return
    return log.total_regret


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_regret_equals_bsuites(experiment, mnist_dir):
    recipe, rows = Recipe(f"{experiment}/1", mnist_dir=mnist_dir), []
    ours, twin, tally = Copy(recipe.make(), seed=5), recipe.make(), Tally(experiment)
    ours.begin()
    twin.reset(seed=5)
    logged = wrappers.Logging(twin._bsuite, types.SimpleNamespace(write=rows.append))
    rng, totals = np.random.default_rng(0), []
    while tally.episodes < 4:
        action = int(rng.integers(ours.spaces.actions))
        logged.step(action)
        if finished := ours.advance(action).finished:
            tally.add(finished)
            totals.append(tally.total_regret)
            logged.reset()
    log = pd.DataFrame(rows)
    assert totals == pytest.approx(list(bsuites_regret(experiment, log)))
    assert tally.bsuite == pytest.approx(twin._bsuite.bsuite_info())


def test_every_bsuite_id_runs_the_same_from_the_same_seed(mnist_dir):
    def trajectory(id):
        env = Copy(Recipe(id, mnist_dir=mnist_dir).make(), seed=1)
        first, steps = env.begin(), [env.advance(i % 2) for i in range(3)]
        return first.vector.tolist(), [
            (step.reward, step.current.vector.tolist()) for step in steps
        ]

    assert len(sweep.SWEEP) == 468
    for id in sweep.SWEEP:
        assert trajectory(id) == trajectory(id), id


def test_a_deep_sea_takes_its_mapping_from_its_id_or_else_from_the_run():
    def mapping(id, task_seed, **kwargs):
        return Recipe(id, kwargs, task_seed=task_seed).make()._bsuite._action_mapping.tolist()

    assert mapping("deep_sea/0", 1) == mapping("deep_sea/0", 2)
    assert mapping("bsuite/deep_sea-v0", 1, size=10, mapping_seed=42) == mapping("deep_sea/0", 2)
    unnamed = [mapping("bsuite/deep_sea-v0", seed, size=10) for seed in (1, 1, 2)]
    assert unnamed[0] == unnamed[1] != unnamed[2]


def test_logged_episodes_are_bsuites():
    assert [n for n in range(1, 10_001) if bsuite_rules.is_logged(n)] == [
        n for n in range(1, 10_001) if wrappers._logarithmic_logging(n)
    ]


@pytest.mark.parametrize(
    ("experiment", "bad", "solved"),
    [("deep_sea", 90, 101), ("deep_sea_stochastic", 88, 111), ("deep_sea_stochastic", 0, 100)],
)
def test_deep_sea_is_solved_by_bsuites_rule(experiment, bad, solved):
    tally = Tally(experiment)
    for episode in range(119):
        tally.add(Episode(0, 1, 0, {"total_bad_episodes": episode < bad}))
    assert tally.solved_episode == solved
    assert tally.scored_as_solved == (solved == 100)  # the next logged episode is 120


def test_mnist_reads_the_users_folder_as_signed_bytes(mnist_dir):
    env = Recipe("mnist/0", mnist_dir=mnist_dir).make()
    image, _ = env.reset(seed=0)
    assert image[0, 0] == pytest.approx((200 - 256) / 255)
    assert env.step(round(image[0, 1] * 255))[1] == 1


def test_mnist_offline_names_the_mend_and_keeps_no_partial_file(monkeypatch):
    def cut_off(url, path):
        Path(path).write_bytes(b"half")
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(datasets, "urlretrieve", cut_off)
    with pytest.raises(UserError, match=r"no route.*train-images-idx3-ubyte.gz.*--env.mnist_dir"):
        Recipe("mnist/0", mnist_dir="digits").make()
    assert not list(Path("digits").iterdir())


def test_observations_flatten_to_numbers_one_hots_and_channel_first_bytes():
    space = spaces.Dict(
        a=spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(-9, 9, (), np.int64)]),
        b=spaces.MultiDiscrete([2, 2]),
        c=spaces.Box(0, 255, (3, 3, 2), np.uint8),
    )
    image = np.stack([np.full((3, 3), 7), np.full((3, 3), 9)], axis=-1)
    described = Spaces.of(space, spaces.Discrete(2))
    encoded = described.encode({"a": (6, -4), "b": [1, 0], "c": image})
    assert encoded.vector.tolist() == [0, 1, 0, -4, 0, 1, 1, 0]
    assert encoded.pixels.tolist() == [7] * 9 + [9] * 9
    assert Spaces.from_data(described.to_data()) == described


@pytest.mark.parametrize(
    ("shape", "image"),
    [
        ((84, 84), (1, 84, 84)),
        ((4, 84, 84), (4, 84, 84)),
        ((7, 9, 3), (3, 7, 9)),
        ((4, 8, 9, 3), (12, 8, 9)),
    ],
)
def test_an_images_channels_are_found(shape, image):
    assert Spaces.of(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2)).images == [image]


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("id", ["enndqn/NeuralBandit-v0", "enndqn/OneUnknownArm-v0"])
def test_the_bandits_pay_by_their_chances_and_report_the_gap_as_regret(id):
    env = gymnasium.make(id, arms=20, **{"temperature": 0.5} if "Neural" in id else {}).unwrapped
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    steps = [env.step(3) for _ in range(3000)]
    assert np.mean([step[1] for step in steps]) == pytest.approx(env.chances[3], abs=0.03)
    assert steps[0][4]["regret"] == env.chances.max() - env.chances[3]


def test_the_seed_picks_the_neural_bandits_problem():
    first, same, other = (Recipe("enndqn/NeuralBandit-v0", task_seed=s).make() for s in (1, 1, 2))
    assert first.reset(seed=0)[0].shape == (1000, 100)
    assert np.array_equal(first.unwrapped.chances, same.unwrapped.chances)
    assert not np.array_equal(first.unwrapped.chances, other.unwrapped.chances)


def example_1_regret(arms, joint):
    """Thompson sampling where the last arm pays always. Both samplers give each arm a mean of ½.

    With the right joint predictions, only the last arm is in doubt. With only the right marginals,
    any arm may be the one, until its reward of 0 rules it out.
    """
    rng, total, runs = np.random.default_rng(0), 0, 200
    envs = (gymnasium.make("enndqn/OneUnknownArm-v0", arms=arms, problem_seed=s) for s in range(9))
    env = next(env for env in envs if env.unwrapped.chances[-1] == 1).unwrapped
    for run in range(runs):
        env.reset(seed=run)
        in_doubt, action = (np.arange(arms) == arms - 1) | (not joint), None
        while action != arms - 1:  # from then on there is no regret
            sample = np.where(in_doubt, rng.integers(2, size=arms), 0.5)
            action = rng.choice(np.flatnonzero(sample == sample.max()))
            _, reward, _, _, info = env.step(action)
            in_doubt[action] &= reward == 1
            total += info["regret"]
    return total / runs


def test_example_1_needs_joint_predictions():
    assert [example_1_regret(arms, joint=True) for arms in (5, 50)] == pytest.approx(
        [0.5, 0.5], abs=0.15
    )
    assert example_1_regret(50, joint=False) > 6 * example_1_regret(5, joint=False) > 6
