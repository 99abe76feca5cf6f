"""The cases recorded from tiny-cuda-nn 2.0."""

import json

import numpy as np
import pytest

from support import assert_close


def named(prefix, names):
    return [f"{prefix}{name}" for name in names.split()]


MODULE_CASES = [
    *named("grid_", "defaults_3d dense_2d hash_2d hash_3d hash_4d nearest_2d outside_3d"),
    *named("grid_", "rounding_3d smoothstep_3d tiled_3d"),
    *named("", "identity frequency triangle_wave one_blob harmonics_4 harmonics_8 nrc"),
    *named("composite_", "concatenation product sum"),
    *named("joined_", "composite frequency grid_padded harmonics_padded image volume"),
    *named("mlp_", "16 64 128 48_cutlass no_hidden exponential_output"),
    *named("mlp_", "leakyrelu sigmoid sine softplus squareplus tanh"),
]
LOSS_CASES = named(
    "loss_", "crossentropy l1 l2 mape relativel1 relativel2 relativel2luminance smape variance"
)
OPTIMIZER_CASES = named(
    "optimizer_", "adam adam_options batched ema exponential_decay lookahead novograd sgd"
)


def load(shared, name):
    arrays = dict(np.load(shared / "reference" / "fields" / f"{name}.npz"))
    return json.loads(str(arrays["case"])), arrays


def with_pattern(params, case):
    index = np.arange(case["n_params"] - case["n_matrix_params"])
    pattern = (7919 * index % 2039 - 1019) / 2048
    return np.concatenate([params[: case["n_matrix_params"]], pattern], dtype=np.float32)


def assert_includes(ours, theirs):
    if isinstance(theirs, dict):
        for key, value in theirs.items():
            assert_includes(ours[key], value)
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_includes(*pair)
    else:
        assert ours == pytest.approx(theirs)


def assert_matches_record(got, recorded, case):
    for name, result in got.items():
        want = recorded.get(name, 0)
        if name.endswith("dparams"):
            want = np.zeros(case["n_params"])
            want[recorded.get(f"{name}_index", slice(None))] = recorded.get(name, 0)
        assert_close(result, want, 1e-3 if case["dtype"] == "float32" else 2e-2)
