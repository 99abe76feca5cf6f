"""`SparseTensor` and `TensorField`. Each subclasses the `pixvox.sparse` class of its name."""

import functools
import itertools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from pixvox import sparse
from pixvox.compat.minkowski._enums import SparseTensorQuantizationMode
from pixvox.compat.minkowski._errors import (
    REFUSALS,
    ArgumentError,
    as_assertion,
    asserting,
    wrong_type,
)
from pixvox.compat.minkowski._keys import CoordinateMapKey
from pixvox.compat.minkowski._manager import CoordinateManager
from pixvox.compat.minkowski._points import FieldPoints
from pixvox.compat.minkowski._rows import Rows, merge_of, tensor_argument
from pixvox.compat.minkowski._settings import manager_for
from pixvox.sparse import CoordinateKey, maps
from pixvox.sparse.maps import Points, Sites, per_axis
from pixvox.torch.layer_tools import HeldRows

_Mode = SparseTensorQuantizationMode
_NativeTensor = sparse.SparseTensor[Tensor]
_FieldPoints = FieldPoints  # Pickles may name it here.


def _floored_sites(coordinates: Tensor, name: str = "coordinates") -> Sites:
    if coordinates.dtype == torch.int32:
        return Sites.from_coordinates(coordinates, name)
    warnings.warn(f"{name} is {coordinates.dtype}, and is floored to torch.int32", stacklevel=3)
    return Sites.from_points(coordinates.detach(), name)


def _require_rows_of(features: Tensor, count: int) -> None:
    shape = features.shape
    if len(shape) != 2 or shape[0] != count:
        raise ArgumentError(f"features has shape {tuple(shape)}; expected ({count}, channels)")


def _require_one_source(coordinates: Any, key: Any, manager: Any) -> None:
    if (coordinates is None) == (key is None) or (key is not None and manager is None):
        raise ArgumentError("expected either coordinates, or a key with its coordinate_manager")


