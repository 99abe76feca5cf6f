"""The base class of sparse tensors and fields: features, per-batch access and arithmetic."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from typing_extensions import Self

from pixvox.compat.minkowski._enums import SparseTensorQuantizationMode, member_of
from pixvox.compat.minkowski._errors import (
    COORDINATE_MANAGER_DIFFERENT_ERROR,
    ArgumentError,
    wrong_type,
)
from pixvox.compat.minkowski._keys import CoordinateMapKey
from pixvox.compat.minkowski._manager import CoordinateManager

_MERGES = {
    SparseTensorQuantizationMode.RANDOM_SUBSAMPLE: "first",
    SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE: "mean",
    SparseTensorQuantizationMode.UNWEIGHTED_SUM: "sum",
    SparseTensorQuantizationMode.NO_QUANTIZATION: "never",
    SparseTensorQuantizationMode.MAX_POOL: "max",
}


def merge_of(mode: SparseTensorQuantizationMode) -> Any:
    mode = member_of(SparseTensorQuantizationMode, mode, "quantization_mode")
    if mode == SparseTensorQuantizationMode.SPLAT_LINEAR_INTERPOLATION:
        raise ArgumentError(
            "quantization_mode is SPLAT_LINEAR_INTERPOLATION; call TensorField.splat"
        )
    return _MERGES[mode]


def tensor_argument(value: Any, name: str, device: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise wrong_type(name, value, "a torch.Tensor")
    return value if device is None else value.to(device)


class Rows:
    features: Tensor
    quantization_mode = SparseTensorQuantizationMode.RANDOM_SUBSAMPLE
    _manager: CoordinateManager

    def _with(self, features: Tensor) -> Self:
        raise NotImplementedError

    def _rows_by_batch_index(self) -> list[Tensor]:
        raise NotImplementedError

    def _on_union(self, name: str, apply: Callable[[Any, Any], Tensor], other: Any) -> Self:
        raise ArgumentError("the operands lie on different points; expected the same key")

    @property
    def C(self) -> Tensor:
        raise NotImplementedError

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        raise NotImplementedError

    @property
    def F(self) -> Tensor:
        return self.features

    @F.setter
    def F(self, features: Tensor) -> None:
        self.features = self._with(features).features

    _F = F

    @property
    def coordinate_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def D(self) -> int:
        return self._manager.D

    _D = D

    @property
    def shape(self) -> torch.Size:
        return self.features.shape

    def size(self, dim: int | None = None) -> Any:
        return self.features.size(dim)

    @property
    def dtype(self) -> torch.dtype:
        return self.features.dtype

    @property
    def device(self) -> torch.device:
        return self.features.device

    def get_device(self) -> int:
        return self.features.get_device()

    @property
    def requires_grad(self) -> bool:
        return self.features.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.features.requires_grad_(requires_grad)
        return self

    def float(self) -> Self:
        self.features = self.features.float()
        return self

    def double(self) -> Self:
        self.features = self.features.double()
        return self

    def detach(self) -> Self:
        self.features = self.features.detach()
        return self

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        return list(self._rows_by_batch_index())

    _batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self.C[rows, 1:] for rows in self._rows_by_batch_index()]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self.features[rows] for rows in self._rows_by_batch_index()]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self.C[self._rows_by_batch_index()[batch_index], 1:]

    def features_at(self, batch_index: int) -> Tensor:
        return self.features[self._rows_by_batch_index()[batch_index]]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(\n  coordinates={self.C}\n  features={self.F}\n"
            f"  {self.coordinate_key}\n  spatial dimension={self.D})"
        )

    def _require_same_manager(self, other: "Rows") -> None:
        if other._manager is not self._manager:
            raise ArgumentError(COORDINATE_MANAGER_DIFFERENT_ERROR)

    def _shares_rows_with(self, other: "Rows") -> bool:
        raise NotImplementedError

    def _require_same_rows(self, other: "Rows") -> None:
        if not isinstance(other, Rows):
            raise wrong_type("an operand", other, "a SparseTensor or a TensorField")
        if not self._shares_rows_with(other):
            raise ArgumentError(
                f"an operand has {other.coordinate_key}; expected {self.coordinate_key}"
            )

    def _binary(self, name: str, apply: Callable[[Any, Any], Tensor], other: Any) -> Self:
        if not isinstance(other, Rows):
            return self._with(apply(self.features, other))
        if self._shares_rows_with(other):
            return self._with(apply(self.features, other.features))
        return self._on_union(name, apply, other)

    def _in_place(self, apply: Callable[[Any, Any], Tensor], other: Any) -> Self:
        if isinstance(other, Rows):
            self._require_same_rows(other)
            other = other.features
        self.features = apply(self.features, other)
        return self

    def __add__(self, other: Any) -> Self:
        return self._binary("add", operator.add, other)

    def __sub__(self, other: Any) -> Self:
        return self._binary("subtract", operator.sub, other)

    def __mul__(self, other: Any) -> Self:
        return self._binary("multiply", operator.mul, other)

    def __truediv__(self, other: Any) -> Self:
        return self._binary("divide", operator.truediv, other)

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, power: Any) -> Self:
        return self._with(self.features**power)

    def __neg__(self) -> Self:
        return self._with(-self.features)

    def __iadd__(self, other: Any) -> Self:
        return self._in_place(operator.iadd, other)

    def __isub__(self, other: Any) -> Self:
        return self._in_place(operator.isub, other)

    def __imul__(self, other: Any) -> Self:
        return self._in_place(operator.imul, other)


RowsT = TypeVar("RowsT", bound=Rows)


def map_rows(input: RowsT, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> RowsT:
    if not isinstance(input, Rows):
        raise wrong_type("input", input, "a SparseTensor or a TensorField")
    return input._with(function(input.features, *args, **kwargs))
