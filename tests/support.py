import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import oracle
import pixvox as pv
from pixvox.fields import MLP, Field, HashGrid
from pixvox.fields._native import build_model

ROOT = Path(__file__).parents[1]
SMALL_GRID = HashGrid(n_levels=6, log2_hashmap_size=9, base_resolution=4, per_level_scale=1.7)
SMALL_MLP = MLP(n_neurons=32, n_hidden_layers=2)


def on(device, array, dtype=np.float32):
    return pv.asarray(np.array(array, dtype), device)


def poisoned(device, shape, dtype=np.float32):
    return on(device, np.full(shape, np.nan), dtype)


def converter(framework, device):
    """Return a function that moves a NumPy array into a framework, on the device."""
    if framework == "pixvox":
        return lambda array: pv.asarray(array, device)
    if framework == "numpy":
        return np.asarray
    if framework == "cupy":
        if device == "cpu":
            pytest.skip("CuPy has no host arrays")
        return pytest.importorskip("cupy").asarray
    jax = pytest.importorskip("jax")
    return lambda array: jax.device_put(array, jax.devices("cpu" if device == "cpu" else "gpu")[0])


def half_exact(array):
    """Round to values that f16 holds, so that every precision starts from the same numbers."""
    return np.asarray(array).astype(np.float16).astype(np.float32)


def small_field(device, n_input_dims=2, n_output_dims=3, **options):
    options = {"encoding": SMALL_GRID, "network": SMALL_MLP} | options
    return Field(n_input_dims, n_output_dims, device=device, **options)


def smooth_batch(rng, n):
    x = rng.random((n, 2), np.float32)
    return x, (0.5 + 0.4 * np.sin(x @ [[5, 2, -3], [1, 6, 4]])).astype(np.float32)


def as_float64(values):
    """Return an array of pixvox, PyTorch, JAX or NumPy, on any device, as one of NumPy."""
    if isinstance(values, torch.Tensor):
        return values.detach().cpu().double().numpy()
    return np.asarray(values.numpy() if isinstance(values, pv.Array) else values, np.float64)


def assert_close(got, want, tolerance):
    """Compare by norm. NaN and infinity fail on either side, even at a tolerance of 0."""
    got, want = as_float64(got), as_float64(want)
    assert got.shape == want.shape
    error, size = np.linalg.norm(got - want), np.linalg.norm(want)
    assert error <= tolerance * size < np.inf, f"error {error:.3g} against a norm of {size:.3g}"


def network_tolerance(device, precision="float16"):
    """The GPU rounds activations by 5e-4 at each layer in f16, and 4e-3 in bf16."""
    in_use = "float32" if device == "cpu" else precision
    return {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}[in_use]


def require_autocast(device, dtype):
    if (device, dtype) == ("cpu", torch.float16) and torch.__version__ < "2.2":
        pytest.skip("this PyTorch has no float16 autocast on the CPU")


def run_python(code, timeout=120, **options):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=timeout, **options
    )


def keep_gpu_busy():
    """Queue milliseconds of work on the current stream, which unordered work would overtake."""
    ballast = pv.zeros((1 << 12, 1 << 14), device="cuda")
    for _ in range(40):
        pv._core.scale(ballast, 2.0)


def lively_field(device, rng, n_input_dims, n_output_dims, encoding, network, **options):
    """Return a field whose activations are near 1 in every layer, and its parameters."""
    field = Field(
        n_input_dims, n_output_dims, encoding=encoding, network=network, device=device, **options
    )
    params = rng.normal(size=field.n_params)
    spreads = [np.full(r * c, (2 / c) ** 0.5) for r, c in oracle.matrix_shapes(field)]
    params[: oracle.n_matrix_params(field)] *= np.concatenate(spreads)
    params = half_exact(params)
    if field.precision == "bfloat16":
        params = (params.view(np.uint32) & 0xFFFF0000).view(np.float32)
    field.set_params(params)
    return field, params


def check_field_against_oracle(device, rng, field, params, n, magnitude=1.0):
    x = oracle.away_from_kinks(
        field, params, rng, n, 3e-2 if field.precision == "bfloat16" else 3e-3
    )
    g = (magnitude * rng.normal(size=(n, field.n_output_dims))).astype(np.float32)

    y = field(on(device, x), out=poisoned(device, g.shape))
    gradients = field.backward(on(device, x), on(device, g))

    want = oracle.differentiate(lambda x, p: oracle.predict(field, x, p)[0], x, params, g)
    split, tolerance = oracle.n_matrix_params(field), network_tolerance(device, field.precision)
    assert_close(y, want[0], tolerance)
    assert_close(gradients.params.numpy()[:split], want[1][:split], tolerance)
    assert_close(gradients.params.numpy()[split:], want[1][split:], tolerance)
    assert_close(gradients.inputs, want[2], tolerance)


def run_encoding(backend, encoding, x, params, g):
    device, dtype = backend
    module = build_model(x.shape[1], encoding)
    y = module.forward(on(device, x), on(device, params, dtype), poisoned(device, g.shape))[0]
    gradients = module.backward(on(device, x), on(device, params, dtype), on(device, g))
    return [array.numpy() for array in (y, *gradients)]


def random_case(rng, encoding, x):
    module = build_model(x.shape[1], encoding)
    params = half_exact(rng.normal(size=module.n_params))
    return params, half_exact(rng.normal(size=(len(x), module.n_output_dims)))
