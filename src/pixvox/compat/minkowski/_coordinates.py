"""Layers that change which sites there are, or read between them."""

import functools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from pixvox import sparse
from pixvox.compat.minkowski._common import MinkowskiModuleBase
from pixvox.compat.minkowski._errors import REFUSALS, ArgumentError, as_assertion
from pixvox.compat.minkowski._functions import OutKey, on_key, run_onto
from pixvox.compat.minkowski._keys import CoordinateMapKey
from pixvox.compat.minkowski._manager import CoordinateManager
from pixvox.compat.minkowski._points import weighted_pairs
from pixvox.compat.minkowski._rows import tensor_argument
from pixvox.compat.minkowski._tensor import SparseTensor, require_sparse
from pixvox.sparse import maps


def _pruned_onto(input: SparseTensor, mask: Tensor, onto: CoordinateMapKey) -> SparseTensor:
    key, mask = input._manager._resolve(onto), tensor_argument(mask, "mask", None)
    is_mask = mask.dtype in (torch.bool, torch.uint8) and mask.shape == (len(input),)
    if not is_mask or mask.device != input.device:
        raise ArgumentError(
            f"mask is {mask.dtype} {tuple(mask.shape)} on {mask.device}; "
            f"expected bool or uint8 ({len(input)},) on {input.device}"
        )
    links = maps.same_site_links(input.key, key)
    rows = links.table(input._manager._like()).long()
    if not torch.equal(rows.sort().values, mask.nonzero()[:, 0]):
        raise ArgumentError(
            "the output key has other sites than mask keeps; expected the same, or an unset key"
        )
    return input._like(maps.gather(input.F, links), key)


class MinkowskiPruningFunction:
    @staticmethod
    def apply(
        in_feat: Tensor,
        mask: Tensor,
        in_coords_key: CoordinateMapKey,
        out_coords_key: OutKey = None,
        coords_manager: CoordinateManager | None = None,
    ) -> Tensor:
        """An output key that is set must have the sites that `mask` keeps, in any order."""
        return run_onto(
            lambda x, onto: sparse.prune(x, mask) if onto is None else _pruned_onto(x, mask, onto),
            on_key(in_feat, in_coords_key, coords_manager),
            out_coords_key,
        )


class MinkowskiPruning(MinkowskiModuleBase):
    def __init__(self) -> None:
        super().__init__()
        self.pruning = MinkowskiPruningFunction()

    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        try:
            return sparse.prune(input, mask)
        except REFUSALS as error:
            raise as_assertion(error) from None


def _summed(inputs: Sequence[SparseTensor], onto: OutKey) -> SparseTensor:
    """`sparse.union` for features of any dtype, and onto a given map."""
    for input in inputs:
        require_sparse(input)
        inputs[0]._require_same_manager(input)
    first, channels = inputs[0], [input.shape[1] for input in inputs]
    if len(set(channels)) > 1:
        raise ArgumentError(f"the inputs have {channels} channels; expected the same number")
    keys = [input.key for input in inputs]
    key = first.manager.union(keys) if onto is None else first._manager._resolve(onto)
    parts = []
    for input in inputs:
        links = maps.same_site_links(input.key, key)
        if onto is not None and (links.table(first._manager._like()) >= 0).sum() < len(input):
            raise ArgumentError("the output key lacks a site; expected all, or an unset key")
        parts.append(maps.gather(input.F, links))
    return first._like(functools.reduce(operator.add, parts), key)


class MinkowskiUnionFunction:
    @staticmethod
    def apply(
        in_coords_keys: Sequence[CoordinateMapKey],
        out_coords_key: OutKey,
        coordinate_manager: CoordinateManager,
        *in_feats: Tensor,
    ) -> Tensor:
        if not 2 <= len(in_feats) == len(in_coords_keys):
            raise ArgumentError(
                f"there are {len(in_feats)} features and {len(in_coords_keys)} keys; "
                "expected two or more, and a key for each"
            )
        inputs = [
            on_key(features, key, coordinate_manager)
            for features, key in zip(in_feats, in_coords_keys, strict=True)
        ]
        return run_onto(_summed, inputs, out_coords_key)


class MinkowskiUnion(MinkowskiModuleBase):
    def __init__(self) -> None:
        super().__init__()
        self.union = MinkowskiUnionFunction()

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        if len(inputs) < 2:
            raise ArgumentError(f"there are {len(inputs)} inputs; expected two or more")
        try:
            return sparse.union(*inputs)
        except REFUSALS:
            # The kernel takes one floating-point dtype. Any other mistake is refused again.
            pass
        return _summed(inputs, None)


def _interpolated(input: SparseTensor, tfield: Tensor) -> tuple[Tensor, maps.RowMap]:
    try:
        links = maps.Points(tfield, "tfield").corner_links(input.key)
        return maps.reduce(input.features, links, "sum"), links
    except REFUSALS as error:
        raise as_assertion(error) from None


class MinkowskiInterpolationFunction:
    @staticmethod
    def apply(
        input_features: Tensor,
        tfield: Tensor,
        in_coordinate_map_key: CoordinateMapKey,
        coordinate_manager: CoordinateManager | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the values, and each corner's input row, query row and weight."""
        input = on_key(input_features, in_coordinate_map_key, coordinate_manager)
        values, links = _interpolated(input, tfield)
        return values, *weighted_pairs(links, values.detach())


class MinkowskiInterpolation(MinkowskiModuleBase):
    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights
        self.interp = MinkowskiInterpolationFunction()

    def forward(self, input: SparseTensor, tfield: Tensor) -> Tensor | tuple[object, ...]:
        require_sparse(input)
        values, links = _interpolated(input, tfield)
        if not (self.return_kernel_map or self.return_weights):
            return values
        rows, queries, weights = weighted_pairs(links, values.detach())
        return values, *[(rows, queries)] * self.return_kernel_map, *[weights] * self.return_weights
