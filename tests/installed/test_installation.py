"""What an installed package must do with its own dependencies alone."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pixvox as pv


def test_the_command_fits_a_picture(device, tmp_path):
    ramp = np.linspace(0, 255, 32)
    pixels = np.stack(np.broadcast_arrays(ramp, ramp[:, None], 128), axis=-1).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "ramp.png")
    command = shutil.which("pixvox", path=Path(sys.executable).parent)
    options = ["--device", device, "--steps", "200", "--batch-size", "1024", "--preview", "fit.png"]

    subprocess.run([command, "fit", "ramp.png", *options], cwd=tmp_path, check=True)

    assert np.abs(np.asarray(Image.open(tmp_path / "fit.png"), float) - pixels).mean() < 8


def test_a_sparse_convolution_counts_neighbours(device):
    sites = pv.asarray(np.int32([[0, 0], [0, 1], [0, 2], [0, 7]]), device)
    x = pv.sparse.SparseTensor(pv.asarray(np.ones((4, 1), np.float32), device), sites)
    y = pv.sparse.conv(x, pv.asarray(np.ones((3, 1, 1), np.float32), device))
    assert y.features.numpy().ravel().tolist() == [2, 3, 2, 1]


def test_suppression_drops_an_overlapping_box(device):
    boxes = pv.asarray(np.float32([[0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 30, 30]]), device)
    assert pv.detect.nms(boxes, pv.asarray(np.float32([1, 3, 2]), device)).numpy().tolist() == [
        1,
        2,
    ]


def test_compositing_weighs_each_sample(device):
    found = pv.rays.composite(pv.asarray(np.float32([0.5, 0.5, 1]), device), kind="alpha")
    assert found.weights.numpy().tolist() == [0.5, 0.25, 0.25]


@pytest.mark.parametrize("name", ["py.typed", "_core.pyi", "_device_headers.json"])
def test_the_package_has_its_data(name):
    assert Path(pv.__file__).with_name(name).exists()


def test_the_distribution_has_the_packages_version_and_licence():
    assert metadata.version("pixvox") == pv.__version__
    assert metadata.metadata("pixvox")["License-Expression"] == "Apache-2.0"
