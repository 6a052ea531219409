import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from enndqn.agent.settings import Settings
from enndqn.envs.spaces import Observation
from enndqn.errors import UserError
from enndqn.heads import Heads
from enndqn.networks.sparse import Sparse, densify
from enndqn.replay.ring import Replay
from enndqn.storage.checkpoints import pack, unpack
from tests.driving import QUICK, fit

NO_PIXELS = np.zeros(0, np.uint8)


def make(width=1, images=(), copies=1, whole=False, **settings):
    settings = Settings(**{"batch_size": 600, "discount": 0.5} | settings)
    return Replay(settings, width, images, Heads(((1, False),)), copies, 0, whole)


def seen(*vector):
    return Observation(np.array(vector, np.float32), NO_PIXELS, None)


def contents(replay):
    """The distinct (observation, reward, discount, next observation or None) of a large batch."""
    batch = replay.batch(replay.draw())
    columns = (batch.x[:, 0], batch.reward, batch.discount, batch.next_x[:, 0])
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return {(x, reward, discount, y if discount else None) for x, reward, discount, y in rows}


def play(replay, rewards, end):
    for step, reward in enumerate(rewards):
        last = end == "terminated" and step == len(rewards) - 1
        replay.add(0, seen(step), 0, reward, None if last else seen(step + 1))
    if end:
        replay.end_episode(0)


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from([None, None, "terminated", "truncated"])),
        min_size=1,
        max_size=30,
    )
)
def test_samples_are_recent_real_transitions_and_none_crosses_a_reset(script):
    replay, labels, real = make(copies=2, replay_size=70), iter(range(1, 1000)), set()
    current = [next(labels), next(labels)]
    for copy, end in script:
        reached = None if end == "terminated" else next(labels)
        replay.add(copy, seen(current[copy]), 0, -current[copy], reached and seen(reached))
        real.add((current[copy], -current[copy], 0.5 if reached else 0, reached))
        current[copy] = next(labels) if end else reached
        if end:
            replay.end_episode(copy)
    assert contents(replay) == real


def test_a_full_replay_keeps_its_newest_transitions_and_samples_them_evenly():
    replay = make(replay_size=5, batch_size=20_000)
    play(replay, [0] * 23, end=None)
    observations, counts = replay.batch(replay.draw()).x.unique(return_counts=True)
    assert observations.tolist() == [18, 19, 20, 21, 22]
    assert counts.tolist() == pytest.approx([4000] * 5, rel=0.05)


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        (
            "terminated",
            {
                (0, 1 + 1 + 1, 1 / 8, 3),
                (1, 2 + 2 + 2, 0, None),
                (2, 4 + 4, 0, None),
                (3, 8, 0, None),
            },
        ),
        ("truncated", {(0, 3, 1 / 8, 3), (1, 6, 1 / 8, 4), (2, 8, 1 / 4, 4), (3, 8, 1 / 2, 4)}),
    ],
)
def test_n_step_returns_stop_at_the_episodes_end(end, expected):
    replay = make(n_steps=3)
    play(replay, [1, 2, 4, 8], end)
    replay.add(0, seen(50), 0, 100, None)
    assert contents(replay) == {*expected, (50, 100, 0, None)}


@pytest.mark.parametrize(
    ("end", "last"), [("terminated", (0, 0, 0, 2, 2, 0)), ("truncated", (0, -1, -1, 3, 3, 0.5))]
)
def test_a_sequence_lists_the_steps_and_stays_at_the_episodes_end(end, last):
    replay = make(n_steps=2, whole=True)
    play(replay, [1, 2, 4], end)
    batch = replay.batch(np.arange(3))
    later = batch.inputs(1, 2).view(2, -1)
    first, _, third = torch.cat([batch.actions[..., 0], later, batch.discounts[:1]]).T.tolist()
    assert (first, tuple(third)) == ([0, 0, 0, 1, 2, 0.5], last)
    assert batch.rewards[:, 1].tolist() == [2, 4]


def test_each_reward_is_clipped_before_it_is_summed():
    replay = make(n_steps=2, clip_rewards=True)
    play(replay, [5, -3], "terminated")
    assert contents(replay) == {(0, 1 - 0.5, 0, None), (1, -1, 0, None)}


def test_storage_widens_as_observations_fill_up_and_loses_nothing():
    replay, forms = make(width=32), []
    vectors = [[i + 1.0] * count + [0.0] * (32 - count) for i, count in enumerate([0, 1, 3, 2, 9])]
    for count, vector in enumerate(vectors, 1):
        replay.add(0, seen(*vector), 0, 0, None)
        x = replay.inputs(replay.newest(10))
        forms.append(x.values.shape[1] if isinstance(x, Sparse) else "dense")
        assert densify(x, 32).tolist() == vectors[:count]
    assert forms == [1, 1, 4, 4, "dense"]


