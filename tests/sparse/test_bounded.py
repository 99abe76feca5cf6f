"""`BoundedSites` without PyTorch. tests/frameworks/test_spconv_layers.py checks its arithmetic."""

import numpy as np
import pytest

import pixvox as pv
from pixvox import sparse
from support import as_float64, converter

SITES = [[0, 0], [0, 1], [0, 4], [0, 1]]


@pytest.mark.parametrize("framework", ["pixvox", "jax"])
def test_a_round_trip_and_its_gradient(device, framework):
    convert = converter(framework, device)
    sites = sparse.BoundedSites(convert(np.int32(SITES)), (1, 5))
    features = convert(np.float32([[1], [2], [3], [4]]))
    weight, links = convert(np.float32([[[1], [10]]])), sites.strided(2, 2)

    y, backward = sparse.vjp(
        lambda f: links.convolve_back(links.convolve(f, weight), weight), features
    )

    assert links.target.shape == (1, 2)
    assert as_float64(links.target.coordinates).tolist() == [[0, 0]]
    assert as_float64(y).ravel().tolist() == [61, 610, 0, 610]
    gradient = backward(convert(np.ones((4, 1), np.float32)))[0]
    assert as_float64(gradient).ravel().tolist() == [21, 210, 0, 210]


def test_the_largest_grid(device):
    last = 2**31 - 2
    sites = sparse.BoundedSites(pv.asarray(np.int64([[0, last]]), device), (1, last + 1))
    assert sites.strided(3, 2).target.coordinates.numpy().tolist() == [[0, last // 2 - 1]]
    with pytest.raises(pv.ArgumentError, match="past int32"):
        sites.strided(3, 2, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, f: sparse.BoundedSites(np.int32(SITES), (1, 4)), "outside the grid"),
        (lambda s, f: sparse.BoundedSites(np.int32(SITES), (1, 5, 5)), "coordinates has shape"),
        (lambda s, f: sparse.BoundedSites(np.int32(SITES), (5,)), "a batch and"),
        (lambda s, f: sparse.BoundedSites(np.float32(SITES), (1, 5)), "expected integers"),
        (lambda s, f: s.submanifold(2), "odd sizes"),
        (lambda s, f: s.strided(2, 0), "stride"),
        (lambda s, f: s.strided(2, padding=-1), "padding"),
        (lambda s, f: s.strided(5000, padding=5000), "5000 offsets"),
        (lambda s, f: s.strided(2).pool(f, "median"), "mode"),
        (lambda s, f: s.merge(f, "never"), "1 repeated"),
        (lambda s, f: s.submanifold(3).convolve(f, np.ones((3, 1, 1))), "weight has shape"),
        (lambda s, f: s.submanifold(3).convolve(f, np.ones(())), "weight has shape"),
        (lambda s, f: s.strided(2).convolve(f, np.ones((1, 2, 1)), np.ones(2)), "bias has shape"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises(pv.PixvoxError, match=message):
        call(sparse.BoundedSites(np.int32(SITES), (1, 5)), np.ones((4, 1)))
