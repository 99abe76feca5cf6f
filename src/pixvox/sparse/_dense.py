"""To and from dense arrays ``(batch, channels, axes...)``."""

from collections.abc import Sequence
from typing import Any, cast

from pixvox._arguments import items
from pixvox._core import CoordinateManager, Sites, per_axis
from pixvox._ops import apply, detached, inspected, sized_by_data
from pixvox._typing import ArrayT
from pixvox.errors import ArgumentError
from pixvox.sparse._operations import CopyDense
from pixvox.sparse._tensor import SparseTensor, require_tensor
from pixvox.sparse._tracing import on_known_sites
from pixvox.sparse._window import Axes, PerAxis

_MAX_DENSE_AXES = 6


def _needed_shape(x: SparseTensor[Any], origin: Axes, steps: Axes) -> Axes:
    sites = x.key._sites
    least, greatest = sites.bounds()
    if any(low < start for low, start in zip(least, (0, *origin), strict=True)):
        raise ArgumentError(f"the least coordinates are {least}; expected at least {(0, *origin)}")
    if max(steps) > 1 and sites.snapped(steps).distinct(steps)[1] is not None:
        raise ArgumentError(
            f"sites are closer than the tensor stride {steps}, so they would share a cell"
        )
    spans = zip(greatest, (0, *origin), (1, *steps), strict=True)
    return tuple((high - start) // step + 1 for high, start, step in spans)


@on_known_sites
def to_dense(
    x: SparseTensor[ArrayT],
    shape: Sequence[int] | None = None,
    *,
    origin: PerAxis = 0,
    contract: bool = True,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return a dense array that is 0 where `x` has no site.

    Args:
        x: Of at most six axes.
        shape: ``(batch, axes...)``, without the channels. By default it just holds the sites.
        origin: The coordinates of index 0.
        contract: Whether one index is one tensor stride, or one unit.

    Returns:
        ``(batch, channels, axes...)``, in the dtype of the features.

    Example:
        >>> x = sparse.SparseTensor(np.float32([[1], [2]]), np.int32([[0, 0], [0, 2]]))
        >>> sparse.to_dense(x).tolist()
        [[[1.0, 0.0, 2.0]]]
    """
    require_tensor(x)
    if x.dimension > _MAX_DENSE_AXES:
        raise ArgumentError(f"x has {x.dimension} axes; expected at most {_MAX_DENSE_AXES}")
    start = per_axis(origin, "origin", x.dimension, -(2**31))
    steps = tuple(max(t, 1) if contract else 1 for t in x.key.tensor_stride)
    if any(first % step for first, step in zip(start, steps, strict=True)):
        raise ArgumentError(f"origin is {start}; expected multiples of the tensor stride {steps}")
    if shape is None and not len(x):
        raise ArgumentError("shape is None and the tensor is empty; expected a shape")
    needed = _needed_shape(x, start, steps) if len(x) else (0,) * (1 + x.dimension)
    extents = per_axis(
        needed if shape is None else items(shape, "shape"), "shape", 1 + x.dimension, 0
    )
    if any(have < need for have, need in zip(extents, needed, strict=True)):
        raise ArgumentError(f"the batch and axes have sizes {extents}; expected at least {needed}")
    whole = (extents[0], inspected(x.features, "features").shape[1], *extents[1:])
    return cast(
        ArrayT, apply(CopyDense(x.key._sites, whole, start, steps, True), x.features, out=out)[0]
    )


def dense_rows(dense: Any, keep_zeros: bool) -> tuple[Any, Sites]:
    """Return the features ``(cells, channels)`` and sites of ``(batch, channels, axes...)``."""
    sites = Sites.from_dense(detached(dense), keep_zeros)
    axes = sites.columns - 1
    copy = CopyDense(sites, inspected(dense, "dense").shape, (0,) * axes, (1,) * axes, False)
    return apply(copy, dense)[0], sites


@sized_by_data("from_dense")
def from_dense(
    dense: ArrayT, *, keep_zeros: bool = False, manager: CoordinateManager | None = None
) -> SparseTensor[ArrayT]:
    """Return the cells of ``(batch, channels, axes...)`` that are not all 0, in row-major order.

    Returns:
        A tensor whose features are ``(cells, channels)``.
    """
    features, sites = dense_rows(dense, keep_zeros)
    tensor: SparseTensor[ArrayT] = object.__new__(SparseTensor)
    return tensor._insert(features, sites, 1, "never", manager)
