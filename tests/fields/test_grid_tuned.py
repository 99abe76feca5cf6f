"""Smoothstep, four inputs and max_level, on each path of the tuned kernels."""

import dataclasses

import numpy as np
import pytest
import torch

import oracle
import oracle_encodings
from pixvox.fields import MLP, DenseGrid, HashGrid, TiledGrid
from pixvox.fields._native import build_model
from support import SMALL_GRID, assert_close, on, poisoned, random_case

# Enough rows for the GPU to use shared memory in both passes, and not whole warp tiles.
LARGE_BATCH = 66_003
# By the number of inputs. With one or two features, a deterministic scatter on the GPU has levels
# that are whole in shared memory, in parts there, and in global memory.
MIXED_GRIDS = {
    2: HashGrid(n_levels=3, base_resolution=108, per_level_scale=2.6),
    3: HashGrid(n_levels=3, base_resolution=16, per_level_scale=2.5),
    4: HashGrid(n_levels=3, base_resolution=6, per_level_scale=2.8),
}
FEATURE_COUNTS = [1, 2, 4, 8]


def limit_of(kind, rng, n):
    """Eighths are exact, so no rounding decides whether a level is used."""
    each = np.float32(rng.integers(-1, 10, n) / 8)
    return {"none": None, "shared": np.float32(0.5), "each": each}[kind]


def used_columns(grid, n, max_level):
    levels = np.arange(grid.n_levels).repeat(grid.n_features_per_level)
    fractions = np.broadcast_to(1 if max_level is None else max_level, n)
    return levels < fractions[:, None] * grid.n_levels + 0.001


def check_against_oracle(backend, rng, grid, x, max_level):
    """The gradient of an unused level is NaN, which must reach nothing."""
    device, dtype = backend
    params, g = random_case(rng, grid, x)
    is_used = used_columns(grid, len(x), max_level)
    model, given = build_model(x.shape[1], grid), (on(device, x), on(device, params, dtype))
    limit = None if max_level is None else on(device, max_level)
    want_y, want_dparams, want_dx = oracle.differentiate(
        lambda x, params: oracle_encodings.encode(grid, x, params) * torch.tensor(is_used),
        x,
        params,
        g,
    )

    y, _ = model.forward(*given, poisoned(device, g.shape, dtype), max_level=limit)

    assert_close(y, want_y, 1e-6 if dtype == np.float32 else 5e-4)
    assert not y.numpy()[~is_used].any()
    upstream = on(device, np.where(is_used, g, np.nan), dtype)
    for deterministic in (False, True):
        dparams, dx = model.backward(
            *given,
            upstream,
            of_inputs=poisoned(device, x.shape),
            max_level=limit,
            deterministic=deterministic,
        )
        assert_close(dparams, want_dparams, 1e-4)
        assert_close(dx, want_dx, 1e-5)


@pytest.mark.parametrize("limit", ["none", "shared", "each"])
@pytest.mark.parametrize("interpolation", ["Linear", "Smoothstep"])
@pytest.mark.parametrize("n_features", FEATURE_COUNTS)
@pytest.mark.parametrize("n_dims", [2, 3, 4])
def test_every_combination_matches_the_oracle(
    backend, rng, n_dims, n_features, interpolation, limit
):
    grid = HashGrid(
        n_levels=4,
        n_features_per_level=n_features,
        log2_hashmap_size=8,
        base_resolution=3,
        per_level_scale=2.1,
        interpolation=interpolation,
    )
    x = rng.uniform(-0.1, 1.1, (259, n_dims)).astype(np.float32)
    check_against_oracle(backend, rng, grid, x, limit_of(limit, rng, len(x)))


@pytest.mark.parametrize(
    ("n_dims", "n_features", "interpolation", "limit"),
    [
        (2, 1, "Smoothstep", "each"),
        (2, 2, "Linear", "shared"),
        (2, 4, "Smoothstep", "none"),
        (3, 1, "Smoothstep", "shared"),
        (3, 2, "Smoothstep", "none"),
        (3, 2, "Linear", "each"),
        (3, 8, "Smoothstep", "each"),
        (4, 1, "Linear", "shared"),
        (4, 2, "Linear", "none"),
        (4, 4, "Smoothstep", "each"),
    ],
)
def test_large_batches_match_the_oracle(backend, rng, n_dims, n_features, interpolation, limit):
    grid = dataclasses.replace(
        MIXED_GRIDS[n_dims], n_features_per_level=n_features, interpolation=interpolation
    )
    x = rng.uniform(-0.1, 1.1, (LARGE_BATCH, n_dims)).astype(np.float32)
    check_against_oracle(backend, rng, grid, x, limit_of(limit, rng, len(x)))


@pytest.mark.parametrize("kind", [DenseGrid, TiledGrid])
def test_four_inputs_without_a_hash(backend, rng, kind):
    grid = kind(n_levels=3, base_resolution=3, per_level_scale=1.9)
    x = rng.uniform(-2, 3, (257, 4)).astype(np.float32)
    check_against_oracle(backend, rng, grid, x, None)


