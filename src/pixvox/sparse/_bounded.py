"""Sites in a grid of a given shape, whose windows are padded and clipped as dense ones are.

The sites are stored with their axes reversed, and so is every window: then the first axis that runs
fastest in a kernel map is the last one of a dense weight.
"""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pixvox import _core
from pixvox._arguments import items
from pixvox._core import RowMap, Sites, per_axis
from pixvox._ops import apply, detached, inspected, sized_by_data
from pixvox._typing import AnyArray, ArrayT
from pixvox.errors import ArgumentError
from pixvox.sparse._operations import (
    Combine,
    ConvolveOutputsFirst,
    CopyDense,
    Gather,
    Reduce,
    ReduceSharingTies,
    lists_pairs_for,
)
from pixvox.sparse._pooling import Pooling, checked_pooling
from pixvox.sparse._tensor import Merge, checked_merge, merged, require_rows
from pixvox.sparse._window import Axes, PerAxis, make_window, offsets_at

_MAX_AXES = 6


@functools.lru_cache(maxsize=512)
def _offsets(size: Axes, dilation: Axes) -> _core.Offsets:
    ones = (1,) * len(size)
    return offsets_at(make_window(len(size), size[::-1], 1, dilation[::-1], "cube"), ones)


def _convolved(
    links: RowMap, size: Axes, tf32: bool, features: Any, weight: Any, bias: Any
) -> tuple[Any, ...]:
    operation = ConvolveOutputsFirst(links, size, tf32, lists_pairs_for(weight))
    return apply(operation, features, weight, bias)


