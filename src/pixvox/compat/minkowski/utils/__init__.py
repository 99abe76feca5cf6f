"""Voxelising, collating, initialising and checking."""

from pixvox.compat.minkowski.utils import coords
from pixvox.compat.minkowski.utils.collation import (
    SparseCollation,
    batch_sparse_collate,
    batched_coordinates,
    sparse_collate,
)
from pixvox.compat.minkowski.utils.gradcheck import gradcheck
from pixvox.compat.minkowski.utils.init import kaiming_normal_
from pixvox.compat.minkowski.utils.quantization import (
    fnv_hash_vec,
    quantize,
    quantize_label,
    ravel_hash_vec,
    sparse_quantize,
    unique_coordinate_map,
)
from pixvox.compat.minkowski.utils.summary import summary

__all__ = [
    "SparseCollation",
    "batch_sparse_collate",
    "batched_coordinates",
    "coords",
    "fnv_hash_vec",
    "gradcheck",
    "kaiming_normal_",
    "quantize",
    "quantize_label",
    "ravel_hash_vec",
    "sparse_collate",
    "sparse_quantize",
    "summary",
    "unique_coordinate_map",
]
