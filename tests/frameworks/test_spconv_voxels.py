"""The spconv drop-in's voxel generators."""

import pickle

import numpy as np
import pytest
import torch

from oracle_sparse import grouped_points
from pixvox.compat.cumm import tensorview
from pixvox.compat.spconv.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id
from pixvox.compat.spconv.utils import Point2VoxelCPU2d, Point2VoxelCPU3d
from support import run_python

pytestmark = pytest.mark.usefixtures("poisoned_allocations")
SETTINGS = [0.3, 0.2, 0.5], [-1, 0, 0, 1, 1, 1.25], 4, 40, 3


@pytest.mark.parametrize("count", [0, 1, 5000])
@pytest.mark.parametrize("empty_mean", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_both_generators_keep_the_earliest(device, rng, count, empty_mean, dtype):
    # Many lie on the faces of cells, where a product by the reciprocal would differ.
    points = (rng.integers(-30, 30, (count, 4)) / 10).astype(dtype)
    points[::50, 1] = np.nan
    voxels, cells, counts, ids = grouped_points(
        points, SETTINGS[0], (7, 5, 3), SETTINGS[1][:3], 3, 40, empty_mean
    )
    on_host = pickle.loads(pickle.dumps(Point2VoxelCPU3d(*SETTINGS)))
    call = on_host.point_to_voxel_empty_mean if empty_mean else on_host.point_to_voxel

    tensors = PointToVoxel(*SETTINGS, device=device).generate_voxel_with_id(
        torch.tensor(points, device=device), empty_mean=empty_mean
    )

    assert on_host.grid_size == [3, 5, 7]
    assert tensors[3].tolist() == ids.tolist()
    gathered = gather_features_by_pc_voxel_id(tensors[2], tensors[3], -7)
    assert gathered.tolist() == np.append(counts, -7)[ids].tolist()
    for found in (
        [t.cpu() for t in tensors[:3]],
        call(points),
        call(tensorview.from_numpy(points)),
    ):
        for got, want in zip(found, (voxels, cells[:, ::-1], counts), strict=True):
            assert got.numpy().dtype == want.dtype
            np.testing.assert_array_equal(got.numpy(), want)


def test_wrong_settings_and_points_are_refused():
    with pytest.raises(RuntimeError, match=r"expected \(n, 4\)"):
        Point2VoxelCPU3d(*SETTINGS).point_to_voxel(np.zeros((5, 3), np.float32))
    with pytest.raises(RuntimeError, match="expected 2"):
        Point2VoxelCPU2d(*SETTINGS)
    for sizes in ([0, 1, 1], [1, -1, 1], [1, 1, np.nan], [9, 1, 1], [1, 1]):
        with pytest.raises(RuntimeError, match="vsize_xyz"):
            PointToVoxel(sizes, *SETTINGS[1:])


def test_the_generators_for_numpy_need_no_pytorch():
    result = run_python(
        "import sys; sys.modules['torch'] = None; from pixvox.compat.spconv import utils;"
        "utils.Point2VoxelCPU1d([1e-9], [0, 1], 1, 9, 9).point_to_voxel([[0.5]])"
    )
    assert result.returncode == 0, result.stderr
