"""`CoordinateManager`: the maps, the fields, and the links between them."""

import itertools
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pixvox import sparse
from pixvox.compat.minkowski._enums import (
    RegionType,
)
from pixvox.compat.minkowski._errors import (
    REFUSALS,
    ArgumentError,
    as_assertion,
    asserting,
    wrong_type,
)
from pixvox.compat.minkowski._kernel import KernelGenerator
from pixvox.compat.minkowski._keys import CoordinateMapKey
from pixvox.compat.minkowski._points import FieldPoints, weighted_pairs
from pixvox.sparse.maps import (
    Points,
    RowMap,
    admit_points,
    batch_links,
    cell_links,
    kernel_links,
    per_axis,
    point_batch_links,
    pooling_links,
    resolve_key,
    same_site_links,
)

# Per-batch lists have an entry for every index up to the largest.
_MAX_LISTED_BATCHES = 1 << 20


def _pairs_by_offset(links: RowMap, like: Tensor) -> list[Tensor]:
    inputs, outputs, starts = links.pairs(like)
    both = torch.stack([inputs, outputs])
    return [both[:, begin:end].contiguous() for begin, end in itertools.pairwise(starts)]


class CoordinateManager:
    """The device is that of the first coordinates, whatever `coordinate_map_type` says."""

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: Any = None,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
    ) -> None:
        self._native = sparse.CoordinateManager(D)
        self.D, self.minkowski_algorithm = D, minkowski_algorithm
        self._fields: list[weakref.ref[FieldPoints]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fields"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The fields that were pickled with it join again.
        vars(self).update(state, _fields=[])

    def __repr__(self) -> str:
        return repr(self._native)

    def _resolve(self, key: Any) -> sparse.CoordinateKey:
        """A tensor stride stands for its default map."""
        if isinstance(key, CoordinateMapKey):
            return resolve_key(self._native, key._native())
        try:
            return resolve_key(self._native, sparse.CoordinateKey(per_axis(key, "key", self.D, 0)))
        except REFUSALS as error:
            raise as_assertion(error) from None

    @asserting
    def _get_coordinate_map_key(self, key_or_tensor_strides: Any) -> CoordinateMapKey:
        if isinstance(key_or_tensor_strides, CoordinateMapKey):
            return key_or_tensor_strides
        return CoordinateMapKey._of(self._resolve(key_or_tensor_strides))

    @asserting
    def get_unique_coordinate_map_key(self, tensor_stride: Any) -> tuple[list[int], str]:
        """Return a tensor stride and a name that no map has, for `set_key` or `insert_and_map`."""
        return list(per_axis(tensor_stride, "tensor_stride", self.D, 0)), uuid.uuid4().hex

    def _like(self) -> Tensor:
        """An empty tensor, which tells a `RowMap` the array type and device to return."""
        return torch.empty(0, device=self._native.device)

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        try:
            key, index, inverse = self._native.insert(coordinates, tensor_stride, string_id)
        except REFUSALS as error:
            raise as_assertion(error) from None
        return CoordinateMapKey._of(key), (index.long(), inverse.long())

    def stride(
        self, coordinate_map_key: CoordinateMapKey, stride: Any, string_id: str = ""
    ) -> CoordinateMapKey:
        try:
            return CoordinateMapKey._of(
                self._native.stride(self._resolve(coordinate_map_key), stride, string_id or None)
            )
        except REFUSALS as error:
            raise as_assertion(error) from None

    def origin(self) -> CoordinateMapKey:
        return CoordinateMapKey._of(self._native.origin())

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        key = coordinate_map_key
        if not isinstance(key, CoordinateMapKey):
            return self._native.size(self._resolve(key))
        return self._native.size(key._native()) if key._points is None else len(key._points.sites)

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        coordinates: Tensor = self._native.coordinates(self._resolve(coords_key_or_tensor_strides))
        return coordinates

    def number_of_unique_batch_indices(self) -> int:
        if self._fields and not self._native.keys():
            return self.size(self.origin_field())
        return self._native.size(self._native.origin())

    def kernel_map(
        self,
        in_key: Any,
        out_key: Any,
        stride: Any = 1,
        kernel_size: Any = 3,
        dilation: Any = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Any = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """Return ``{offset: int32 (2, n)}``, input rows over output rows, unless empty."""
        window = KernelGenerator(
            kernel_size, stride, dilation, False, region_type, region_offset, dimension=self.D
        )._window
        find = pooling_links if is_pool else kernel_links
        links = find(self._resolve(in_key), self._resolve(out_key), window, is_transpose)
        return {
            j: pairs
            for j, pairs in enumerate(_pairs_by_offset(links, self._like()))
            if pairs.numel()
        }

    get_kernel_map = kernel_map

    def _split_by_batch(
        self, origin: sparse.CoordinateKey, links: RowMap
    ) -> tuple[Tensor, list[Tensor]]:
        rows, starts = links.reversed().lists(self._like())
        rows = rows.flatten().long()
        return self._native.coordinates(origin)[:, 0], [
            rows[begin:end] for begin, end in itertools.pairwise(starts)
        ]

    def _rows_by_batch_index(self, origin: sparse.CoordinateKey, links: RowMap) -> list[Tensor]:
        batch_indices, lists = self._split_by_batch(origin, links)
        found = dict(zip(batch_indices.tolist(), lists, strict=True))
        if not all(0 <= index < _MAX_LISTED_BATCHES for index in found):
            raise ArgumentError(
                f"the batch indices run from {min(found)} to {max(found)}; "
                f"expected 0 to {_MAX_LISTED_BATCHES - 1} for a list"
            )
        none = batch_indices.new_empty(0, dtype=torch.int64)
        return [found.get(index, none) for index in range(max(found, default=-1) + 1)]

    def origin_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        return self._split_by_batch(*batch_links(self._native, self._resolve(key)))

    def stride_map(
        self, in_key: CoordinateMapKey, stride_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        coarse = self._resolve(stride_key)
        cells, rows, _ = cell_links(self._resolve(in_key), coarse, coarse.tensor_stride).pairs(
            self._like()
        )
        return rows.long(), cells.long()

    def union_map(
        self, in_keys: Sequence[CoordinateMapKey], out_key: CoordinateMapKey
    ) -> list[Tensor]:
        keys = [self._resolve(key) for key in in_keys]
        if not out_key.is_key_set():
            out_key._key = self._native.union(keys)
        union = self._resolve(out_key)
        # Searching the union for each input's sites keeps the pairs in that input's row order.
        return [
            _pairs_by_offset(same_site_links(union, key).reversed(), self._like())[0].long()
            for key in keys
        ]

    @asserting
    def interpolation_map_weight(
        self, key: CoordinateMapKey, samples: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the map's row, the sample's row and the weight of each corner that is there."""
        if not isinstance(samples, Tensor):
            raise wrong_type("samples", samples, "a torch.Tensor")
        links = Points(samples, "samples").corner_links(self._resolve(key))
        dtype = samples.dtype if samples.is_floating_point() else torch.float32
        return weighted_pairs(links, self._like().to(dtype))

    def _living_fields(self) -> list[FieldPoints]:
        return [points for ref in self._fields.copy() if (points := ref()) is not None]

    def _points_of(self, key: Any) -> FieldPoints:
        """A tensor stride, or a key named "", stands for the oldest field of that stride."""
        if not isinstance(key, CoordinateMapKey):
            key = CoordinateMapKey(per_axis(key, "key", self.D))
        held: FieldPoints | None = key._points
        if held is not None:
            if held.manager is not self:
                raise ArgumentError(f"{key} belongs to another manager; expected the same one")
            return held
        wanted = key._native()
        for points in self._living_fields():
            has_name = wanted.name in ("", points.key.name)
            if has_name and wanted.tensor_stride == points.key.tensor_stride:
                return points
        raise ArgumentError(f"{key} is no field's key; expected one that is")

    @asserting
    def insert_field(
        self, coordinates: Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> CoordinateMapKey:
        """Return the key of new points, which has `string_id` if that is free. It keeps them."""
        if not isinstance(coordinates, Tensor):
            raise wrong_type("coordinates", coordinates, "a torch.Tensor")
        is_taken = any(each.key.name == string_id for each in self._living_fields())
        points = FieldPoints(coordinates.float(), tensor_stride, "" if is_taken else string_id)
        admit_points(self._native, points)
        points.join(self)
        return CoordinateMapKey._of_field(points)

    @asserting
    def get_coordinate_field(self, coords_key_or_tensor_strides: Any) -> Tensor:
        values: Any = self._points_of(coords_key_or_tensor_strides).values
        return torch.clone(values)

    def origin_field(self) -> CoordinateMapKey:
        """Return the origin map, once it has the batch indices of every field."""
        for points in self._living_fields():
            point_batch_links(self._native, points)
        return self.origin()

    @asserting
    def origin_field_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        return self._split_by_batch(*point_batch_links(self._native, self._points_of(key)))

    @asserting
    def field_to_sparse_insert_and_map(
        self,
        field_map_key: CoordinateMapKey,
        sparse_tensor_stride: Any,
        sparse_tensor_string_id: str = "",
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        """`insert_and_map` of the cells that hold a field's points."""
        points = self._points_of(field_map_key)
        strides = per_axis(sparse_tensor_stride, "sparse_tensor_stride", self.D)
        cells = points.cells(strides).coordinates()
        key, index_and_inverse = self.insert_and_map(cells, strides, sparse_tensor_string_id)
        points.note_link(key._native(), True)
        return key, index_and_inverse

    @asserting
    def field_to_sparse_map(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """Return int32 rows of the map and of the field, for each point in the map, in order."""
        points, key = self._points_of(field_map_key), self._resolve(sparse_map_key)
        cells = points.cell_links(key).table(self._like())
        points.note_link(key, False)
        inside = (cells >= 0).nonzero()[:, 0]
        return cells[inside], inside.int()

    def exists_field_to_sparse(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> bool:
        return sparse_map_key in self.field_to_sparse_keys(field_map_key)

    @asserting
    def field_to_sparse_keys(self, field_map_key: CoordinateMapKey) -> list[CoordinateMapKey]:
        """Return the maps that were made from a field, or that it has been mapped onto."""
        return [CoordinateMapKey._of(key) for key in self._points_of(field_map_key).linked_maps()]

    @asserting
    def get_field_to_sparse_map(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """Return (index, inverse) for a map made from the field, else `field_to_sparse_map`."""
        points, key = self._points_of(field_map_key), self._resolve(sparse_map_key)
        if not points.linked_maps().get(key):
            return self.field_to_sparse_map(field_map_key, sparse_map_key)
        cells, first_points, owners = points.cells(key.tensor_stride).distinct(key.tensor_stride)
        like = self._like()
        return cells.row_numbers(first_points, like).long(), cells.row_numbers(owners, like).long()


class CoordsManager:
    """The manager of versions before 0.5. As in 0.5.4, only the name is left."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise DeprecationWarning("CoordsManager is gone; use CoordinateManager")
