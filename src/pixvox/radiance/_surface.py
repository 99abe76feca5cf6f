"""The surface on which a function takes a given value, as a mesh."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pixvox._arguments import integer, number
from pixvox._extras import needing_extra
from pixvox.errors import ArgumentError
from pixvox.radiance._vectors import Floats, point

# The samples of this resolution take 4 GiB.
MAX_RESOLUTION = 1024
_CHUNK = 1 << 18
# Infinite values would put NaN into the vertices.
_LARGEST = 1e30


def _sampled(
    function: Callable[[NDArray[np.float32]], ArrayLike], n: int, level: float, sign: int
) -> NDArray[np.float32]:
    """Return sign * (function - level) at the centres of n³ cells, within a border of one cell."""
    centres = ((np.arange(n) + 0.5) / n).astype(np.float32)
    volume = np.zeros((n + 2,) * 3, np.float32)
    rows_per_chunk = _CHUNK // n
    for start in range(0, n * n, rows_per_chunk):
        x, y = np.divmod(np.arange(start, min(start + rows_per_chunk, n * n)), n)
        points = np.stack(np.broadcast_arrays(centres[x, None], centres[y, None], centres), axis=2)
        values = np.asarray(function(points.reshape(-1, 3)), np.float64).reshape(len(x), n)
        if np.isnan(values).any():
            raise ArgumentError("the model gives NaN, so it has no surface")
        volume[x + 1, y + 1, 1:-1] = np.clip(sign * (values - level), -_LARGEST, _LARGEST)
    return volume


def _close(volume: NDArray[np.float32]) -> None:
    """Make the border outside. Mirrored values put the surface halfway, on the box's face."""
    for axis in range(3):
        slices = np.moveaxis(volume, axis, 0)
        slices[0], slices[-1] = -np.abs(slices[1]), -np.abs(slices[-2])


def extract_surface(
    function: Callable[[NDArray[np.float32]], ArrayLike],
    low: ArrayLike,
    high: ArrayLike,
    *,
    level: float,
    resolution: int,
    inside_is_greater: bool,
) -> tuple[Floats, NDArray[np.int32]]:
    """Find a level set by marching cubes. Where the inside meets the box, the box closes it.

    Args:
        function: Maps points of the unit cube, float32 ``(n, 3)``, to values ``(n,)``. It is given
            at most 2¹⁸ points at a time.
        low, high: The corners of the box that the unit cube stands for.
        resolution: The number of samples along each axis.
        inside_is_greater: True for a density, and False for a signed distance.

    Returns:
        Vertices in the box, ``(n, 3)``, and triangles ``(m, 3)``, anticlockwise from outside.
    """
    with needing_extra("mesh"):
        from skimage.measure import marching_cubes

    corner = point(low, "low")
    sides = point(high, "high") - corner
    if not (sides > 0).all():
        raise ArgumentError(f"high - low is {sides.tolist()}; expected three positive numbers")
    n, level = integer(resolution, "resolution", 2, MAX_RESOLUTION), number(level, "level")
    volume = _sampled(function, n, level, 1 if inside_is_greater else -1)
    samples = volume[1:-1, 1:-1, 1:-1]
    if not samples.min() <= 0 < samples.max():
        side = "inside" if samples.min() > 0 else "outside"
        raise ArgumentError(f"there is no surface: all {n}x{n}x{n} samples are {side}")
    _close(volume)
    vertices, faces, *_ = marching_cubes(volume, 0.0, gradient_direction="ascent")
    unit = np.clip((vertices.astype(np.float64) - 0.5) / n, 0, 1)
    return corner + sides * unit, np.ascontiguousarray(faces, np.int32)
