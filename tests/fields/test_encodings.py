"""The encodings without parameters, and composites."""

import functools

import numpy as np
import pytest

import oracle
import oracle_encodings
from pixvox import ConfigError
from pixvox.fields import (
    MLP,
    NRC,
    Composite,
    Empty,
    Frequency,
    HashGrid,
    Identity,
    OneBlob,
    Part,
    SphericalHarmonics,
    TiledGrid,
    TriangleWave,
)
from pixvox.fields._native import encoding_module, field_module
from support import (
    SMALL_GRID,
    assert_close,
    check_field_against_oracle,
    lively_field,
    on,
    random_case,
    run_encoding,
)

# It has an odd number of columns and of parameters, so whatever follows it is misaligned.
ODD_GRID = TiledGrid(n_levels=3, n_features_per_level=1, base_resolution=3)
WIDE_GRID = HashGrid(n_levels=2, n_features_per_level=4, log2_hashmap_size=6, base_resolution=3)
PRODUCT = Composite(
    nested=[Part(WIDE_GRID, 2), Part(OneBlob(n_bins=8), 1), Part(Identity(offset=0.5), 5, 0)],
    reduction="Product",
)
CASES = {
    "identity": (5, Identity(scale=-2, offset=0.25)),
    "frequency": (3, Frequency(n_frequencies=7)),
    "triangle": (2, TriangleWave(n_frequencies=5)),
    "two bins": (2, OneBlob(n_bins=2)),
    "many bins": (3, OneBlob(n_bins=64)),
    "harmonics 3": (3, SphericalHarmonics(degree=3)),
    "harmonics 8": (3, SphericalHarmonics(degree=8)),
    "misaligned": (
        8,
        Composite(
            nested=[
                Part(Identity(), 1),
                Part(ODD_GRID, 2),
                Part(Identity(), 1),
                Part(WIDE_GRID),
                Part(Empty(), 1),
            ]
        ),
    ),
    "padded harmonics": (
        5,
        Composite(nested=[Part(SphericalHarmonics(degree=3), 3), Part(WIDE_GRID, 2)]),
    ),
    "overlap and gap": (
        6,
        Composite(
            nested=[
                Part(SMALL_GRID, 3, 2),
                Part(OneBlob(), 0),
                Part(Frequency(n_frequencies=2), 2, 1),
            ]
        ),
    ),
    "sum": (5, Composite(nested=[Part(ODD_GRID, 2), Part(Identity(), 3)], reduction="Sum")),
    "product": (5, PRODUCT),
    "nested": (7, Composite(nested=[Part(Identity(), 1), Part(PRODUCT), Part(Identity(), 1)])),
}
every_case = pytest.mark.parametrize(("n_dims", "encoding"), CASES.values(), ids=CASES)


@every_case
@pytest.mark.parametrize("n", [0, 301])
def test_alone_it_matches_the_oracle(backend, rng, n_dims, encoding, n):
    x = rng.random((n, n_dims), np.float32)
    params, g = random_case(rng, encoding, x)

    got = run_encoding(backend, encoding, x, params, g)

    want = oracle.differentiate(functools.partial(oracle_encodings.encode, encoding), x, params, g)
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs, 2e-5 if backend[1] == np.float32 else 1e-3)


@every_case
def test_in_front_of_a_network_it_matches_the_oracle(device, rng, n_dims, encoding):
    case = lively_field(device, rng, n_dims, 2, encoding, MLP(n_neurons=16, n_hidden_layers=1))
    check_field_against_oracle(device, rng, *case, n=17_001)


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
    y = encoding_module(len(x), encoding).inference(on(device, [x]), on(device, []))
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
        field_module(n_dims, 1, encoding, MLP())
