import functools

import numpy as np
import pytest
import torch

import oracle
import oracle_encodings
from encoding_cases import every_case
from pixvox.fields import L2, MLP, Frequency, HashGrid, Identity, Trainer
from pixvox.fields._native import build_model
from support import (
    SMALL_GRID,
    assert_close,
    lively_field,
    network_tolerance,
    on,
    poisoned,
    random_case,
)


def check(device, rng, model, function, x, params, dtype=np.float32):
    g, extra = rng.normal(size=(2, len(x), model.n_output_dims)).astype(np.float32)
    v = rng.normal(size=x.shape).astype(np.float32)

    got = model.second_order(
        on(device, x),
        on(device, params, dtype),
        on(device, g),
        on(device, v),
        on(device, extra),
        poisoned(device, g.shape),
        True,
        poisoned(device, x.shape),
    )

    for ours, theirs in zip(
        got, oracle.differentiate_twice(function, x, params, g, v, extra), strict=True
    ):
        assert_close(ours, theirs, 5e-5)


def check_field(device, rng, *model, n=301, **options):
    field, params = lively_field(device, rng, *model, **options)
    x = oracle.away_from_kinks(field, params, rng, n)
    dtype = np.float32 if device == "cpu" else np.float16
    check(device, rng, field._model, lambda x, p: oracle.predict(field, x, p)[0], x, params, dtype)


@every_case
def test_every_encoding_alone(backend, rng, n_dims, encoding):
    x = rng.random((301, n_dims), np.float32)
    function = functools.partial(oracle_encodings.encode, encoding)
    check(
        backend[0],
        rng,
        build_model(n_dims, encoding),
        function,
        x,
        random_case(rng, encoding, x)[0],
        backend[1],
    )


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
    x = rng.random((37, n_dims), np.float32)
    function = functools.partial(oracle_encodings.encode, grid)
    check(device, rng, build_model(n_dims, grid), function, x, random_case(rng, grid, x)[0])


@every_case
def test_every_encoding_in_front_of_a_network(device, rng, n_dims, encoding):
    check_field(
        device, rng, n_dims, 2, encoding, MLP(n_neurons=16, n_hidden_layers=1, activation="Tanh")
    )


@pytest.mark.parametrize("activation", oracle.ACTIVATIONS)
@pytest.mark.parametrize("place", ["activation", "output_activation"])
def test_every_activation(device, rng, activation, place):
    depth = 1 if activation == "Exponential" else 3
    network = MLP(n_neurons=24, n_hidden_layers=depth, bias=True, **{place: activation})
    check_field(device, rng, 2, 3, Frequency(n_frequencies=2), network)


@pytest.mark.parametrize(("n_hidden_layers", "n"), [(0, 1), (2, 0), (2, 33), (2, 20_011)])
def test_any_depth_and_batch(device, rng, n_hidden_layers, n):
    network = MLP(n_neurons=64, n_hidden_layers=n_hidden_layers, activation="Softplus")
    check_field(device, rng, 3, 1, SMALL_GRID, network, n=n)


@pytest.mark.parametrize("n_neurons", [32, 64])
@pytest.mark.parametrize(
    ("n_hidden_layers", "n_inputs", "n_outputs"), [(1, 3, 16), (2, 40, 3), (3, 64, 1)]
)
def test_every_shape_that_takes_one_kernel(
    device, rng, n_neurons, n_hidden_layers, n_inputs, n_outputs
):
    network = MLP(n_neurons=n_neurons, n_hidden_layers=n_hidden_layers, activation="SiLU")
    check_field(device, rng, n_inputs, n_outputs, Identity(), network)


@pytest.mark.parametrize("activation", oracle.ACTIVATIONS)
@pytest.mark.parametrize("place", ["activation", "output_activation"])
def test_every_activation_in_one_kernel(cuda, rng, activation, place):
    depth = 1 if activation == "Exponential" else 2
    network = MLP(n_neurons=32, n_hidden_layers=depth, **{place: activation})
    check_field(cuda, rng, 2, 3, Frequency(n_frequencies=2), network)


@pytest.mark.parametrize(
    ("n_neurons", "n_hidden_layers", "n_outputs", "activation"),
    [(64, 1, 13, "Softplus"), (37, 3, 2, "ReLU"), (256, 2, 257, "Softplus"), (300, 2, 3, "Tanh")],
)
def test_networks_with_biases(path, rng, n_neurons, n_hidden_layers, n_outputs, activation):
    device, compiles = path
    shape = {"n_neurons": n_neurons, "n_hidden_layers": n_hidden_layers}
    network = MLP(**shape, activation=activation, bias=True, sharpness=4)
    check_field(device, rng, 3, n_outputs, SMALL_GRID, network, n=1031, jit_fusion=compiles)


def test_the_trainers_eikonal_term(path, rng):
    device, compiles = path
    network = MLP(n_neurons=32, n_hidden_layers=2, activation="Softplus")
    field, params = lively_field(device, rng, 3, 2, SMALL_GRID, network, jit_fusion=compiles)
    x, targets = rng.random((3001, 3), np.float32), rng.random((3001, 2), np.float32)
    trainer = Trainer(field, loss=L2(), eikonal_weight=0.1)

    trainer.backward(x, targets)

    inputs, weights = oracle.leaf(x), oracle.leaf(params)
    y, _ = oracle.predict(field, inputs, weights)
    (normals,) = torch.autograd.grad(y[:, 0].sum(), inputs, create_graph=True)
    eikonal = (normals.norm(dim=1) - 1).square().mean()
    loss = (y - torch.tensor(targets)).square().mean() + 0.1 * eikonal
    assert_close(trainer.read_loss(), loss.item(), network_tolerance(device))
    assert_close(
        trainer.get_gradient(), torch.autograd.grad(loss, weights)[0], network_tolerance(device)
    )
    assert_close(trainer.input_gradient(on(device, x)), normals.detach(), network_tolerance(device))
