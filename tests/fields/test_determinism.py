"""Deterministic gradients repeat exactly, and are as good as the others."""

import functools

import numpy as np
import pytest

import oracle
from encoding_cases import every_case
from pixvox.fields import L2, Adam, HashGrid, Novograd, Shampoo, Trainer
from pixvox.fields._native import build_model
from support import SMALL_GRID, assert_close, on, random_case, small_field


@pytest.mark.parametrize(
    ("grid", "options"),
    [
        (HashGrid(n_levels=8, per_level_scale=1.7), {"optimizer": Adam()}),
        (
            HashGrid(n_levels=4, n_features_per_level=1, interpolation="Smoothstep"),
            {"optimizer": Novograd()},
        ),
        (SMALL_GRID, {"optimizer": Shampoo(), "eikonal_weight": 0.1}),
    ],
)
def test_deterministic_training_repeats_bit_for_bit(path, rng, grid, options):
    device, compiles = path
    n = 5000 if device == "cpu" else 100_000
    x, targets = rng.random((n, 3), np.float32), rng.standard_cauchy((n, 3)).astype(np.float32)

    def trained():
        field = small_field(device, 3, encoding=grid, jit_fusion=compiles, deterministic=True)
        trainer = Trainer(field, loss=L2(), **options)
        for _ in range(5):
            trainer.step(x, targets)
        return field.get_params().numpy().tobytes(), trainer.read_loss()

    assert trained() == trained() == trained()


@pytest.mark.parametrize("magnitude", [1e-20, 1, 1e20])
@pytest.mark.parametrize("spread", [1e-3, 1], ids=["one cell", "everywhere"])
def test_deterministic_gradients_are_as_accurate(device, rng, magnitude, spread):
    grid = HashGrid(n_levels=5, base_resolution=13, per_level_scale=2.9)
    x = (spread * rng.random((20_000, 3))).astype(np.float32)
    params, g = random_case(rng, grid, x)
    g = (magnitude * g * rng.standard_cauchy((len(x), 1))).astype(np.float32)

    got, _ = build_model(3, grid).backward(
        on(device, x), on(device, params), on(device, g), deterministic=True
    )

    want = oracle.differentiate_encoding(grid, x, params, g)[1]
    assert_close(got, want, 1e-4)
    assert (got.numpy() != 0).sum() > 0.99 * (want != 0).sum()


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_deterministic_gradients_keep_what_is_not_finite(device, rng, value):
    x = rng.random((20_000, 2), np.float32)
    params, g = random_case(rng, SMALL_GRID, x)
    g[7, 3] = value

    got, _ = build_model(2, SMALL_GRID).backward(
        on(device, x), on(device, params), on(device, g), deterministic=True
    )

    assert (~np.isfinite(got.numpy())).sum() == 4


@every_case
def test_deterministic_gradients_of_every_encoding(backend, rng, n_dims, encoding):
    device, dtype = backend
    x = rng.random((301, n_dims), np.float32)
    params, g = random_case(rng, encoding, x)
    model = build_model(n_dims, encoding)
    given = (on(device, x), on(device, params, dtype), on(device, g, dtype))

    for differentiate in (
        model.backward,
        functools.partial(model.second_order, direction=given[0]),
    ):
        assert_close(differentiate(*given, deterministic=True)[-2], differentiate(*given)[-2], 1e-5)
