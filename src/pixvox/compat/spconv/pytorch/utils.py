"""The voxel generator for PyTorch's tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pixvox._arguments import require_instance
from pixvox.compat.spconv._errors import ArgumentAssertionError
from pixvox.compat.spconv._voxels import VoxelGrid

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]


class PointToVoxel(VoxelGrid):
    """Groups points by voxel. Every device keeps the earliest voxels and points, in order."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.device = torch.device(device)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return voxels ``(m, points, features)``, indices ``(m, ndim)`` and counts ``(m,)``."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Also return each point's voxel, in int64, or -1 if it has none."""
        require_instance(pc, "pc", Tensor)
        if pc.device.type != self.device.type:
            raise ArgumentAssertionError(f"pc is on {pc.device}; expected {self.device}")
        voxels, indices, counts, ids = self._grouped(pc, empty_mean)
        return voxels, indices.flip(1), counts, ids.long()


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Return each point's row of `seg_res_features`, or `invalid_value` where its id is -1."""
    filler = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, filler])[pc_voxel_id.to(seg_res_features.device)]
