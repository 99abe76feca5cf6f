"""Voxels that keep their points side by side, as lidar detectors take them."""

from collections.abc import Sequence
from typing import Any, Generic, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import NamedTuple

from pixvox import _core
from pixvox._arguments import choice_of, integer, is_number, items
from pixvox._ops import detached, sized_by_data
from pixvox._typing import ArrayT
from pixvox.errors import ArgumentError

_MAX_POINTS = 2**20


class PointGroups(NamedTuple, Generic[ArrayT]):
    """What `group_points` returns."""

    points: ArrayT
    """float32 ``(m, max_points, columns)``: each voxel's earliest points, then padding."""
    coordinates: ArrayT
    """int32 ``(m, dimension)``, in the order in which the points first reach them."""
    counts: ArrayT
    """int32 ``(m,)``: how many points each voxel has kept."""
    inverse_mapping: ArrayT
    """int32 ``(n,)``: each point's voxel, even if that was full; or -1 if it has none."""


def _floats(value: Any, name: str, dimension: int) -> NDArray[np.float32]:
    listed = value.tolist() if hasattr(value, "tolist") else value
    values = listed if isinstance(listed, list | tuple) else [listed] * dimension
    limit = float(np.finfo(np.float32).max)
    if len(values) != dimension or not all(
        is_number(each) and abs(each) <= limit for each in values
    ):
        raise ArgumentError(f"{name} is {value!r}; expected one finite number or {dimension}")
    return np.array(values, np.float32)


@sized_by_data("group_points")
def group_points(
    points: ArrayT,
    voxel_size: float | Sequence[float],
    shape: Sequence[int],
    *,
    max_points: int,
    max_voxels: int | None = None,
    origin: float | Sequence[float] = 0.0,
    padding: Literal["zeros", "mean"] = "zeros",
) -> PointGroups[ArrayT]:
    """Collect the points of each voxel ``floor((point - origin) / voxel_size)``, found in float32.

    Points outside the grid, and those at NaN, are dropped. The result has no gradient, and is the
    same on every device.

    Args:
        points: ``(n, columns)``. The first `dimension` columns are the position.
        voxel_size: For each axis, or one for all; likewise `origin`, the grid's low corner.
        shape: The number of voxels along each of the `dimension` axes.
        max_points: A voxel keeps its earliest points, up to this many.
        max_voxels: Once there are this many, no voxel opens, but open ones still fill.
        padding: What fills a voxel's spare slots: "zeros", or the "mean" of its kept points.

    Returns:
        The m voxels' points ``(m, max_points, columns)``, coordinates ``(m, dimension)`` and
        counts ``(m,)``, and each point's voxel ``(n,)``.

    Example:
        >>> points = np.float32([[2.5], [0.5], [2.25], [9], [2.75]])
        >>> groups = sparse.group_points(points, 1, [4], max_points=2)
        >>> groups.points.tolist(), groups.inverse_mapping.tolist()
        ([[[2.5], [2.25]], [[0.5], [0.0]]], [0, 1, 0, -1, 0])
    """
    extents = items(shape, "shape")
    dimension = _core.checked_dimension(len(extents))
    sizes = _floats(voxel_size, "voxel_size", dimension)
    if not (sizes > 0).all():
        raise ArgumentError(f"voxel_size is {voxel_size!r}; expected it positive in float32")
    return PointGroups(
        *_core.group_points(
            detached(points),
            _floats(origin, "origin", dimension).tolist(),
            sizes.tolist(),
            _core.per_axis(extents, "shape", dimension),
            2**31 if max_voxels is None else integer(max_voxels, "max_voxels", 1),
            integer(max_points, "max_points", 1, _MAX_POINTS),
            choice_of(padding, "padding", ("zeros", "mean")) == "mean",
        )
    )
