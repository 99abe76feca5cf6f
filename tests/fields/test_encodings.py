"""The encodings without parameters, and composites."""

import numpy as np
import pytest

import oracle
from encoding_cases import every_case
from pixvox import ConfigError
from pixvox.fields import (
    MLP,
    NRC,
    Composite,
    Empty,
    Frequency,
    Identity,
    OneBlob,
    Part,
    SphericalHarmonics,
    TriangleWave,
)
from pixvox.fields._native import build_model
from support import (
    assert_close,
    check_field_against_oracle,
    lively_field,
    on,
    random_case,
    run_encoding,
)


@every_case
@pytest.mark.parametrize("n", [0, 301])
def test_alone_it_matches_the_oracle(backend, rng, n_dims, encoding, n):
    x = rng.random((n, n_dims), np.float32)
    params, g = random_case(rng, encoding, x)

    got = run_encoding(backend, encoding, x, params, g)

    want = oracle.differentiate_encoding(encoding, x, params, g)
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs, 2e-5 if backend[1] == np.float32 else 1e-3)


@every_case
def test_in_front_of_a_network_it_matches_the_oracle(path, rng, n_dims, encoding):
    device, compiles = path
    network = MLP(n_neurons=16, n_hidden_layers=1, activation="Tanh")
    case = lively_field(device, rng, n_dims, 2, encoding, network, jit_fusion=compiles)
    check_field_against_oracle(device, rng, *case, n=17_001)


@pytest.mark.parametrize("n_bins", [1, 2, 4, 32])
def test_a_blob_wraps_once_around_the_unit_interval(backend, rng, n_bins):
    encoding = OneBlob(n_bins=n_bins)
    x = rng.uniform(-2.5, 3.5, (500, 1)).astype(np.float32)
    params, g = random_case(rng, encoding, x)

    got = run_encoding(backend, encoding, x, params, g)

    want = oracle.differentiate_encoding(encoding, x, params, g)
    assert_close(got[0], want[0], 2e-5 if backend[1] == np.float32 else 1e-3)
    assert_close(got[2], want[2], 1e-4)


@pytest.mark.parametrize(
    ("encoding", "x", "want"),
    [
        (TriangleWave(n_frequencies=4), [0.3], [0.4, -0.8, 0.6, 0.8]),
        (OneBlob(n_bins=4), [0.1], [0.779, 0.05792, 0, 0.16308]),
        (SphericalHarmonics(degree=2), [1, 0.5, 0.5], [0.28209479, 0, 0, -0.48860251]),
        (Frequency(n_frequencies=1), [2**20 + 0.5], [1, 0]),
    ],
)
def test_known_values(device, encoding, x, want):
    y = build_model(len(x), encoding).forward(on(device, [x]), on(device, []))[0]
    np.testing.assert_allclose(y.numpy()[0], want, atol=1e-5)


@pytest.mark.parametrize(
    ("n_dims", "encoding", "message"),
    [
        (2, SphericalHarmonics(), "given 2 inputs; expected 3"),
        (2, Empty(), "no outputs"),
        (5, NRC(), "reads 8 inputs; expected 1 to 5"),
        (100, OneBlob(n_bins=1024), "102400 outputs; expected at most 16384"),
        (3, Composite(nested=[Part(Identity()), Part(Identity())]), "only one may"),
        (3, Composite(nested=[Part(Identity(), 1, 1), Part(Identity())]), "none may"),
        (3, Composite(nested=[Part(Identity(), 2, 2)]), "reads 4 inputs"),
        (3, Composite(nested=[Part(Identity(), 0)]), "reads 0 inputs"),
        (
            3,
            Composite(nested=[Part(Identity(), 1), Part(Identity())], reduction="Sum"),
            "equally wide",
        ),
    ],
)
def test_what_does_not_add_up_is_refused(n_dims, encoding, message):
    with pytest.raises(ConfigError, match=message):
        build_model(n_dims, encoding, MLP(), 1)
