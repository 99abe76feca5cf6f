"""What an `indice_key` stores, and the steps that convolutions and pools take to use it."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from pixvox.compat.spconv._errors import ArgumentAssertionError
from pixvox.compat.spconv.pytorch._sites import SharedIndices
from pixvox.compat.spconv.pytorch.core import SparseConvTensor
from pixvox.errors import ArgumentError
from pixvox.sparse import StridedLinks

VOXEL_COUNT = "max_num_voxels_during_training"


@dataclasses.dataclass(eq=False)
class IndiceData:
    """A layer's links and geometry, and its rows before and after."""

    links: Any
    is_subm: bool
    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    before: SharedIndices
    spatial_shape: list[int]
    after: SharedIndices
    out_spatial_shape: list[int]

    @property
    def indices(self) -> Tensor:
        return self.before.hand_out()

    @property
    def out_indices(self) -> Tensor:
        return self.after.hand_out()

    def require_fit(self, layer: Any, x: SparseConvTensor) -> None:
        """Refuse a layer or a tensor that these links were not made for."""
        given = list(layer.kernel_size), list(x.spatial_shape), len(x._indices)
        stored = self.ksize, self.out_spatial_shape, len(self.after)
        if given != stored:
            raise ArgumentError(
                f"the kernel size, spatial shape and number of rows are {given}; expected "
                f"{stored}, as stored under the indice_key {layer.indice_key!r}"
            )
        if self.is_subm and list(layer.dilation) != self.dilation:
            raise ArgumentError(
                f"dilation is {layer.dilation}; expected {self.dilation}, as stored under the "
                f"indice_key {layer.indice_key!r}"
            )

    def restored(self, x: SparseConvTensor, features: Tensor) -> SparseConvTensor:
        """Return a tensor on the rows that the storing layer was given."""
        y = x.replace_feature(features)
        y._indices, y.spatial_shape = self.before, [*self.spatial_shape]
        y.indice_dict = x.indice_dict.copy()
        return y


def store(layer: Any, links: Any, x: SparseConvTensor, y: SparseConvTensor) -> SparseConvTensor:
    """Give `y` its own keys: those of `x`, and the layer's if it has one."""
    y.indice_dict = x.indice_dict.copy()
    if layer.indice_key is not None:
        y.indice_dict[layer.indice_key] = IndiceData(
            links,
            layer.subm,
            [*layer.kernel_size],
            [*layer.stride],
            [*layer.padding],
            [*layer.dilation],
            x._indices,
            [*x.spatial_shape],
            y._indices,
            [*y.spatial_shape],
        )
    return y


def require_input(layer: Any, x: object) -> None:
    if not isinstance(x, SparseConvTensor):
        raise ArgumentAssertionError(f"input is a {type(x).__name__}; expected a SparseConvTensor")
    if len(x.spatial_shape) != layer.ndim:
        raise ArgumentAssertionError(
            f"spatial_shape is {x.spatial_shape}; expected {layer.ndim} axes, as the layer"
        )


def strided_links(layer: Any, x: SparseConvTensor, shape: list[int] | None = None) -> StridedLinks:
    """A `shape` is given for a transposed layer alone."""
    if layer.indice_key is not None and layer.indice_key in x.indice_dict:
        raise ArgumentAssertionError(
            f"indice_key {layer.indice_key!r} is taken; expected a new one, since only "
            "submanifold and inverse layers reuse a key"
        )
    window = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    return x._sites().strided(*window, shape is not None, shape)


def strided_result(
    layer: Any, links: StridedLinks, x: SparseConvTensor, features: Tensor
) -> SparseConvTensor:
    y = x.replace_feature(features)
    y._indices = SharedIndices.of_sites(links.target)
    y.spatial_shape = [*links.target.shape[1:]]
    if layer.record_voxel_count:
        getattr(layer, VOXEL_COUNT).clamp_(min=len(links.target))
    return store(layer, links, x, y)


def _fill_in_count(layer: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    state.setdefault(prefix + VOXEL_COUNT, getattr(layer, VOXEL_COUNT).clone())


def add_voxel_count(layer: nn.Module, device: Any = None) -> None:
    """A hook makes it optional in checkpoints, since callers replace `_load_from_state_dict`."""
    layer.register_buffer(VOXEL_COUNT, torch.zeros(1, dtype=torch.int32, device=device))
    layer._register_load_state_dict_pre_hook(_fill_in_count, with_module=True)
