"""Voxel generators for NumPy's arrays, which need no PyTorch and can be pickled."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pixvox.compat.cumm.tensorview import Tensor
from pixvox.compat.spconv._errors import ArgumentRuntimeError
from pixvox.compat.spconv._voxels import VoxelGrid

__all__ = ["Point2VoxelCPU1d", "Point2VoxelCPU2d", "Point2VoxelCPU3d", "Point2VoxelCPU4d"]

_Points: TypeAlias = Tensor | NDArray[Any]
_Voxels: TypeAlias = tuple[Tensor, Tensor, Tensor]


class _Point2VoxelCPU(VoxelGrid):
    _axes: ClassVar[int]

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        if len(vsize_xyz) != self._axes:
            raise ArgumentRuntimeError(
                f"vsize_xyz has {len(vsize_xyz)} values; expected {self._axes}"
            )
        super().__init__(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )

    def point_to_voxel(self, points: _Points, clear_voxels: bool = True) -> _Voxels:
        """Return voxels ``(m, points, features)``, indices ``(m, ndim)`` and counts ``(m,)``."""
        return self._voxels(points, False)

    def point_to_voxel_empty_mean(self, points: _Points, clear_voxels: bool = True) -> _Voxels:
        """As `point_to_voxel`, but a voxel's spare slots hold the mean of its points."""
        return self._voxels(points, True)

    def _voxels(self, points: _Points, empty_mean: bool) -> _Voxels:
        array = points.numpy_view() if isinstance(points, Tensor) else np.asarray(points)
        voxels, indices, counts, _ = self._grouped(array, empty_mean)
        return Tensor(voxels), Tensor(indices[:, ::-1].copy()), Tensor(counts)


class Point2VoxelCPU1d(_Point2VoxelCPU):
    _axes = 1


class Point2VoxelCPU2d(_Point2VoxelCPU):
    _axes = 2


class Point2VoxelCPU3d(_Point2VoxelCPU):
    _axes = 3


class Point2VoxelCPU4d(_Point2VoxelCPU):
    _axes = 4