class BoundedSites:
    """Rows of sites ``(batch index, axes...)`` in a grid of a given shape. Rows may share a site.

    Unlike a `SparseTensor`'s, they have no tensor stride: a strided window leads to a smaller grid.
    Features stay plain arrays, with a row for each row here.

    Args:
        coordinates: Integers ``(n, 1 + dimension)``, which are copied. Each lies within `shape`.
        shape: ``(batch, axes...)``, with 1 to 6 axes.
        name: What errors call `coordinates`.
    """

    shape: Axes

    @sized_by_data("BoundedSites")
    def __init__(
        self, coordinates: AnyArray, shape: Sequence[int], name: str = "coordinates"
    ) -> None:
        sizes = items(shape, "shape")
        if not 1 < len(sizes) <= 1 + _MAX_AXES:
            raise ArgumentError(f"shape is {shape!r}; expected a batch and 1 to {_MAX_AXES} axes")
        self.shape = per_axis(sizes, "shape", len(sizes))
        rows = _core.bounded_sites(detached(coordinates), self.shape, name)
        self._distinct, self._kept, self._owners = rows.distinct()
        self._rows = self._distinct if self._owners is None else rows
        self._neighbours: dict[tuple[Axes, Axes], SubmanifoldLinks] = {}

    @staticmethod
    def _of_distinct(sites: Sites, shape: Axes) -> "BoundedSites":
        made = object.__new__(BoundedSites)
        made.shape, made._rows, made._distinct = shape, sites, sites
        made._kept, made._owners, made._neighbours = None, None, {}
        return made

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"BoundedSites({len(self)} rows, shape={self.shape}, device={self._rows.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundedSites, (self.coordinates, self.shape)

    @property
    def coordinates(self) -> Any:
        """A copy of the rows, int32 ``(n, 1 + dimension)``."""
        return _core.with_axes_reversed(self._rows).coordinates()

    @property
    def has_repeats(self) -> bool:
        """Whether some rows share a site."""
        return self._owners is not None

    def submanifold(self, kernel_size: PerAxis = 3, dilation: PerAxis = 1) -> "SubmanifoldLinks":
        """Return the links of an odd kernel that is centred on each row. They are cached."""
        axes = len(self.shape) - 1
        window = per_axis(kernel_size, "kernel_size", axes), per_axis(dilation, "dilation", axes)
        found = self._neighbours.get(window)
        if found is None:
            found = self._neighbours[window] = SubmanifoldLinks(self, *window)
        return found

    def strided(
        self,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        transposed: bool = False,
        shape: Sequence[int] | None = None,
    ) -> "StridedLinks":
        """Return the links to every site of a new grid that the window reaches from these.

        On each axis, tap t joins the input at ``y * stride - padding + t * dilation`` to the result
        at y. `transposed` swaps those two. The result's sites are in order of first occurrence.

        Args:
            shape: The new grid's axes, without the batch. By default a dense convolution's.
        """
        axes = len(self.shape) - 1
        window = (
            per_axis(kernel_size, "kernel_size", axes),
            per_axis(stride, "stride", axes),
            per_axis(padding, "padding", axes, 0),
            per_axis(dilation, "dilation", axes),
        )
        extents = []
        for n, k, s, p, d in zip(self.shape[1:], *window, strict=True):
            span = d * (k - 1) + 1
            if ((n - 1) * s + span if transposed else max(n + p, span)) >= 2**31:
                raise ArgumentError(
                    f"the window reaches past int32 on a grid of {self.shape[1:]}; "
                    "expected it within int32"
                )
            extents.append(
                (n - 1) * s - 2 * p + span if transposed else (n + 2 * p - span) // s + 1
            )
        wanted = extents if shape is None else items(shape, "shape")
        return StridedLinks(
            self, window, bool(transposed), per_axis(wanted, "the result's shape", axes)
        )

    @sized_by_data("BoundedSites.merge")
    def merge(self, features: ArrayT, merge: Merge = "sum") -> tuple["BoundedSites", ArrayT]:
        """Return the m distinct sites, by first occurrence, and features ``(m, channels)``.

        `merge` is as for `SparseTensor`.
        """
        merge = checked_merge(merge)
        require_rows(features, self._rows)
        if self._owners is None:
            return self, features
        if merge == "never":
            repeats = len(self) - len(self._distinct)
            raise ArgumentError(f"there are {repeats} repeated rows; expected none")
        sites = self._of_distinct(self._distinct, self.shape)
        return sites, merged(features, self._kept, self._owners, merge)

    @sized_by_data("BoundedSites.to_dense")
    def to_dense(self, features: ArrayT) -> ArrayT:
        """Return ``(batch, channels, axes...)``: a site's first row, or 0 where it has none."""
        firsts, axes = self.merge(features, "first")[1], len(self.shape) - 1
        shape = self.shape[0], inspected(firsts, "features").shape[1], *self.shape[1:]
        sites = _core.with_axes_reversed(self._distinct)
        return cast(
            ArrayT, apply(CopyDense(sites, shape, (0,) * axes, (1,) * axes, True), firsts)[0]
        )

    @sized_by_data("BoundedSites.global_pool")
    def global_pool(self, features: ArrayT, mode: Pooling = "mean") -> ArrayT:
        """Return ``(batch, channels)``: the sum, mean or maximum of each batch's rows, or 0."""
        mode = checked_pooling(mode)
        origins = np.zeros((self.shape[0], len(self.shape)), np.int32)
        origins[:, 0] = np.arange(self.shape[0])
        batches = Sites.from_coordinates(_core.copy_beside(origins, self._rows.like))
        links = batches.find(self._rows.snapped((0,) * (len(self.shape) - 1)))
        return cast(ArrayT, apply(Reduce(links.reversed(), mode), features)[0])


