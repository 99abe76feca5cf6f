"""Joining tensors, and converting to and from dense ones."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pixvox.compat.minkowski._common import MinkowskiModuleBase
from pixvox.compat.minkowski._errors import (
    REFUSALS,
    ArgumentError,
    as_assertion,
)
from pixvox.compat.minkowski._rows import Rows, map_rows, tensor_argument
from pixvox.compat.minkowski._settings import manager_for
from pixvox.compat.minkowski._tensor import SparseTensor, TensorField
from pixvox.sparse.maps import dense_rows


def _operands(arguments: tuple[Any, ...]) -> tuple[Rows, list[Tensor]]:
    is_list = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
    tensors = arguments[0] if is_list else arguments
    if len(tensors) < 2 or not isinstance(tensors[0], Rows):
        raise ArgumentError("expected two or more sparse tensors or fields, or one list of them")
    for tensor in tensors[1:]:
        tensors[0]._require_same_rows(tensor)
    return tensors[0], [tensor.features for tensor in tensors]


def cat(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(torch.cat(features, dim=1))


def sum(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(functools.reduce(operator.add, features))


def mean(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(torch.stack(features).mean(0))


def var(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    stacked = torch.stack(features)
    return first._with((stacked - stacked.mean(0)).square().mean(0))


def dense_coordinates(shape: Sequence[int]) -> Tensor:
    """List every cell of ``(batch, channels, axes...)`` in row-major order."""
    if len(shape) < 3:
        raise ArgumentError(f"shape is {tuple(shape)}; expected (batch, channels, axes...)")
    return torch.cartesian_prod(
        *(torch.arange(n, dtype=torch.int32) for n in (shape[0], *shape[2:]))
    )


def _from_dense(dense: Tensor, keep_zeros: bool) -> SparseTensor:
    try:
        features, sites = dense_rows(dense, keep_zeros)
    except REFUSALS as error:
        raise as_assertion(error) from None
    tensor = object.__new__(SparseTensor)
    tensor._manager = manager_for(None, sites.columns - 1)
    return tensor._insert(features, sites, 1, "never", tensor._manager._native)


def to_sparse(
    x: Tensor, format: str | None = None, coordinates: Any = None, device: Any = None
) -> SparseTensor:
    """Keep the cells that have a channel other than 0. `format` is like "BCXX" or "BXXC"."""
    x = tensor_argument(x, "x", device)
    format = format or "BC".ljust(x.dim(), "X")
    if format[0] != "B" or sorted(format[1:]) != list("C".ljust(x.dim() - 1, "X")):
        raise ArgumentError(
            f"format is {format!r}; "
            f"expected B, then one C and an X for each other axis of {tuple(x.shape)}"
        )
    return _from_dense(x.movedim(format.index("C"), 1), keep_zeros=False)


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    if coordinates is None:
        return _from_dense(dense_tensor, keep_zeros=True)
    return SparseTensor(
        dense_tensor.movedim(1, -1).flatten(0, -2), coordinates, device=dense_tensor.device
    )


class MinkowskiLinear(MinkowskiModuleBase):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)

    def forward(self, input: Rows) -> Any:
        return map_rows(input, self.linear)


class MinkowskiToFeature(MinkowskiModuleBase):
    def forward(self, x: Rows) -> Tensor:
        return x.F


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        return input.dense(self.shape)[0]


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: Tensor | TensorField) -> Any:
        if isinstance(input, TensorField):
            return input.sparse()
        if self.remove_zeros and self.coordinates is None:
            return to_sparse(input)
        return to_sparse_all(input, self.coordinates)


class _Stack(nn.Sequential):
    _combine: ClassVar[Any]

    def forward(self, input: Rows) -> Any:
        return type(self)._combine([layer(input) for layer in self])


class MinkowskiStackCat(_Stack):
    _combine = cat


class MinkowskiStackSum(_Stack):
    _combine = sum


class MinkowskiStackMean(_Stack):
    _combine = mean


class MinkowskiStackVar(_Stack):
    _combine = var
