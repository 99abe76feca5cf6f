"""Features on points that lie anywhere, and the ways between them and voxels."""

import weakref
from typing import Any, Generic, cast

from typing_extensions import Self

from pixvox._core import (
    CoordinateKey,
    CoordinateManager,
    Offsets,
    RowMap,
    Sites,
    copy_beside,
    new_handle,
    per_axis,
)
from pixvox._ops import apply, detached, sized_by_data
from pixvox._typing import AnyArray, ArrayT
from pixvox.errors import ArgumentError
from pixvox.sparse._operations import Gather, Reduce
from pixvox.sparse._tensor import (
    Merge,
    SparseTensor,
    checked_merge,
    manager_for,
    merged,
    require_rows,
    require_tensor,
    target_of,
)
from pixvox.sparse._tracing import on_known_sites
from pixvox.sparse._window import Axes, PerAxis, make_window, offsets_at


def _corners(tensor_stride: Axes) -> Offsets:
    return offsets_at(make_window(len(tensor_stride), 2, 1, 1, "cube"), tensor_stride)


class Points:
    """Positions ``(n, 1 + dimension)``, batch index first, with their cached links to sites."""

    def __init__(self, points: AnyArray, name: str = "points") -> None:
        points = detached(points)
        self.sites = Sites.from_points(points, name, None, "rounded")
        self.sites.check()
        self.values: AnyArray = copy_beside(points, points)
        self._cells = weakref.WeakKeyDictionary[CoordinateKey, RowMap]()
        self._corners = weakref.WeakKeyDictionary[CoordinateKey, RowMap]()
        self.handle = new_handle(self)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("sites", "_cells", "_corners", "handle")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Points.__init__(self, state["values"])

    def cells(self, tensor_stride: Axes) -> Sites:
        if self.sites.columns != 1 + len(tensor_stride):
            raise ArgumentError(
                f"points has {self.sites.columns} columns; expected {1 + len(tensor_stride)}"
            )
        return self.sites if set(tensor_stride) == {1} else self.sites.snapped(tensor_stride)

    def cell_links(self, key: CoordinateKey) -> RowMap:
        if key not in self._cells:
            self._cells[key] = key._sites.find(self.cells(key.tensor_stride))
        return self._cells[key]

    def corner_links(self, key: CoordinateKey) -> RowMap:
        stride = key.tensor_stride
        if not all(stride):
            raise ArgumentError(
                f"the tensor stride is {stride}; expected it above 0 to interpolate"
            )
        if key not in self._corners:
            self._corners[key] = key._sites.find_corners(
                self.values, self.cells(stride), _corners(stride), stride
            )
        return self._corners[key]


class TensorField(Generic[ArrayT]):
    """Rows of features, each at a point ``(batch index, x, y, ...)`` in units of the finest voxel.

    The points keep their order and never merge.
    """

    features: ArrayT
    manager: CoordinateManager

    @sized_by_data("TensorField", "make it beforehand, and use its with_features")
    def __init__(
        self, features: ArrayT, points: AnyArray, *, manager: CoordinateManager | None = None
    ) -> None:
        self._place(features, Points(points), manager)

    def _place(self, features: ArrayT, points: Points, manager: CoordinateManager | None) -> None:
        require_rows(features, points.sites)
        self.features, self._points = features, points
        self.manager = manager_for(points.sites, manager)
        self.manager._admit(points.sites, "points")

    def _like(self, features: Any) -> Self:
        other = object.__new__(type(self))
        other.features, other._points, other.manager = features, self._points, self.manager
        return other

    def _blank_tensor(self) -> SparseTensor[ArrayT]:
        tensor: SparseTensor[ArrayT] = object.__new__(SparseTensor)
        tensor.manager = self.manager
        return tensor

    def _tensor(self, features: Any, key: CoordinateKey) -> SparseTensor[ArrayT]:
        return self._blank_tensor()._like(features, key)

    @on_known_sites
    def with_features(self, features: ArrayT) -> Self:
        """Return a field of other features on the same points."""
        require_rows(features, self._points.sites)
        return self._like(features)

    @property
    def points(self) -> ArrayT:
        """A copy of the points."""
        return copy_beside(self._points.values, cast(ArrayT, detached(self.features)))

    def __len__(self) -> int:
        return len(self._points.sites)

    @on_known_sites
    def to_sparse(
        self,
        tensor_stride: PerAxis = 1,
        *,
        merge: Merge = "mean",
        onto: SparseTensor[Any] | CoordinateKey | None = None,
    ) -> SparseTensor[ArrayT]:
        """Merge the points of each occupied cell into one site.

        With `onto`, the sites are that map's: other points are left out, and empty sites are 0.
        """
        blank = self._blank_tensor()
        if onto is None:
            strides = per_axis(tensor_stride, "tensor_stride", self.manager.dimension)
            return blank._insert(
                self.features, self._points.cells(strides), strides, merge, self.manager
            )
        merge = checked_merge(merge)
        key = self.manager._resolve(cast(CoordinateKey, target_of(blank, onto)))
        cells, kept, owners = self._points.cells(key.tensor_stride).distinct(key.tensor_stride)
        if kept is not None and merge == "never":
            raise ArgumentError("several points share a cell; expected one each")
        by_cell = merged(self.features, kept, owners, merge)
        return blank._like(apply(Gather(cells.find(key._sites)), by_cell)[0], key)

    @on_known_sites
    def splat(self) -> SparseTensor[ArrayT]:
        """Add each point to the corners of its unit cell, with multilinear weights."""
        unit = (1,) * self.manager.dimension
        key = self.manager._insert(self._points.sites.spread(_corners(unit)), unit)[0]
        spread = Reduce(self._points.corner_links(key).reversed(), "sum")
        return self._tensor(apply(spread, self.features)[0], key)

    def _require_manager_of(self, x: SparseTensor[Any]) -> None:
        require_tensor(x)
        if x.manager is not self.manager:
            raise ArgumentError("the tensor and the field have different managers; expected one")

    @on_known_sites
    def slice(self, x: SparseTensor[ArrayT], *, out: ArrayT | None = None) -> Self:
        """Return a field on these points that holds their cells' features in `x`, or 0."""
        self._require_manager_of(x)
        return self._like(apply(Gather(self._points.cell_links(x.key)), x.features, out=out)[0])

    @on_known_sites
    def interpolate(self, x: SparseTensor[ArrayT], *, out: ArrayT | None = None) -> Self:
        """Return a field on these points that holds `interpolate` of `x`."""
        self._require_manager_of(x)
        links = self._points.corner_links(x.key)
        return self._like(apply(Reduce(links, "sum"), x.features, out=out)[0])


@sized_by_data("interpolate", "make a TensorField beforehand, and use its interpolate")
def interpolate(x: SparseTensor[ArrayT], points: AnyArray, *, out: ArrayT | None = None) -> ArrayT:
    """Return the multilinear interpolation of `x` at `points`, ``(m, 1 + dimension)``.

    An absent corner counts as 0. Only the features get a gradient.

    Returns:
        ``(m, channels)``, in the dtype of the features.
    """
    require_tensor(x)
    links = Points(points).corner_links(x.key)
    return cast(ArrayT, apply(Reduce(links, "sum"), x.features, out=out)[0])
