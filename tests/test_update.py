"""Each backend against the plain one, and the plain one against arithmetic."""

import logging
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from enndqn.envs.spaces import Observation
from enndqn.learning import update
from enndqn.learning.backends import compiler, graph
from enndqn.learning.backends.kernel import jit
from enndqn.learning.flops import count_flops
from enndqn.learning.learner import Hooks
from enndqn.losses import TemporalDifference
from enndqn.networks import MLP, Dropout, Ensemble, EnsemblePlus, Epinet, Hypermodel
from enndqn.replay.batch import Batch, merge_repeats
from tests.learners import (
    GRAPH,
    INPUTS,
    KERNEL,
    PLAIN,
    SIZE,
    assert_agree,
    batch,
    interpreted,
    learner,
)
from tests.toy_networks import Branching, Linear

SHORTCUT = partial(Epinet, hidden=(9, 6), epinet_hidden=(5,), index_dim=5, shortcut=True)
GRAPHED = [Ensemble, Dropout, Hypermodel, EnsemblePlus, Linear]


def assert_paths_agree(make, name, l2=0.0, **data):
    assert_agree(make(compile=False), make(compile=True), name, l2, **data)


@pytest.fixture
def traced_only(monkeypatch):
    monkeypatch.setattr(graph, "compile_for_cpu", interpreted)


def test_the_update_is_a_pure_function():
    weights, z = (own := learner(Epinet)).weights, own.enn.sample_index(3)
    state = update.State(*(torch.rand_like(weights.target) / 9 for _ in range(4)))
    before = [each.clone() for each in (*state, weights.online)]
    arguments = weights.bind, own.loss, state, batch(0), z, update.Step(0.1, 0.01, 1e-8)
    first, second = update.update(*arguments), update.update(*arguments)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close([*state, weights.online], before, rtol=0, atol=0)
    assert not first[0].online.equal(state.online)


def test_our_adam_is_torchs():
    ours, theirs = learner(Epinet, compile=False), learner(Epinet, compile=False, optimizer="Adam")
    assert_agree(theirs, ours, PLAIN)


@pytest.mark.slow
def test_the_compiled_graph_agrees_on_cut_returns_and_advantages():
    make = partial(learner, Hypermodel, cut_gap=0.3, advantage=0.5)
    assert_paths_agree(make, GRAPH, steps=3, masked=True)


@pytest.mark.parametrize("compile", [False, True])
def test_adams_first_step_is_the_rate_times_g_over_its_size_plus_epsilon(compile):
    own = learner(MLP, compile=compile, learning_rate=0.1, adam_epsilon=0.01)
    before = own.weights.online.detach().clone()
    own.update(batch(0), 0.0)
    g = own.weights.online.grad
    torch.testing.assert_close(before - own.weights.online.detach(), 0.1 * g / (g.abs() + 0.01))


def assert_same_values(factory, path):
    plain, tuned = learner(factory, compile=False), learner(factory)
    vectors = [np.zeros(INPUTS), *np.outer([1, 2], np.eye(INPUTS)[4]), np.linspace(0, 1, INPUTS)]
    observations = [Observation(each.astype("f"), np.zeros(0, "B"), None) for each in vectors]
    shift = torch.randn_like(plain.weights.online) / 10  # or biases and shortcuts would be 0
    for each in (plain, tuned):
        each.weights.online.data += shift
    z = plain.enn.sample_index(8).unflatten(0, (4, 2))
    np.testing.assert_allclose(
        *(each.backend.values(observations, z) for each in (plain, tuned)), atol=1e-5
    )
    assert tuned.backend.name == path


@pytest.mark.parametrize("factory", [MLP, Epinet, SHORTCUT])
def test_the_kernel_acts_on_the_networks_values(factory):
    assert_same_values(factory, KERNEL)


@pytest.mark.parametrize("factory", GRAPHED)
def test_the_traced_graph_acts_on_the_networks_values(factory, traced_only):
    assert_same_values(factory, GRAPH)


@pytest.mark.parametrize("factory", GRAPHED)
def test_the_traced_graph_agrees_with_the_plain_path(factory, traced_only):
    assert_paths_agree(partial(learner, factory), GRAPH, sparse=True)


def test_the_traced_graph_agrees_on_cross_entropy_with_clipping(traced_only):
    class Clip(Hooks):
        def before_step(self, optimizer):
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.1)

    make = partial(learner, Epinet, "cross_entropy", 2, Clip())
    assert_paths_agree(make, GRAPH, l2=0.01, actions=2)


