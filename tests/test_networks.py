import pytest
import torch
from torch import nn

from enndqn.networks import MLP, Dropout, Ensemble, EnsemblePlus, Epinet, Hypermodel, WithTorso
from enndqn.networks.sparse import Sparse, densify
from enndqn.networks.torso import Convolutions

ALL = [MLP, Ensemble, Dropout, Hypermodel, EnsemblePlus, Epinet]
WITH_PRIOR = [Hypermodel, EnsemblePlus, Epinet]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def example(cls, indices=4, **settings):
    enn = cls(5, 3, seeded(), **settings)
    return enn, torch.randn(7, 5, generator=seeded(1)), enn.sample_index(indices, seeded(2))


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.parametrize("indices", [4, 150])
def test_a_batch_of_indices_and_inputs_equals_each_pair_alone(cls, indices):
    enn, x, z = example(cls, indices)
    together = enn(x, z)
    assert together.shape == (indices, 7, 3)
    torch.testing.assert_close(together[2, 5], enn(x[[5]], z[[2]])[0, 0])


@pytest.mark.parametrize("cls", ALL)
def test_all_randomness_comes_from_the_generator_and_the_index(cls):
    before = torch.get_rng_state()
    (first, x, z), (second, _, _) = example(cls), example(cls)
    assert torch.equal(first.train()(x, z), second.eval()(x, z))
    assert torch.equal(torch.get_rng_state(), before)
    assert (first(x, z).std(0).mean() > 0) == (cls is not MLP)


@pytest.mark.parametrize("cls", ALL)
def test_sparse_inputs_give_what_dense_ones_do(cls):
    enn, _, z = example(cls)
    x = Sparse(torch.tensor([[0, 3], [4, 0], [0, 0]]), torch.tensor([[1, -2.0], [0.5, 0], [0, 0]]))
    assert densify(x, 5).tolist() == [[1, 0, 0, -2, 0], [0, 0, 0, 0, 0.5], [0] * 5]
    torch.testing.assert_close(enn(x, z), enn(densify(x, 5), z))


def test_weights_start_as_a_normal_cut_at_two_sigma_and_biases_at_zero():
    layer = MLP(400, 2, seeded()).base[0]
    assert layer.weight.abs().max() <= 2 / 20
    assert layer.weight.std().item() == pytest.approx(0.88 / 20, rel=0.02)  # the cut takes 12%
    assert not layer.bias.any()


@pytest.mark.parametrize("cls", [Dropout, EnsemblePlus])
def test_two_networks_draw_their_first_bias(cls):
    biases = [each for name, each in cls(5, 3).named_parameters() if name.endswith("bias")]
    assert [bool(bias.any()) for bias in biases[:3]] == [True, False, False]


@pytest.mark.parametrize("hidden", [(50,), (15, 15)])
def test_the_factored_epinet_equals_the_papers_formula(hidden):
    enn, xs, zs = example(
        Epinet, epinet_hidden=hidden, index_dim=8, prior_hidden=(5, 5), prior_scale=3
    )
    for parameter in enn.parameters():  # so that the biases count too
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=seeded())
    x, z, head = xs[1], zs[2], enn.head

    features = x
    for layer in list(enn.base)[:-1]:
        features = (features @ layer.weight + layer.bias).relu()
    base = features @ enn.base[-1].weight + enn.base[-1].bias
    first = torch.cat([head.from_index, head.from_input, head.from_features])
    g = (torch.cat([z, x, features]) @ first + head.bias).relu()
    for layer in head.middle:
        g = (g @ layer.weight + layer.bias).relu()
    learnable = (g @ head.last.weight + head.last.bias).view(3, 8) @ z
    prior = 0
    for i in range(8):
        p = x
        for depth, layer in enumerate(enn.prior.function.particles):
            p = (p.relu() if depth else p) @ layer.weight[i] + layer.bias[i]
        prior += z[i] * p

    torch.testing.assert_close(enn(xs, zs)[2, 1], base + learnable + 3 * prior)