@pytest.mark.parametrize("n_dims", [3, 4])
@pytest.mark.parametrize("n", [1021, 20_003])
def test_samples_in_one_cell_keep_their_own_limits(backend, rng, n_dims, n):
    grid = dataclasses.replace(MIXED_GRIDS[n_dims], interpolation="Smoothstep")
    start, end = rng.random((2, n // 61 + 1, 1, n_dims))
    along = np.arange(61)[:, None] / 500
    x = np.float32(start + along * (end - start)).reshape(-1, n_dims)[:n]
    check_against_oracle(backend, rng, grid, x, limit_of("each", rng, n))


@pytest.mark.parametrize(
    ("interpolation", "limit"), [("Linear", "shared"), ("Smoothstep", "each"), ("Linear", "none")]
)
def test_many_small_levels_match_the_oracle(backend, rng, interpolation, limit):
    """They share the GPU's multiprocessors, so that each thread takes many rows."""
    grid = HashGrid(
        n_levels=12, base_resolution=4, per_level_scale=1.2, interpolation=interpolation
    )
    x = rng.random((LARGE_BATCH, 2), np.float32)
    check_against_oracle(backend, rng, grid, x, limit_of(limit, rng, len(x)))


@pytest.mark.parametrize("fraction", [-1, 0, 7])
def test_a_limit_may_leave_no_level_one_or_all(backend, rng, fraction):
    x = rng.random((LARGE_BATCH, 2), np.float32)
    check_against_oracle(backend, rng, MIXED_GRIDS[2], x, np.float32(fraction))


def test_limits_for_more_levels_than_one_launch_takes(backend, rng):
    grid = HashGrid(n_levels=70, log2_hashmap_size=8, base_resolution=2, per_level_scale=1.1)
    x = rng.random((300, 2), np.float32)
    check_against_oracle(backend, rng, grid, x, limit_of("each", rng, len(x)))


@pytest.mark.parametrize("n", [64, LARGE_BATCH])
def test_a_sample_without_levels_may_lie_anywhere(backend, rng, n):
    device, dtype = backend
    x, fractions = rng.random((n, 3), np.float32), np.ones(n)
    params, g = random_case(rng, SMALL_GRID, x)
    x[1:4, 1], fractions[1:4] = [np.nan, np.inf, 3e30], [-1, np.nan, -np.inf]
    model, given = build_model(3, SMALL_GRID), (on(device, x), on(device, params, dtype))

    y, _ = model.forward(*given, max_level=on(device, fractions))
    dparams, dx = model.backward(*given, on(device, g), max_level=on(device, fractions))

    assert not y.numpy()[1:4].any()
    assert not dx.numpy()[1:4].any()
    assert np.isfinite(dparams.numpy()).all()


def test_a_networks_scaled_gradient_follows_the_limits(device, rng):
    """In f16 that gradient has a scale for each warp tile. Fewer rows use no shared memory."""
    grid = dataclasses.replace(MIXED_GRIDS[3], interpolation="Smoothstep")
    model = build_model(3, grid, MLP(n_neurons=32, n_hidden_layers=1), 2)
    model.jit_fusion = False
    n, dtype = 20_480, np.float32 if device == "cpu" else np.float16
    params = on(device, rng.normal(0, 0.3, model.n_params), dtype)
    x, g, limit = rng.random((n, 3)), rng.normal(size=(n, 2)), limit_of("each", rng, n)
    g *= 2.0 ** rng.integers(-2, 3, n // 32).repeat(32)[:, None]

    def of_table(rows):
        gradient, _ = model.backward(
            on(device, x[rows]), params, on(device, g[rows]), max_level=on(device, limit[rows])
        )
        return gradient.numpy()[-build_model(3, grid).n_params :]

    halves = of_table(slice(n // 2)) + of_table(slice(n // 2, n))
    assert_close(of_table(slice(n)), halves, 1e-3)


@pytest.mark.parametrize("n_levels", [1, 5, 16, 17])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shift", [0, 1])
def test_rows_of_16_bits_equal_those_of_float32(device, rng, n_levels, dtype, shift):
    """A shift leaves the rows aligned to two bytes only."""
    grid = HashGrid(n_levels=n_levels, log2_hashmap_size=8, per_level_scale=1.2)
    x = rng.random((777, 3), np.float32)
    params, g = (torch.tensor(a, device=device).to(dtype) for a in random_case(rng, grid, x))
    model, given = build_model(3, grid), (torch.tensor(x, device=device), params)
    room = torch.full((g.numel() + 2,), torch.nan, dtype=dtype, device=device)
    rows = room[shift : shift + g.numel()].view_as(g)

    model.forward(*given, rows)

    assert torch.equal(rows, model.forward(*given, torch.empty_like(g).float())[0].to(dtype))
    assert room.isnan().sum() == 2
    got, want = (model.backward(*given, upstream) for upstream in (rows.copy_(g), g.float()))
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours.cpu().numpy(), theirs.cpu().numpy(), 1e-6)
