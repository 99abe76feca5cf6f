"""What the voxel generators for NumPy and for PyTorch have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pixvox import sparse
from pixvox._arguments import integer
from pixvox.compat.spconv._errors import ArgumentRuntimeError


class VoxelGrid:
    """Its public attributes list the axes in reverse, as z, y, x."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        sizes, corners = (np.array([*map(float, each)]) for each in (vsize_xyz, coors_range_xyz))
        self.ndim = len(sizes)
        if not 1 <= self.ndim <= 4 or len(corners) != 2 * self.ndim:
            raise ArgumentRuntimeError(
                f"vsize_xyz has {self.ndim} values and coors_range_xyz {len(corners)}; "
                "expected 1 to 4, and twice as many"
            )
        with np.errstate(all="ignore"):
            sizes, (low, high) = sizes.astype(np.float32), corners.astype(np.float32).reshape(2, -1)
            cells = np.floor(((high - low) / sizes).astype(np.float64) + 0.5)
        if not ((sizes > 0) & (cells >= 1) & (cells < 2**31)).all():
            raise ArgumentRuntimeError(
                f"vsize_xyz is {sizes.tolist()} and coors_range_xyz {corners.tolist()}; "
                "expected positive sizes, and 1 to 2**31 - 1 cells on each axis"
            )
        self.vsize: list[float] = sizes[::-1].tolist()
        self.coors_range: list[float] = [*low[::-1].tolist(), *high[::-1].tolist()]
        self.grid_size = [int(count) for count in cells[::-1]]
        self.num_point_features = integer(num_point_features, "num_point_features", self.ndim)
        self.max_num_voxels = integer(max_num_voxels, "max_num_voxels", 1)
        self.max_num_points_per_voxel = integer(
            max_num_points_per_voxel, "max_num_points_per_voxel", 1
        )

    def _grouped(self, points: Any, empty_mean: bool) -> sparse.PointGroups[Any]:
        if points.ndim != 2 or points.shape[1] != self.num_point_features:
            raise ArgumentRuntimeError(
                f"the points have shape {tuple(points.shape)}; "
                f"expected (n, {self.num_point_features})"
            )
        return sparse.group_points(
            points,
            self.vsize[::-1],
            self.grid_size[::-1],
            max_points=self.max_num_points_per_voxel,
            max_voxels=self.max_num_voxels,
            origin=self.coors_range[: self.ndim][::-1],
            padding="mean" if empty_mean else "zeros",
        )