def test_the_traced_graph_learns_the_same_from_merged_batches_of_changing_size(traced_only):
    plain = learner(Hypermodel, "cross_entropy", 2, compile=False)
    traced = learner(Hypermodel, "cross_entropy", 2)
    for arms in (2, SIZE, 3):
        data = batch(arms)
        x = data.x[torch.arange(SIZE) % arms]
        loss = plain.update(Batch.labelled(x, data.reward), 0.01)
        assert traced.update(merge_repeats(x, data.reward), 0.01) == pytest.approx(loss, rel=1e-4)
    assert traced.backend.name == GRAPH


@pytest.mark.parametrize(
    "factory", [pytest.param(each, marks=pytest.mark.slow) for each in GRAPHED]
)
def test_the_compiled_graph_agrees_with_the_plain_path(factory):
    make = partial(learner, factory, double_q=True, huber=True)
    assert_paths_agree(make, GRAPH, l2=0.01, masked=True)


@pytest.fixture
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("enndqn"), "propagate", True)
    return caplog


def test_without_a_compiler_it_says_so_once_and_runs_plain(monkeypatch, notices):
    monkeypatch.setenv("CXX", "no-such-compiler")
    tuned, plain = learner(Hypermodel), learner(Hypermodel, compile=False)
    assert [tuned.update(batch(i), 0) for i in range(2)] == [
        plain.update(batch(i), 0) for i in range(2)
    ]
    assert notices.messages == ["No C++ compiler was found, so the update runs as plain PyTorch."]


def test_a_network_that_cannot_be_traced_says_so_and_runs_plain(notices):
    tuned, plain = learner(Branching), learner(Branching, compile=False)
    assert [tuned.update(batch(i), 0) for i in range(3)] == [
        plain.update(batch(i), 0) for i in range(3)
    ]
    assert notices.text.count("cannot be traced") == 1
    assert tuned.backend.name == PLAIN


def test_the_target_is_copied_every_period():
    trained, current = learner(Epinet, target_period=3, compile=False), []
    for step in range(6):
        trained.update(batch(step), 0)
        current.append(torch.equal(trained.weights.target, trained.weights.online))
    assert current == [False, False, True, False, False, True]


def test_a_soft_target_moves_part_of_the_way():
    trained = learner(Epinet, target_period=1, target_rate=0.25, compile=False)
    trained.weights.target.fill_(4.0)
    trained.update(batch(0), 0)
    torch.testing.assert_close(trained.weights.target, 3 + trained.weights.online.detach() / 4)


def test_l2_covers_the_trained_weights_and_no_prior():
    with_l2, without = (learner(Epinet, compile=False) for _ in range(2))
    squares = sum(
        p.square().sum() for p in [*without.enn.base.parameters(), *without.enn.head.parameters()]
    )
    added = with_l2.update(batch(0), 0.5) - without.update(batch(0), 0)
    assert added == pytest.approx(0.5 * squares.item(), rel=1e-5)


def test_flops_of_an_mlp_are_its_products():
    first, rest = INPUTS * 50, 50 * 50 + 50 * 3
    # Two forward passes, and a backward one that needs no gradient for the input.
    assert count_flops(learner(MLP, compile=False), SIZE) == 2 * SIZE * (3 * first + 4 * rest)


def test_the_average_moves_towards_the_weights_by_the_share_of_its_span():
    trained = learner(Epinet, average_over=80, compile=False)
    trained.updates = 999
    trained.weights.average.fill_(4.0)
    trained.update(batch(0), 0)  # stands for 20 updates of the 80
    torch.testing.assert_close(trained.weights.average, 3 + trained.weights.online.detach() / 4)


@pytest.mark.parametrize("compile", [False, True])
def test_each_copy_gets_the_values_under_each_of_its_own_indices(compile):
    acting = learner(Epinet, compile=compile)
    x, z = torch.randn(19, INPUTS), torch.randn(19, 3, 2)
    values = acting.backend.values(
        [Observation(each, np.zeros(0, "B"), None) for each in x.numpy()], z
    )
    expected = [acting.enn(x[[copy]], z[copy]).detach()[:, 0] for copy in range(19)]
    np.testing.assert_allclose(values, torch.stack(expected), atol=1e-5)


