"""The kernel and the graph against the plain backend, on random lists of layers."""

from functools import partial
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enndqn.learning.backends import graph
from enndqn.learning.backends.kernel.simd import LANES
from enndqn.networks import MLP, Epinet
from tests.driving import python
from tests.learners import GRAPH, KERNEL, assert_agree, interpreted, jolt, learner


def widths(fewest, most=3):
    return st.lists(st.integers(3, 40), min_size=fewest, max_size=most)


BASE = {
    "layer_norm": st.booleans(),
    "dueling": st.booleans(),
    "filters": st.sampled_from([0, 0, 3, 17]),
}
NETWORKS = st.one_of(
    st.builds(partial, st.just(MLP), hidden=widths(0, 4), **BASE).filter(
        lambda enn: enn.keywords["hidden"] or not enn.keywords["dueling"]
    ),
    st.builds(
        partial,
        st.just(Epinet),
        hidden=widths(1, 4),
        epinet_hidden=widths(1),
        prior_hidden=widths(0, 2),
        index_dim=st.integers(1, 5),
        shortcut=st.booleans(),
        **BASE,
    ),
)
LOSSES = st.fixed_dictionaries(
    {
        "double_q": st.booleans(),
        "huber": st.booleans(),
        "cut_gap": st.sampled_from([0, 0.3]),
        "advantage": st.sampled_from([0, 0.5]),
        "advantage_limit": st.sampled_from([0, 0.3]),
    }
)
HEAD = st.tuples(st.integers(1, 7), st.just(False)) | st.tuples(
    st.sampled_from([3, 5]), st.just(True)
)
DATA = st.fixed_dictionaries(
    {
        "steps": st.integers(1, 3),
        "sparse": st.booleans(),
        "masked": st.booleans(),
        "cautious": st.booleans(),
        "heads": st.lists(HEAD, min_size=1, max_size=3).map(tuple),
        "size": st.sampled_from([1, 16, 37, 150]),
    }
)


def agree(name, enn, loss, data, l2=0.0, **options):
    outputs = sum(levels for levels, _ in data["heads"])
    make = partial(learner, enn, actions=outputs, adam_epsilon=1e-3, **loss)
    jolt(plain := make(compile=False), other := make(**options))
    noise = enn.keywords.get("index_dim", 0) * data["masked"]
    assert_agree(plain, other, name, l2, updates=3, noise=noise, **data)


@settings(max_examples=80)
@given(NETWORKS, LOSSES, DATA, st.sampled_from([0, 0.01]))
def test_the_kernel_agrees_with_autograd(enn, loss, data, l2):
    agree(KERNEL, enn, loss, data, l2)


@settings(max_examples=10)
@given(NETWORKS, LOSSES, DATA)
def test_and_so_does_the_graph(enn, loss, data):
    with mock.patch.object(graph, "compile_for_cpu", interpreted):
        agree(GRAPH, enn, loss, data, threads=2)


def test_a_dueling_head_with_no_hidden_layer_is_left_to_the_graph():
    with mock.patch.object(graph, "compile_for_cpu", interpreted):
        enn = partial(MLP, hidden=[], dueling=True)
        agree(GRAPH, enn, {}, {"heads": ((3, False),), "masked": False})


def test_a_mask_on_a_mixed_action_narrows_the_spread_alike():
    loss, heads = {"advantage": 0.5, "advantage_limit": 0.01}, ((4, False), (3, True))
    agree(KERNEL, partial(MLP, hidden=[8]), loss, {"heads": heads, "masked": True})


def test_a_wide_layer_goes_in_parts():
    enn = partial(Epinet, hidden=[300, 520], layer_norm=True)
    agree(KERNEL, enn, {}, {"heads": ((3, False),), "masked": False})


@pytest.mark.slow
def test_the_kernel_agrees_with_the_other_number_of_lanes():
    other = "+avx512f" if LANES == 16 else "-avx512f"
    code = (
        f"import enndqn.runtime.cpu as cpu; cpu.instruction_set = lambda: {other!r}; "
        "import tests.conftest, tests.test_kernel as tests; "
        "tests.test_the_kernel_agrees_with_autograd(); print(tests.LANES)"
    )
    done = python(f'-c "{code}"')
    assert done.stdout == f"{48 - LANES}\n", done.stderr
