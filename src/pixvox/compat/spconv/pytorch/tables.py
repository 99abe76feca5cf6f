"""Modules that make or take a list of tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from typing_extensions import Self

from pixvox.compat.spconv._errors import ArgumentAssertionError
from pixvox.compat.spconv.pytorch.core import SparseConvTensor
from pixvox.compat.spconv.pytorch.functional import sparse_add_hash_based
from pixvox.compat.spconv.pytorch.modules import SparseModule


def _require_aligned(tensors: Sequence[SparseConvTensor]) -> None:
    shapes = [(x.batch_size, *x.spatial_shape, len(x.features)) for x in tensors]
    if len(set(shapes)) != 1:
        raise ArgumentAssertionError(
            f"the tensors are (batch, axes..., rows) {shapes}; expected one or more, all alike "
            "(AddTableMisaligned takes different sites)"
        )


class ConcatTable(SparseModule):
    """Lists its children's results for one input."""

    def add(self, module: nn.Module) -> Self:
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]


class JoinTable(SparseModule):
    """Joins the channels of tensors, row by row, on the first one's indices."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        _require_aligned(input)
        return input[0].replace_feature(torch.cat([x.features for x in input], 1))


class AddTable(SparseModule):
    """Sums tensors, row by row, on the first one's indices."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        _require_aligned(input)
        widths = [x.features.shape[1] for x in input]
        if len(set(widths)) != 1:
            raise ArgumentAssertionError(f"the tensors have {widths} channels; expected one number")
        return sum(input[1:], input[0].shadow_copy())


class AddTableMisaligned(SparseModule):
    """Sums tensors over the union of their sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add_hash_based(*input)