def test_the_arithmetic_of_acting_is_in_proportion_to_the_copies():
    acting, seen = learner(Dropout, compile=False), np.ones(INPUTS, "f")

    def flops(copies):
        observations = [Observation(seen, np.zeros(0, "B"), None)] * copies
        with FlopCounterMode(display=False) as counter:
            acting.backend.values(observations, acting.enn.sample_index(copies)[:, None])
        return counter.get_total_flops()

    assert flops(256) == 4 * flops(64) > 0


class Doubled(TemporalDifference):
    def loss(self, *arguments):
        return 2 * super().loss(*arguments)


@pytest.mark.parametrize("factory", [Epinet, Hypermodel])
def test_a_subclass_of_the_loss_is_called_whatever_the_network(factory):
    own, usual = learner(factory, Doubled), learner(factory, compile=False)
    assert own.update(batch(0), 0) == 2 * usual.update(batch(0), 0)


def test_the_kernel_sees_a_change_to_the_prior_after_its_first_update():
    losses = []
    for own in (learner(Epinet), learner(Epinet, compile=False)):
        own.update(batch(0), 0)
        own.enn.prior.gain.fill_(30)
        own.enn.prior.shift.fill_(-2)
        losses.append(own.update(batch(1), 0))
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize(
    "attach",
    [
        lambda own, hook: own.enn.head.register_forward_hook(hook),
        lambda own, hook: own.enn.base[0].weight.register_hook(hook),
        lambda own, hook: own.optimiser.optimizer.register_step_post_hook(hook),
    ],
)
def test_a_hook_added_in_mid_run_is_called_until_it_is_removed(attach):
    own, calls = learner(Epinet), []
    own.update(batch(0), 0)
    with attach(own, lambda *_: calls.append(1)):
        own.update(batch(1), 0)
    assert calls
    assert own.backend.name == KERNEL


def test_a_change_to_any_source_file_makes_a_new_graph(monkeypatch, tmp_path):
    (source := tmp_path / "package/deep/new.py").parent.mkdir(parents=True)
    built = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "_PACKAGE", tmp_path / "package")
    monkeypatch.setattr(compiler, "_source_digest", compiler._source_digest.__wrapped__)
    monkeypatch.setattr(compiler, "_build", lambda *a: built.append(a[2].touch()))
    monkeypatch.setattr(compiler, "_open", lambda library: None)
    counts = []
    for text in ("x = 1", "x = 1", "x = 2"):
        source.write_text(text)
        compiler.compile_for_cpu(lambda x: [x + 1], [torch.zeros(1)], "the same network")
        counts.append(len(built))
    assert counts == [1, 1, 2]


def test_a_damaged_library_is_built_again_rather_than_opened(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "_build", lambda *a: a[2].write_bytes(b"a whole library"))
    monkeypatch.setattr(compiler, "_open", lambda library: library)
    get = partial(compiler.compile_for_cpu, lambda x: [x + 1], [torch.zeros(1)], "a network")
    get().write_bytes(b"a whole")
    assert get().read_bytes() == b"a whole library"


def test_a_damaged_numba_cache_is_done_without(monkeypatch, tmp_path):
    monkeypatch.setattr(jit, "FOLDER", tmp_path / "numba")

    def doubled(x):
        return 2 * x

    assert jit.entry(doubled).call(2) == 4
    (data,) = tmp_path.rglob("*.nbc")
    data.write_bytes(data.read_bytes()[:100])
    assert jit.entry(doubled).call(3) == 6
    assert not data.exists()


def test_a_cache_that_cannot_be_written_gives_way_to_a_temporary_folder(monkeypatch, tmp_path):
    (tmp_path / "home").touch()  # unlike permissions, this stops root too
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(compiler, "_build", lambda *a: a[2].write_bytes(b"built"))
    monkeypatch.setattr(compiler, "_open", lambda library: library.read_bytes())
    assert compiler.compile_for_cpu(lambda x: [x + 1], [torch.zeros(1)], "a network") == b"built"


def test_a_subclass_of_a_network_or_a_part_of_one_never_gets_the_kernel():
    class Mine(Epinet):
        pass

    changed = learner(Epinet)
    changed.enn.head.extra = torch.nn.Tanh()
    assert [each.backend.name for each in (learner(Mine), changed)] == [GRAPH, GRAPH]


def test_a_hidden_layer_as_wide_as_the_inputs_is_no_table(monkeypatch):
    monkeypatch.setattr("enndqn.learning.tables.FEWEST_ROWS", INPUTS)
    tables = learner(partial(MLP, hidden=[INPUTS, 4]), lazy_tables=True).tables
    assert tables.spans.tolist() == [[0, INPUTS]]
