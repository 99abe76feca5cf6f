"""max_level, fixed-point positions, the two index rules, and exact resolutions."""

import dataclasses

import numpy as np
import pytest

import oracle
import oracle_encodings
from pixvox.fields import MLP, DenseGrid, HashGrid, TiledGrid, Trainer
from pixvox.fields._native import build_model
from support import (
    SMALL_GRID,
    SMALL_MLP,
    assert_close,
    check_field_against_oracle,
    lively_field,
    on,
    random_case,
    run_encoding,
    small_field,
    smooth_batch,
)


@pytest.mark.parametrize("per_sample", [False, True])
def test_max_level_switches_fine_levels_off(backend, rng, per_sample):
    device, dtype = backend
    x = rng.random((200, 3), np.float32)
    params, g = random_case(rng, SMALL_GRID, x)
    fraction = rng.random(200, np.float32) if per_sample else np.float32(0.5)
    mask = oracle.leaf(np.arange(12) // 2 < np.reshape(fraction, (-1, 1)) * 6 + 0.001).detach()
    model, given = build_model(3, SMALL_GRID), (on(device, x), on(device, params, dtype))

    y, _ = model.forward(*given, max_level=on(device, fraction))
    first = model.backward(*given, on(device, g), max_level=on(device, fraction))
    second = model.second_order(*given, on(device, g), given[0], max_level=on(device, fraction))

    def masked(x, params):
        return oracle_encodings.encode(SMALL_GRID, x, params) * mask

    want = (
        *oracle.differentiate(masked, x, params, g),
        *oracle.differentiate_twice(masked, x, params, g, x),
    )
    for ours, theirs in zip((y, *first, *second), want, strict=True):
        assert_close(ours, theirs, 1e-3 if ours is y and dtype == np.float16 else 2e-5)


def test_recorded_steps_follow_max_level(path, rng):
    field = small_field(path[0], jit_fusion=path[1])
    trainer, batch = Trainer(field), [on(path[0], part) for part in smooth_batch(rng, 500)]
    finest = field.n_params - 2 * field._model.levels[-1]["size"]

    def moves_the_finest_level():
        before = field.get_params().numpy()[finest:]
        trainer.step(*batch)
        return np.abs(field.get_params().numpy()[finest:] - before).max() > 0

    outcomes = []
    for fraction in (0.5, 1, 0.2, None):
        field.set_max_level(fraction)
        outcomes.append(moves_the_finest_level())
    assert outcomes == [False, True, False, True]


def test_max_level_must_fit_the_batch(device, rng):
    field = small_field(device)
    field.set_max_level(on(device, np.ones(7)))
    with pytest.raises(ValueError, match=r"max_level has shape \(7,\); expected \(5,\)"):
        field(on(device, rng.random((5, 2))))


def test_fixed_point_positions_follow_their_integer_rule(device, rng):
    grid = DenseGrid(
        n_levels=3,
        n_features_per_level=1,
        base_resolution=7,
        per_level_scale=9,
        fixed_point_pos=True,
    )
    q = np.concatenate([rng.integers(0, 2**32, 300), [0, 2**32 - 1, 0x7FC00000]]).astype(np.uint32)
    model = build_model(1, grid)
    params = rng.normal(size=model.n_params).astype(np.float32)

    y, _ = model.forward(on(device, q.view(np.float32)[:, None]), on(device, params))

    for column, level in enumerate(model.levels):
        scale = np.float32(level["scale"])
        width = np.uint32(np.float32(2**32) / scale)
        shifted = q + width // 2
        cell = shifted // width + np.where(shifted < q, np.uint32(scale), np.uint32(0))
        t = scale / 2**32 * (shifted - cell * width).astype(np.float64)
        lower, upper = (params[level["offset"] + (cell + step) % level["size"]] for step in (0, 1))
        assert_close(y.numpy()[:, column], (1 - t) * lower + t * upper, 1e-5)


@pytest.mark.parametrize(
    "grid",
    [
        HashGrid(n_levels=3, base_resolution=2**15, log2_hashmap_size=17),
        TiledGrid(n_levels=4, base_resolution=4, per_level_scale=3),
    ],
    ids=["wrapping stride", "dropped axes"],
)
def test_the_legacy_index_rule(path, rng, grid):
    legacy = dataclasses.replace(grid, index_rule="Legacy")
    x = rng.random((300, 3), np.float32)
    case = random_case(rng, grid, x)

    old, new = (run_encoding((path[0], np.float32), rule, x, *case) for rule in (legacy, grid))

    want = oracle.differentiate_encoding(legacy, x, *case)
    for ours, theirs in zip(old, want, strict=True):
        assert_close(ours, theirs, 1e-5)
    assert np.isfinite(new[0]).all()
    assert not np.allclose(old[0], new[0])
    joined = lively_field(path[0], rng, 3, 2, legacy, SMALL_MLP, jit_fusion=path[1])
    check_field_against_oracle(path[0], rng, *joined, n=300)


def test_the_rules_differ_in_the_last_four_levels_of_the_default_grid():
    current, legacy = (
        build_model(3, HashGrid(index_rule=rule)).levels for rule in ("Current", "Legacy")
    )
    assert [i for i in range(16) if current[i] != legacy[i]] == [12, 13, 14, 15]


def test_exact_resolutions_give_the_published_count():
    counts = [
        build_model(
            3,
            HashGrid(per_level_scale=2 ** (1 / 3), exact_resolutions=exact),
            MLP(n_neurons=64, n_hidden_layers=1),
            16,
        ).n_params
        for exact in (False, True)
    ]
    assert counts == [10_526_448, 10_495_120]
