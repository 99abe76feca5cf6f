"""Encodings that between them reach every kind of padding, alignment and nesting."""

import pytest

from pixvox.fields import (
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
from support import SMALL_GRID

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
    "smoothstep": (
        3,
        HashGrid(n_levels=3, log2_hashmap_size=7, base_resolution=3, interpolation="Smoothstep"),
    ),
    "grid": (2, SMALL_GRID),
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
