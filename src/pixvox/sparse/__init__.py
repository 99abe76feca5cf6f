"""Sparse tensors: coordinate maps, convolution, pooling and pruning, on any framework's arrays."""

from pixvox._core import CoordinateKey, CoordinateManager
from pixvox.sparse._bounded import BoundedSites, StridedLinks, SubmanifoldLinks
from pixvox.sparse._convolution import KernelMap, channelwise_conv, conv, conv_transpose, kernel_map
from pixvox.sparse._dense import from_dense, to_dense
from pixvox.sparse._field import TensorField, interpolate
from pixvox.sparse._normalization import batch_norm, instance_norm
from pixvox.sparse._point_groups import PointGroups, group_points
from pixvox.sparse._pooling import broadcast, global_pool, pool, pool_transpose
from pixvox.sparse._rows import activate, cat, prune, union
from pixvox.sparse._tensor import SparseTensor
from pixvox.sparse._vjp import vjp
from pixvox.sparse._voxels import Voxels, collate, quantize, voxelize
from pixvox.sparse._window import MAX_KERNEL_VOLUME, kernel_offsets

__all__ = [
    "MAX_KERNEL_VOLUME",
    "BoundedSites",
    "CoordinateKey",
    "CoordinateManager",
    "KernelMap",
    "PointGroups",
    "SparseTensor",
    "StridedLinks",
    "SubmanifoldLinks",
    "TensorField",
    "Voxels",
    "activate",
    "batch_norm",
    "broadcast",
    "cat",
    "channelwise_conv",
    "collate",
    "conv",
    "conv_transpose",
    "from_dense",
    "global_pool",
    "group_points",
    "instance_norm",
    "interpolate",
    "kernel_map",
    "kernel_offsets",
    "pool",
    "pool_transpose",
    "prune",
    "quantize",
    "to_dense",
    "union",
    "vjp",
    "voxelize",
]
