"""The part of cumm that spconv's voxel generators are called with."""

from pixvox.compat.cumm import tensorview

__all__ = ["tensorview"]