class SparseTensor(Rows, _NativeTensor):
    # The features, or in training perhaps `HeldRows` that stand for them.
    _stored: Any

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = _Mode.RANDOM_SUBSAMPLE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        _require_one_source(coordinates, coordinate_map_key, coordinate_manager)
        features, merge = tensor_argument(features, "features", device), merge_of(quantization_mode)
        self.quantization_mode = quantization_mode
        try:
            if coordinate_map_key is None:
                sites = _floored_sites(tensor_argument(coordinates, "coordinates", device))
                self._manager = manager_for(coordinate_manager, sites.columns - 1)
                self._insert(features, sites, tensor_stride, merge, self._manager._native)
            else:
                self._manager = manager_for(coordinate_manager, 0)
                self.features, self.manager = features, self._manager._native
                self.key = self._manager._resolve(coordinate_map_key)
                maps.require_rows(features, maps.sites_of(self.key))
        except REFUSALS as error:
            raise as_assertion(error) from None
        if requires_grad is not None:
            self.features.requires_grad_(requires_grad)

    @property
    def features(self) -> Tensor:
        if type(self._stored) is HeldRows:
            self._stored = self._stored.hand_out()
        features: Tensor = self._stored
        return features

    @features.setter
    def features(self, features: Tensor) -> None:
        self._stored = features

    def _held(self) -> HeldRows | None:
        """Return the features if nobody has seen them, through this tensor or another."""
        stored = self._stored
        return stored if type(stored) is HeldRows and not stored.is_handed_out else None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {"features": self.features}
        del state["_stored"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._stored = vars(self).pop("features")

    def __iadd__(self, other: Any) -> Self:
        held = self._held()
        is_alike = type(other) is SparseTensor and other.key is self.key
        if held is not None and is_alike and held.add(other._held() or other.features):
            return self
        return self._in_place(operator.iadd, other)

    def _like(self, features: Any, key: CoordinateKey) -> Self:
        other = object.__new__(type(self))
        other._stored, other.key = features, key
        other.manager, other._manager = self.manager, self._manager
        return other

    def _with(self, features: Tensor) -> Self:
        _require_rows_of(features, self.manager.size(self.key))
        return self._like(features, self.key)

    def _shares_rows_with(self, other: Rows) -> bool:
        if getattr(other, "key", None) is self.key:
            return True
        self._require_same_manager(other)
        return False

    def _on_union(self, name: Any, apply: Callable[[Any, Any], Tensor], other: Any) -> Self:
        if not isinstance(other, SparseTensor):
            raise wrong_type("an operand", other, "a SparseTensor")
        left, right = self.features, other.features
        dtype, channels = left.dtype, (left.shape[1], right.shape[1])
        has_kernel = dtype is right.dtype and dtype.is_floating_point and channels[0] == channels[1]
        is_product = name in ("multiply", "divide")
        if has_kernel and not is_product:
            return self._combined(name, other)
        if channels[0] != channels[1] and 1 not in channels:
            raise ArgumentError(f"the operands have {channels} channels; expected the same, or 1")
        key = self.manager.union([self.key, other.key])
        left_rows = maps.same_site_links(self.key, key)
        right_rows = maps.same_site_links(other.key, key)
        right = maps.gather(right, right_rows)
        if is_product:
            # MinkowskiEngine leaves a site that only the left operand has as it is.
            right = right.masked_fill(right_rows.table(right.detach())[:, None] < 0, 1)
        if has_kernel:
            return self._like(maps.combine(left, right, name, left_links=left_rows), key)
        return self._like(apply(maps.gather(left, left_rows), right), key)

    def _rows_by_batch_index(self) -> list[Tensor]:
        origin, links = maps.batch_links(self.manager, self.key)
        cache = maps.cache_between(self.key, origin)
        if "minkowski rows" not in cache:
            cache["minkowski rows"] = self._manager._rows_by_batch_index(origin, links)
        lists: list[Tensor] = cache["minkowski rows"]
        return lists

    @functools.cached_property
    def _C(self) -> Tensor:
        return super().coordinates

    @property
    def C(self) -> Tensor:
        return self._C

    @property
    def coordinates(self) -> Tensor:
        return self._C

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return CoordinateMapKey._of(self.key)

    @property
    def coordinate_map_key(self) -> CoordinateMapKey:
        return CoordinateMapKey._of(self.key)

    @coordinate_map_key.setter
    @asserting
    def coordinate_map_key(self, key: CoordinateMapKey) -> None:
        """Move the features, row for row, to another map of `_manager` with as many sites."""
        if not isinstance(key, CoordinateMapKey):
            raise wrong_type("coordinate_map_key", key, "a CoordinateMapKey")
        resolved = self._manager._resolve(key)
        maps.require_rows(self.features, maps.sites_of(resolved))
        self.key, self.manager = resolved, self._manager._native
        vars(self).pop("_C", None)

    @property
    def tensor_stride(self) -> list[int]:  # type: ignore[override]
        return list(self.key.tensor_stride)

    @property
    def unique_index(self) -> Tensor:
        return super().unique_index.long()

    @property
    def inverse_mapping(self) -> Tensor:
        return super().inverse_mapping.long()

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        try:
            return sparse.interpolate(self, query_coordinates)
        except REFUSALS as error:
            raise as_assertion(error) from None

    def interpolate(self, X: "TensorField") -> "TensorField":
        return _require_field(X).interpolate(self)

    def slice(self, X: "TensorField | SparseTensor") -> "TensorField":
        if not isinstance(X, SparseTensor):
            return _require_field(X).slice(self)
        self._require_same_rows(X)
        rows = X.inverse_mapping
        return TensorField(self.F[rows], self.C[rows].float(), coordinate_manager=self._manager)

    def cat_slice(self, X: "TensorField | SparseTensor") -> "TensorField":
        sliced = self.slice(X)
        own = X.F[X.inverse_mapping] if isinstance(X, SparseTensor) else X.F
        return sliced._with(torch.cat([sliced.F, own], dim=1))

    def _least_coordinates(self) -> Tensor:
        return self.C[:, 1:].amin(0, keepdim=True) if len(self) else self.C.new_zeros(1, self.D)

    def dense(
        self, shape: Any = None, min_coordinate: Any = None, contract_stride: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return ``(batch, channels, axes...)``, the minimum coordinate, and the tensor stride."""
        if shape is not None and len(shape) != self.D + 2:
            raise ArgumentError(
                f"shape is {tuple(shape)}; expected (batch, channels) and {self.D} axes"
            )
        given = min_coordinate.flatten() if isinstance(min_coordinate, Tensor) else min_coordinate
        try:
            origin = per_axis(0 if given is None else given, "min_coordinate", self.D, -(2**31))
            extents = None if shape is None else (shape[0], *shape[2:])
            dense = sparse.to_dense(self, extents, origin=origin, contract=contract_stride)
        except REFUSALS as error:
            raise as_assertion(error) from None
        minimum = self._least_coordinates() if given is None else self.C.new_tensor([origin])
        return dense, minimum, torch.tensor(self.tensor_stride, dtype=torch.int32)

    def sparse(
        self,
        min_coords: Tensor | None = None,
        max_coords: Tensor | None = None,
        contract_coords: bool = True,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return a COO tensor with the channels last, the minimum, and the tensor stride."""
        stride = torch.tensor(self.tensor_stride, dtype=torch.int32)
        step = (stride.clamp(min=1) if contract_coords else torch.ones_like(stride)).to(self.device)
        least = self._least_coordinates() if min_coords is None else min_coords
        least = least.to(self.device).view(1, -1)
        for name, bound in (("min_coords", least), ("max_coords", max_coords)):
            if bound is not None and (
                bound.numel() != self.D or (bound.to(self.device) % step).any()
            ):
                raise ArgumentError(
                    f"{name} is {bound.tolist()}; expected {self.D} multiples of {step.tolist()}"
                )
        indices = torch.cat([self.C[:, :1], (self.C[:, 1:].long() - least) // step], dim=1)
        size = (indices.amax(0) + 1).tolist() if len(self) else [0] * (1 + self.D)
        if max_coords is not None:
            size[1:] = ((max_coords.to(self.device).long() - least) // step + 1).flatten().tolist()
        if ((indices < 0) | (indices >= indices.new_tensor(size))).any():
            raise ArgumentError(
                "a site lies outside min_coords and max_coords; expected all within"
            )
        coo = torch.sparse_coo_tensor(
            indices.T, self.F, (*size, self.F.shape[1]), check_invariants=False
        )
        return coo, (least // step).int(), stride


class TensorField(Rows, sparse.TensorField[Tensor]):
    _points: FieldPoints

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = _Mode.UNWEIGHTED_AVERAGE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        _require_one_source(coordinates, coordinate_field_map_key, coordinate_manager)
        merge_of(quantization_mode)
        features = tensor_argument(features, "features", device)
        self.quantization_mode = quantization_mode
        try:
            if coordinate_field_map_key is None:
                coordinates = tensor_argument(coordinates, "coordinates", device)
                points = FieldPoints(coordinates.float(), tensor_stride)
                self._manager = manager_for(coordinate_manager, points.sites.columns - 1)
                self._place(features, points, self._manager._native)
                points.join(self._manager)
            else:
                self._manager = manager_for(coordinate_manager, 0)
                points = self._manager._points_of(coordinate_field_map_key)
                self._place(features, points, self._manager._native)
        except REFUSALS as error:
            raise as_assertion(error) from None
        if requires_grad is not None:
            self.features.requires_grad_(requires_grad)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # An older pickle's points do not name their manager.
        if self._points.manager is None:
            self._points.join(self._manager)

    def _like(self, features: Any) -> Self:
        other = super()._like(features)
        other._manager, other.quantization_mode = self._manager, self.quantization_mode
        return other

    def _with(self, features: Tensor) -> Self:
        _require_rows_of(features, len(self))
        return self._like(features)

    def _shares_rows_with(self, other: Rows) -> bool:
        self._require_same_manager(other)
        return getattr(other, "_points", None) is self._points

    def _blank_tensor(self) -> SparseTensor:
        tensor = object.__new__(SparseTensor)
        tensor.manager, tensor._manager = self.manager, self._manager
        return tensor

    def _rows_by_batch_index(self) -> list[Tensor]:
        origin, links = maps.point_batch_links(self.manager, self._points)
        return self._manager._rows_by_batch_index(origin, links)

    @functools.cached_property
    def _C(self) -> Tensor:
        return self.points

    @property
    def C(self) -> Tensor:
        return self._C

    coordinates = C
    dimension = Rows.D

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return CoordinateMapKey._of_field(self._points)

    @property
    def coordinate_field_map_key(self) -> CoordinateMapKey:
        return CoordinateMapKey._of_field(self._points)

    @coordinate_field_map_key.setter
    @asserting
    def coordinate_field_map_key(self, key: CoordinateMapKey) -> None:
        """Move the features, row for row, to another field of `_manager` with as many points."""
        self._place(self.features, self._manager._points_of(key), self._manager._native)
        vars(self).pop("_C", None)

    @property
    def tensor_stride(self) -> list[int]:
        return list(self._points.key.tensor_stride)

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        """Return each point's row in that map, or -1."""
        links = self._points.cell_links(self._manager._resolve(sparse_tensor_map_key))
        return links.table(self.C).long()

    def sparse(
        self,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: SparseTensorQuantizationMode | None = None,
    ) -> Any:
        mode = self.quantization_mode if quantization_mode is None else quantization_mode
        onto = None if coordinate_map_key is None else self._manager._resolve(coordinate_map_key)
        try:
            tensor = self.to_sparse(tensor_stride, merge=merge_of(mode), onto=onto)
        except REFUSALS as error:
            raise as_assertion(error) from None
        self._points.note_link(tensor.key, onto is None)
        return tensor


@asserting
def create_splat_coordinates(coordinates: Tensor) -> Tensor:
    """Return the corners of each point's unit cell in turn, with the last axis running fastest."""
    cells = Points(tensor_argument(coordinates, "coordinates", None), "coordinates").sites
    steps = [(0, *step) for step in itertools.product((0, 1), repeat=cells.columns - 1)]
    corners: Tensor = cells.coordinates()[:, None]
    return (corners + corners.new_tensor(steps)).flatten(0, 1)


def _require_field(field: object) -> TensorField:
    if not isinstance(field, TensorField):
        raise wrong_type("X", field, "a TensorField")
    return field


def require_sparse(tensor: object) -> None:
    if not isinstance(tensor, SparseTensor):
        raise wrong_type("input", tensor, "a SparseTensor")


def target_of(input: SparseTensor, coordinates: Any) -> Any:
    """Turn a layer's `coordinates` argument into `pixvox.sparse`'s `onto`."""
    require_sparse(input)
    if isinstance(coordinates, CoordinateMapKey):
        return input._manager._resolve(coordinates)
    if isinstance(coordinates, Tensor) and coordinates.is_floating_point():
        return _floored_sites(coordinates).coordinates()
    return coordinates


def _get_coordinate_map_key(
    input: SparseTensor,
    coordinates: Any = None,
    tensor_stride: Any = 1,
    expand_coordinates: bool = False,
) -> CoordinateMapKey:
    """Turn a layer's `coordinates` argument into the output key of a `Minkowski...Function`."""
    if coordinates is None or expand_coordinates:
        return CoordinateMapKey(1 + input.D)
    if isinstance(coordinates, Tensor):
        return input._manager.insert_and_map(target_of(input, coordinates), tensor_stride)[0]
    if isinstance(coordinates, SparseTensor):
        return coordinates.coordinate_key
    if not isinstance(coordinates, CoordinateMapKey):
        raise wrong_type("coordinates", coordinates, "a key, a SparseTensor or a torch.Tensor")
    return coordinates