def stack(*shades):
    """Frames of 16 × 16, each of one shade."""
    return Observation(np.zeros(0, np.float32), np.repeat(np.uint8(shades), 256), None)


def stacked_replay(steps=0, **settings):
    replay = make(width=0, images=[(3, 16, 16)], **settings)
    for i in range(steps):
        replay.add(0, stack(i, i + 1, i + 2), 0, 0, stack(i + 1, i + 2, i + 3))
    return replay


def shades(replay):
    batch = replay.batch(replay.draw())
    both = torch.cat([batch.x, batch.next_x], 1).unflatten(1, (6, 256)) * 255
    assert (both == both[..., :1]).all()
    return {tuple(row) for row in both[..., 0].round().int().tolist()}


def frames_held(replay):
    return sum(map(len, replay.state_dict()["observations"]["pages"]))


@pytest.mark.parametrize("page", [600, 2**24])
def test_a_stacked_frame_is_stored_once_and_freed_with_its_last_row(page, monkeypatch):
    monkeypatch.setattr("enndqn.replay.frames.PAGE", page)
    assert frames_held(stacked_replay(5)) == 8
    replay = stacked_replay(100, replay_size=10)
    assert frames_held(replay) == 14  # 13 for the 11 rows, and one on its way out
    assert shades(replay) == {(i, i + 1, i + 2, i + 1, i + 2, i + 3) for i in range(90, 100)}

    smaller = stacked_replay(3, replay_size=4)
    smaller.load_state_dict(unpack(pack(replay.state_dict())))
    assert frames_held(smaller) == 7
    for i in (100, 101):
        smaller.add(0, stack(i, i + 1, i + 2), 0, 0, stack(i + 1, i + 2, i + 3))
    assert shades(smaller) == {(i, i + 1, i + 2, i + 1, i + 2, i + 3) for i in range(98, 102)}


def test_frames_that_turn_out_not_to_repeat_are_refused_early(monkeypatch):
    monkeypatch.setattr("enndqn.replay.frames.PAGE", 256 * 30)
    monkeypatch.setattr("enndqn.runtime.limits.free_memory", lambda: 5e7)

    def fill(stride):
        replay = stacked_replay(replay_size=10**5)  # 26 MB for each new frame in a row
        replay.add(0, stack(0, 0, 0), 0, 0, None)
        for i in range(1, 100, stride):
            replay.add(0, stack(i, i + 1, i + 2), 0, 0, None)

    fill(stride=1)
    with pytest.raises(UserError, match=r"model\.replay_size below"):
        fill(stride=3)


def test_saving_a_part_filled_replay_copies_and_writes_only_what_it_must():
    replay = make(replay_size=1000)
    play(replay, [0] * 5, end=None)
    saved = replay.state_dict()["observations"]["values"]
    assert saved.data_ptr() == replay.observations.tables["values"].ctypes.data
    assert saved.untyped_storage().nbytes() == 4 * len(saved) < 40


@pytest.mark.parametrize(
    ("size", "kept"), [(4, range(17, 21)), (8, range(13, 21)), (50, range(12, 21))]
)
def test_a_saved_replay_loads_under_other_settings(size, kept):
    old, new = make(replay_size=8), make(replay_size=size, discount=0.25, clip_rewards=True)
    play(old, [7] * 20, end=None)
    new.load_state_dict(unpack(pack(old.state_dict())))
    new.add(0, seen(20), 0, 7, seen(21))
    assert contents(new) == {(x, 1, 0.25, x + 1) for x in kept}


def test_a_replay_too_large_for_memory_is_refused_with_its_size():
    replay = make(width=1000, replay_size=10**10)
    with pytest.raises(UserError, match=r"40,280\.0 GB.*model.replay_size below"):
        replay.observations.reserve(seen(*[1] * 1000))
    assert not replay.observations.tables


def test_recency_gives_the_newest_eighth_half_of_a_batch():
    replay = make(replay_size=800, recency=3, batch_size=4000)
    for step in range(1000):
        replay.add(0, seen(step), 0, 0, None)
    drawn = replay.batch(replay.draw()).x[:, 0]
    assert (drawn >= 900).float().mean() == pytest.approx((1 / 8) ** (1 / 3), abs=0.03)
    assert 199 <= drawn.min() < 220


def test_a_finished_runs_replay_is_freed_before_the_next_large_one_is_made():
    task = f"--env.id Toy/Cue-v0 {QUICK} --trainer.max_steps 1"
    gc.disable()  # Left to itself, the collector comes only after several runs.
    try:
        first = weakref.ref(fit("first", task).agent.replay)
        fit("second", f"{task} --model.replay_size 5000000")
        assert first() is None
    finally:
        gc.enable()
