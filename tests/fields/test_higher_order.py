"""The pass along one or two directions, in which the inputs, the parameters or both may move."""

import functools

import numpy as np
import pytest
import torch

import oracle
import oracle_encodings
import pixvox as pv
from encoding_cases import ODD_GRID, WIDE_GRID, every_case
from pixvox import fields
from pixvox.fields import MLP, Composite, Frequency, HashGrid, Part
from pixvox.fields._native import build_model
from support import SMALL_GRID, assert_close, lively_field, on, poisoned, random_case

# What moves along each direction: x, the parameters, or both.
MIXES = [("p",), ("xp",), ("x", "x"), ("x", "p"), ("p", "x"), ("p", "p"), ("xp", "xp")]


def differentiate_along(function, x, params, g, directions):
    """Return the gradients of g, the parameters and x, for g . the derivative along directions."""
    leaves = g, params, x = oracle.leaf(g), oracle.leaf(params), oracle.leaf(x)
    # This keeps every derivative in the graph, even one that is zero.
    total = (function(x, params) * g).sum() + 0 * sum(leaf.sum() for leaf in leaves).sin()
    for direction in directions:
        gradients = torch.autograd.grad(total, (x, params), create_graph=True)
        total = sum(
            (gradient * torch.tensor(along)).sum()
            for gradient, along in zip(gradients, direction, strict=True)
            if along is not None
        )
    return [gradient.numpy() for gradient in torch.autograd.grad(total, leaves)]


def check(device, rng, model, function, x, params, dtype=np.float32, mixes=MIXES, **options):
    g = rng.normal(size=(len(x), model.n_output_dims)).astype(np.float32)
    for mix in mixes:
        directions = [
            tuple(
                rng.normal(size=like.shape).astype(np.float32) if name in moving else None
                for name, like in (("x", x), ("p", params))
            )
            for moving in mix
        ]

        got = model.higher_order(
            on(device, x),
            on(device, params, dtype),
            on(device, g),
            [tuple(v if v is None else on(device, v) for v in pair) for pair in directions],
            *(poisoned(device, like.shape) for like in (g, params, x)),
            **options,
        )

        want = differentiate_along(function, x, params, g, directions)
        for ours, theirs in zip(got, want, strict=True):
            assert_close(ours, theirs, 5e-5)
        table = slice(model.n_network_params, None)
        assert_close(got[1].numpy()[table], want[1][table], 5e-5)


def check_encoding(device, rng, n_dims, encoding, n=101, **options):
    x = rng.random((n, n_dims), np.float32)
    function = functools.partial(oracle_encodings.encode, encoding)
    params = random_case(rng, encoding, x)[0]
    check(device, rng, build_model(n_dims, encoding), function, x, params, **options)


def check_field(device, rng, *model, n=101, **options):
    field, params = lively_field(device, rng, *model)
    x = oracle.away_from_kinks(field, params, rng, n)
    dtype = np.float32 if device == "cpu" else np.float16

    def function(x, params):
        return oracle.predict(field, x, params)[0]

    check(device, rng, field._model, function, x, params, dtype, **options)


@every_case
def test_every_encoding_alone(backend, rng, n_dims, encoding):
    check_encoding(backend[0], rng, n_dims, encoding, dtype=backend[1])


@every_case
def test_every_encoding_in_front_of_a_network(device, rng, n_dims, encoding):
    network = MLP(n_neurons=16, n_hidden_layers=1, activation="Tanh")
    check_field(device, rng, n_dims, 2, encoding, network, mixes=[("p",), ("xp", "xp")])


@pytest.mark.parametrize("n_dims", range(1, 8))
@pytest.mark.parametrize("interpolation", ["Linear", "Smoothstep", "Nearest"])
def test_grids_of_every_dimension(device, rng, n_dims, interpolation):
    grid = HashGrid(
        n_levels=2,
        log2_hashmap_size=8,
        base_resolution=3,
        interpolation=interpolation,
        stochastic_interpolation=True,
    )
    check_encoding(device, rng, n_dims, grid, n=37, mixes=[("xp", "xp")])