def test_no_gradient_passes_through_the_epinets_features():
    enn, x, z = example(Epinet)
    base = list(enn.base.parameters())
    whole = torch.autograd.grad(enn(x, z).mean(0).sum(), base)
    torch.testing.assert_close(whole, torch.autograd.grad(enn.base(x).sum(), base))


@pytest.mark.parametrize("cls", WITH_PRIOR)
def test_no_gradient_enters_a_prior(cls):
    enn, x, z = example(cls)
    enn(x, z).square().sum().backward()
    for name, parameter in enn.named_parameters():
        assert (parameter.grad is None) == name.startswith("prior.")


@pytest.mark.parametrize("cls", WITH_PRIOR)
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("at_once", [7000, 2**21])
def test_calibration_standardises_the_prior_even_on_one_observation(
    cls, constant, at_once, monkeypatch
):
    monkeypatch.setattr("enndqn.networks.priors.MOST_VALUES", at_once)
    enn, x, z = example(cls, indices=500, prior_scale=2)
    x = torch.ones(7, 5) if constant else 30 * x
    enn.prior.calibrate(x, z, average=lambda moments: moments)
    assert enn.prior(x, z).mean().item() == pytest.approx(0, abs=1e-4)
    assert enn.prior(x, z).std().item() == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize(("cls", "gain"), [(Epinet, 300), (EnsemblePlus, 30), (Hypermodel, 30)])
def test_a_prior_grows_as_the_temperature_falls(cls, gain):
    prior = cls(5, 3, prior_scale=3).prior
    prior.temper(0.01)
    assert prior.gain.item() == pytest.approx(gain)


def test_only_the_members_drawn_get_a_gradient():
    enn, x, _ = example(Ensemble)
    enn(x, torch.tensor([3, 3, 40])).sum().backward()
    touched = enn.members.layers[0].weight.grad.flatten(1).any(1)
    assert touched.nonzero().flatten().tolist() == [3, 40]


def test_dropout_keeps_nine_tenths_of_the_units_and_their_mean():
    masks = Dropout(5, 3).sample_index(500, seeded())
    assert masks.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert masks.mean().item() == pytest.approx(1, abs=0.01)


def test_a_hypermodels_weights_are_affine_in_the_index():
    enn, x, z = example(Hypermodel, indices=20)
    h = x
    for depth, layer in enumerate(enn.layers):
        weight, bias = (
            t[-1] + torch.tensordot(z[9], t[:-1], 1) for t in (layer.weight, layer.bias)
        )
        h = (h.relu() if depth else h) @ weight + bias
    torch.testing.assert_close(enn.trained(x, z)[9], h)
    assert enn.sample_index(5000, seeded()).var().item() == pytest.approx(1 / 6, rel=0.05)


def test_a_prior_stays_fixed_while_its_torso_trains():
    torso = nn.Linear(5, 6)
    enn, x = WithTorso(torso, Epinet(6, 3, seeded())), torch.randn(7, 5)
    z = enn.sample_index(4)
    before = enn.prior(x, z)
    enn(x, z).square().sum().backward()
    torch.optim.SGD(enn.parameters(), lr=0.1).step()
    assert torso.weight.grad.any()
    assert torch.equal(enn.prior(x, z), before)


@pytest.mark.parametrize(
    ("image", "features"), [((3, 7, 7), 16 * 4 * 4), ((4, 84, 84), 64 * 7 * 7)]
)
def test_convolutions_suit_the_image_and_pass_numbers_through(image, features):
    x = torch.rand(2, 5 + torch.Size(image).numel())
    output = Convolutions(5, [image], seeded())(x)
    assert output.shape == (2, 5 + features)
    assert torch.equal(output[:, :5], x[:, :5])


def test_a_normalised_network_tells_an_input_from_its_double_from_the_start():
    net, x = MLP(2, 50, seeded(), layer_norm=True), torch.eye(2)
    values, doubled = (net(each, net.sample_index(1)) for each in (x, 2 * x))
    assert (values - doubled).std() > 0.1 * values.std()
