"""The convolution function, given a kernel that is one matrix."""

import pytest
import torch

from oracle_sparse import cloud
from support import assert_close

ME = pytest.importorskip("pixvox.compat.minkowski")


@pytest.fixture
def x(device, rng):
    features = torch.tensor(rng.normal(size=(100, 4)))
    return ME.SparseTensor(features, torch.tensor(cloud(rng, 100)), device=device)


def convolve(x, kernel, size, stride):
    generator = ME.KernelGenerator(size, stride, dimension=3)
    return ME.MinkowskiConvolutionFunction.apply(
        x.F,
        kernel,
        generator,
        ME.ConvolutionMode.DEFAULT,
        x.coordinate_key,
        None,
        x.coordinate_manager,
    )


def test_a_matrix_kernel_follows_the_stride(x):
    kernel = x.F[:4].clone()
    assert_close(convolve(x, kernel, 1, 2), convolve(x, kernel[None], 1, 2), 1e-12)


def test_a_matrix_kernel_is_refused_for_a_larger_window(x):
    with pytest.raises(ValueError, match=r"weight has shape .*27"):
        convolve(x, x.F[:4].clone(), 3, 1)
