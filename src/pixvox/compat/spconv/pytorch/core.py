"""The sparse tensor."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from pixvox._arguments import require_instance
from pixvox.compat.spconv._errors import ArgumentAssertionError
from pixvox.compat.spconv.core import ConvAlgo
from pixvox.compat.spconv.pytorch._sites import SharedIndices
from pixvox.errors import ArgumentError
from pixvox.sparse import BoundedSites
from pixvox.sparse.maps import sized_by_data

__all__ = ["ConvAlgo", "SparseConvTensor"]


class SparseConvTensor:
    """Features ``(n, channels)`` at int32 indices ``(n, 1 + ndim)``, with the batch index first.

    Neither is copied, sorted or merged. The first layer that reads the indices refuses any that lie
    outside `batch_size` and `spatial_shape`. Of the other arguments only `indice_dict` has effect.
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        require_instance(features, "features", Tensor)
        require_instance(indices, "indices", Tensor)
        self.spatial_shape = [int(size) for size in spatial_shape]
        columns = 1 + len(self.spatial_shape)
        if features.ndim != 2:
            raise ArgumentAssertionError(
                f"features has shape {tuple(features.shape)}; expected (n, channels)"
            )
        if indices.dtype != torch.int32 or indices.shape[1:] != (columns,):
            raise ArgumentAssertionError(
                f"indices is {indices.dtype} {tuple(indices.shape)}; expected torch.int32 "
                f"(n, {columns}): a batch index, and a column for each axis of spatial_shape"
            )
        if not batch_size > 0:
            raise ArgumentAssertionError(f"batch_size is {batch_size}; expected at least 1")
        self._features, self.indices, self.batch_size = features, indices, int(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid: Tensor | None = torch.Tensor() if grid is None else grid
        self.voxel_num, self.benchmark, self.force_algo = voxel_num, benchmark, force_algo
        self.benchmark_record: dict[str, Any] = {}
        self.thrust_allocator = self._timer = self.int8_scale = None

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, value: Tensor) -> None:
        raise ArgumentError("features cannot be assigned; use x = x.replace_feature(features)")

    @property
    def indices(self) -> Tensor:
        return self._indices.hand_out()

    @indices.setter
    def indices(self, value: Tensor) -> None:
        self._indices = SharedIndices(value)

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> Self:
        """Return a tensor of other features, which shares everything else."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        other._features = feature
        return other

    def shadow_copy(self) -> Self:
        """Return a tensor that shares everything."""
        return self.replace_feature(self._features)

    def find_indice_pair(self, key: Any) -> Any:
        """Return what a layer stored under `key`, or None."""
        return None if key is None else self.indice_dict.get(key)

    def _sites(self) -> BoundedSites:
        return self._indices.sites((self.batch_size, *self.spatial_shape))

    def _on_rows(self, features: Tensor, indices: Tensor) -> Self:
        """Keys describe the old rows, so they are dropped."""
        other = self.replace_feature(features)
        other.indices, other.indice_dict = indices, {}
        return other

    @classmethod
    def from_dense(cls, x: Tensor) -> Self:
        """Return the sites of ``(batch, axes..., channels)`` that are not all 0, sorted."""
        if x.ndim < 3:
            raise ArgumentError(
                f"x has shape {tuple(x.shape)}; expected (batch, axes..., channels)"
            )
        indices = x.ne(0).any(-1).nonzero()
        return cls(x[indices.unbind(1)], indices.int().contiguous(), x.shape[1:-1], len(x))

    @sized_by_data("SparseConvTensor.dense")
    def dense(self, channels_first: bool = True) -> Tensor:
        """Return ``(batch, channels, axes...)``, or the channels last. A site's last row counts."""
        sites, features = self._sites(), self._features
        if sites.has_repeats:
            sites, features = BoundedSites(self.indices.flip(0), sites.shape), features.flip(0)
        dense = sites.to_dense(features)
        return dense if channels_first else dense.movedim(1, -1).contiguous()

    def select_by_index(self, valid_indices: Tensor) -> Self:
        """Return the rows that an index or a mask picks, without any keys."""
        return self._on_rows(self._features[valid_indices], self.indices[valid_indices])

    def minus(self) -> Self:
        return self.replace_feature(-self._features)

    def _addend(self, other: "SparseConvTensor | Tensor") -> Tensor:
        if not isinstance(other, SparseConvTensor):
            return other
        if len(other._features) != len(self._features):
            raise ArgumentAssertionError(
                f"the tensors have {len(self._features)} and {len(other._features)} rows; expected "
                "the same sites (functional.sparse_add takes different ones)"
            )
        return other._features

    def __add__(self, other: "SparseConvTensor | Tensor") -> Self:
        """Add row by row, whatever the indices are."""
        return self.replace_feature(self._features + self._addend(other))

    __radd__ = __add__
