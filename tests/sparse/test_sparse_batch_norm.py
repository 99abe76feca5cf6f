"""Batch norm with a residual and an activation: the function, and its layer."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import pixvox as pv
from oracle_sparse import cloud, random, tensor_on
from pixvox import sparse
from pixvox.torch import SparseBatchNorm
from support import as_float64, assert_close

TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("activation", [None, "relu", "silu"])
@pytest.mark.parametrize(("rows", "channels"), [(7, 3), (301, 20), (130, 96)])
def test_it_is_the_three_steps_in_turn(device, rng, dtype, training, activation, rows, channels):
    x = tensor_on(rng, cloud(rng, rows), channels, device, dtype)
    residual = x.with_features(random(rng, (rows, channels), device, dtype))
    wide = torch.promote_types(dtype, torch.float32)
    weight, bias = (random(rng, (channels,), device, wide) for _ in range(2))
    running = torch.tensor(rng.uniform(0.5, 2, (2, channels))).to(device, wide)
    upstream = random(rng, (rows, channels), device, dtype).detach()
    leaves = x.features, weight, bias, residual.features
    exact = [each.detach().double().requires_grad_() for each in leaves]
    exact_running = running.to(torch.float64, copy=True)

    options = {"running_mean": running[0], "running_var": running[1], "training": training}
    y = sparse.batch_norm(x, weight, bias, residual=residual, activation=activation, **options)

    want = functional.batch_norm(exact[0], *exact_running, *exact[1:3], training) + exact[3]
    want = getattr(functional, activation)(want) if activation else want
    assert y.key is x.key
    assert_close(y.features, want, TOLERANCES[dtype])
    assert_close(running, exact_running, TOLERANCES[wide])
    found = torch.autograd.grad(y.features, leaves, upstream)
    for got, wanted in zip(found, torch.autograd.grad(want, exact, upstream.double()), strict=True):
        assert_close(got, wanted, 2 * TOLERANCES[dtype])


@pytest.mark.parametrize("rows", [2, 33, 5000])
@pytest.mark.parametrize("channels", [20, 96])
@pytest.mark.parametrize("mean", [0, 300])
def test_float32_is_as_accurate_as_pytorchs(device, rng, rows, channels, mean):
    x = tensor_on(rng, cloud(rng, rows), channels, device, torch.float32)
    features = x.features.detach() + mean

    def normalized(values):
        return as_float64(functional.batch_norm(values, None, None, training=True).relu())

    got = as_float64(sparse.batch_norm(x.with_features(features), activation="relu").features)

    exact = normalized(features.double())
    rounding = np.linalg.norm(exact) * 2.0**-23
    assert np.linalg.norm(got - exact) <= max(
        np.linalg.norm(normalized(features) - exact), rounding
    )


@pytest.mark.parametrize("rows", [0, 1])
def test_too_few_rows_give_the_bias_and_the_residual(device, rng, rows):
    x = tensor_on(rng, cloud(rng, rows), 4, device, torch.float32)
    layer = SparseBatchNorm(4, activation="relu").to(device)
    nn.init.constant_(layer.bias, 0.5)

    assert torch.equal(layer(x, x).features, (x.features + 0.5).relu())
    assert layer.num_batches_tracked == 1
    assert layer.running_var.eq(1).all()


def test_a_residual_of_other_sites_or_channels_is_refused(device, rng):
    x = tensor_on(rng, cloud(rng, 20), 4, device, torch.float32)

    with pytest.raises(pv.ArgumentError, match="as the first"):
        sparse.batch_norm(x, residual=sparse.pool(x, "max", 2, stride=2))
    with pytest.raises(pv.ArgumentError, match=r"residual has shape \(20, 8\)"):
        sparse.batch_norm(x, residual=sparse.cat(x, x))
    with pytest.raises(pv.ArgumentTypeError, match="residual"):
        sparse.batch_norm(x, residual=x.features)
    with pytest.raises(pv.ArgumentError, match="activation"):
        SparseBatchNorm(4, activation="swish")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_the_layer_keeps_the_state_of_pytorchs(device, rng, options, dtype):
    layer = SparseBatchNorm(5, activation="relu", **options).to(device, dtype)
    plain = nn.BatchNorm1d(5, **options).to(device, dtype)

    for training in (True, True, False):
        x = tensor_on(rng, cloud(rng, 60), 5, device, dtype)
        got, want = layer.train(training)(x, x), plain.train(training)(x.features) + x.features
        assert_close(got.features, want.relu(), TOLERANCES[dtype])

    assert list(layer.state_dict()) == list(plain.state_dict())
    for name, value in plain.state_dict().items():
        assert_close(layer.state_dict()[name], value, TOLERANCES[dtype])


@pytest.mark.skipif(torch.__version__ < "2.6", reason="there are no operators")
def test_the_layer_compiles_as_one_graph(device, rng):
    torch.compiler.reset()
    x = tensor_on(rng, cloud(rng, 60), 5, device, torch.float32)
    eager = SparseBatchNorm(5, activation="relu").to(device)
    twin = copy.deepcopy(eager)

    def run(layer, features):
        return layer(x.with_features(features), x).features

    got = torch.compile(run, fullgraph=True, backend="aot_eager")(twin, x.features * 2)

    want = run(eager, x.features * 2)
    assert torch.equal(got, want)
    assert torch.equal(*(torch.autograd.grad(y.square().sum(), x.features)[0] for y in (got, want)))
    assert all(map(torch.equal, twin.buffers(), eager.buffers()))