class SubmanifoldLinks:
    """From `BoundedSites.submanifold`: each row reads itself, and each neighbour's first row."""

    def __init__(self, sites: BoundedSites, kernel_size: Axes, dilation: Axes) -> None:
        if not all(k % 2 for k in kernel_size):
            raise ArgumentError(f"kernel_size is {kernel_size}; expected odd sizes")
        # The sites hold these links, so holding the sites in turn would make a cycle.
        self._rows, self._shape, self._owners = sites._rows, sites.shape, sites._owners
        self._size, self._dilation = kernel_size, dilation
        offsets = _offsets(kernel_size, dilation)
        if self._owners is None:
            self._links = self._rows.find(self._rows, offsets)
        else:
            self._around, self._links = _core.links_around(self._rows, sites._distinct, offsets)

    def __reduce__(self) -> tuple[Any, ...]:
        sites = BoundedSites(_core.with_axes_reversed(self._rows).coordinates(), self._shape)
        return BoundedSites.submanifold, (sites, self._size, self._dilation)

    @sized_by_data("SubmanifoldLinks.convolve")
    def convolve(
        self, features: ArrayT, weight: ArrayT, bias: ArrayT | None = None, tf32: bool = False
    ) -> ArrayT:
        """Return ``(n, outputs)``, given a `weight` of ``(outputs, *kernel_size, inputs)``.

        Dtypes, `bias` and `tf32` are as for `pixvox.sparse.conv`.
        """
        result = _convolved(self._links, self._size, tf32, features, weight, bias)
        if self._owners is not None:
            by_site = _convolved(self._around, self._size, tf32, features, weight, None)
            result = apply(Combine("add", None, self._owners), *result, *by_site)
        return cast(ArrayT, result[0])


class StridedLinks:
    """From `BoundedSites.strided`: the links between the n rows of `source` and m of `target`."""

    source: BoundedSites
    target: BoundedSites

    def __init__(
        self, source: BoundedSites, window: tuple[Axes, ...], is_transposed: bool, shape: Axes
    ) -> None:
        self.source, self._window, self._is_transposed = source, window, is_transposed
        sites, self._links = self._reach(source._distinct, shape)
        self.target = BoundedSites._of_distinct(sites, (source.shape[0], *shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return StridedLinks, (self.source, self._window, self._is_transposed, self.target.shape[1:])

    def _reach(self, sites: Sites, shape: Axes) -> tuple[Sites, RowMap]:
        size, stride, padding, dilation = [each[::-1] for each in self._window]
        offsets = _offsets(self._window[0], self._window[3])
        return _core.reached_sites(
            sites, offsets, size, stride, padding, dilation, shape[::-1], self._is_transposed
        )

    @sized_by_data("StridedLinks.convolve")
    def convolve(
        self, features: ArrayT, weight: ArrayT, bias: ArrayT | None = None, tf32: bool = False
    ) -> ArrayT:
        """Return ``(m, outputs)``, given a `weight` of ``(outputs, *kernel_size, inputs)``.

        Rows that share a site add up. Dtypes, `bias` and `tf32` are as for `pixvox.sparse.conv`.
        """
        sums = merged(features, self.source._kept, self.source._owners, "sum")
        return cast(ArrayT, _convolved(self._links, self._window[0], tf32, sums, weight, bias)[0])

    @sized_by_data("StridedLinks.convolve_back")
    def convolve_back(
        self, features: ArrayT, weight: ArrayT, bias: ArrayT | None = None, tf32: bool = False
    ) -> ArrayT:
        """The inverse convolution: from m rows to ``(n, outputs)``, along the same taps.

        Every row of `source` is restored, in order. One that reached nothing gets the bias alone.
        """
        result = _convolved(self._links.reversed(), self._window[0], tf32, features, weight, bias)
        owners = self.source._owners
        return cast(ArrayT, (result if owners is None else apply(Gather(owners), *result))[0])

    @sized_by_data("StridedLinks.pool")
    def pool(self, features: ArrayT, mode: Pooling) -> ArrayT:
        """Return ``(m, channels)``: the sum, mean or maximum of the rows in each window.

        Every row that ties for a maximum gets its whole gradient.
        """
        mode, links = checked_pooling(mode), self._links
        if self.source.has_repeats:
            # A repeat reaches nothing new, so this finds the same sites in the same order.
            links = self._reach(self.source._rows, self.target.shape[1:])[1]
        operation = ReduceSharingTies(links, mode) if mode == "max" else Reduce(links, mode)
        return cast(ArrayT, apply(operation, features)[0])