def test_a_product_of_grids_is_not_linear_in_its_parameters(device, rng):
    wide = Composite(nested=[Part(ODD_GRID, 2), Part(WIDE_GRID, 2)])
    product = Composite(nested=[Part(wide, 4, 0), Part(SMALL_GRID, 3, 1)] * 2, reduction="Product")
    check_encoding(device, rng, 4, product, mixes=[("p", "p"), ("xp", "xp")])


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
@pytest.mark.parametrize("interpolation", ["Linear", "Smoothstep"])
def test_deterministic_sums_hold_directions_of_any_size(device, rng, interpolation, size):
    grid = HashGrid(n_levels=4, log2_hashmap_size=6, interpolation=interpolation)
    model = build_model(3, grid, MLP(n_neurons=16, n_hidden_layers=1, activation="Tanh"), 1)
    x, u, v = rng.random((3, 3001, 3), np.float32)
    params = rng.normal(size=model.n_params) / 4
    directions = [(on(device, size * u), None), (on(device, v), on(device, params))]
    given = on(device, x), on(device, params), on(device, x[:, :1]), directions

    first, second, usual = (
        model.higher_order(*given, deterministic=exact)[1].numpy()[model.n_network_params :]
        for exact in (True, True, False)
    )

    np.testing.assert_array_equal(first, second)
    assert_close(first, usual, 1e-5)


@pytest.mark.parametrize("per_sample", [False, True])
def test_max_level_switches_fine_levels_off(device, rng, per_sample):
    x = rng.random((101, 3), np.float32)
    fraction = rng.random(101, np.float32) if per_sample else np.float32(0.5)
    mask = torch.tensor(np.arange(12) // 2 < np.reshape(fraction, (-1, 1)) * 6 + 0.001)

    def masked(x, params):
        return oracle_encodings.encode(SMALL_GRID, x, params) * mask

    model, params = build_model(3, SMALL_GRID), random_case(rng, SMALL_GRID, x)[0]
    check(device, rng, model, masked, x, params, max_level=on(device, fraction))


def test_a_registered_formula(device, rng, monkeypatch):
    def formula(x, xp=np):
        a, b = x
        return [
            xp.sin(3 * a) * xp.cos(b),
            xp.exp(-(a**2)) / (a * b + 1),
            xp.log(a * b + 1) ** 3 - xp.sqrt(a + 0.5),
            xp.where(a >= b, xp.tanh(1 - a * b), (a + 1) ** b),
        ]

    monkeypatch.setattr(fields.CustomEncoding, "functions", {})
    model = build_model(2, fields.register_encoding("Formula", formula)())
    x, nothing = rng.random((101, 2), np.float32), np.zeros(0, np.float32)
    check(device, rng, model, lambda x, _: torch.stack(formula(x.T, torch), dim=1), x, nothing)


def test_a_formula_is_flat_where_a_root_takes_a_constant_zero(device, monkeypatch):
    monkeypatch.setattr(fields.CustomEncoding, "functions", {})
    root = fields.register_encoding("Root", lambda x: [np.sqrt(np.maximum(x[0] - 2, 0))])
    one = on(device, [[1]])

    results = build_model(1, root()).higher_order(one, on(device, []), one, [(one, None)] * 2)

    assert [result.numpy().tolist() for result in results] == [[[0]], [], [[0]]]


@pytest.mark.parametrize("activation", oracle.ACTIVATIONS)
@pytest.mark.parametrize("place", ["activation", "output_activation"])
def test_every_activation(device, rng, activation, place):
    depth = 1 if activation == "Exponential" else 3
    network = MLP(n_neurons=24, n_hidden_layers=depth, bias=True, **{place: activation})
    check_field(device, rng, 2, 3, Frequency(n_frequencies=2), network)


@pytest.mark.parametrize("activation", ["Softplus", "Squareplus"])
def test_sharpness(device, rng, activation):
    network = MLP(n_neurons=24, n_hidden_layers=2, activation=activation, sharpness=3)
    check_field(device, rng, 2, 3, Frequency(n_frequencies=2), network)


@pytest.mark.parametrize(("n_hidden_layers", "n"), [(0, 1), (2, 0), (2, 33), (2, 6007)])
def test_any_depth_and_batch(device, rng, n_hidden_layers, n):
    network = MLP(n_neurons=64, n_hidden_layers=n_hidden_layers, activation="SiLU")
    check_field(device, rng, 3, 1, SMALL_GRID, network, n=n, mixes=[("xp", "xp")])


def test_bad_directions_are_refused(device):
    model = build_model(2, SMALL_GRID)
    x, params = on(device, np.zeros((5, 2))), on(device, np.zeros(model.n_params))
    given = x, params, on(device, np.zeros((5, 12)))
    for directions in ([], [(x, None)] * 3, [(params, None)], [(None, x)]):
        with pytest.raises(pv.ArgumentError, match="direction"):
            model.higher_order(*given, directions)
