"""Placing samples where rays cross occupied cells."""

import math
from collections.abc import Sequence
from typing import Any, Generic, TypeAlias

from typing_extensions import NamedTuple

from pixvox import _core
from pixvox._arguments import flag, integer, is_number, not_negative, positive
from pixvox._ops import Input, Operation, Results, Shape, Spec, apply, detached, sized_by_data
from pixvox._typing import AnyArray, ArrayT
from pixvox.errors import ArgumentError
from pixvox.rays._grid import GRID, OccupancyGrid, shape_of
from pixvox.rays._intersection import distance
from pixvox.rays._layout import ORIGINS, floats

MAX_PER_RAY = 2**24
# The grid's shape, near, far, the step or 0 for whole cells, the cone, and the most for a ray.
_Course: TypeAlias = tuple[Shape, float, float, float, float, int]


class March(Operation):
    course: _Course
    capacity: int

    inputs = (
        ORIGINS,
        Input("directions"),
        *GRID,
        Input("near", optional=True),
        Input("far", optional=True),
    )
    ignores_gradients = True

    def results(self, origins: Spec, *others: object) -> Results:
        slots, n_rays, count = (self.capacity,), origins.shape[0], ((), "int64")
        samples = (slots, "int64"), floats(slots), floats(slots)
        return *samples, ((n_rays + 1,), "int64"), floats((n_rays,)), count, count

    def forward(self, frame: _core.Frame) -> None:
        _core.march_padded(frame, self.course, self.capacity)


class Samples(NamedTuple, Generic[ArrayT]):
    """Packed intervals, ray after ray and near to far. In padding, indices are -1 and floats 0."""

    ray_indices: ArrayT
    """int64 ``(samples,)``."""
    starts: ArrayT
    """f32 ``(samples,)``. Where intervals touch, one's end equals the next one's start."""
    ends: ArrayT
    """The same."""
    offsets: ArrayT
    """int64 ``(rays + 1,)``: ray ``r`` has samples ``offsets[r]:offsets[r + 1]``."""
    stops: ArrayT
    """f32 ``(rays,)``: where each ray's march ended. As `near`, it resumes a ray that fitted."""
    n_fitted: ArrayT
    """int64, with no axes: the number of leading rays that fitted. The rest have no samples."""
    n_needed: ArrayT
    """The same: the capacity that all the rays would need."""
    begins_run: ArrayT | None = None
    """With `mark_runs`, whether a sample is its ray's first, or the first after empty space."""


def _split(limit: Any, name: str) -> tuple[float, Any]:
    """Return a limit as a number for all rays, and as an array or None."""
    return (distance(limit, name), None) if limit is None or is_number(limit) else (0.0, limit)


def _planned(
    grid: OccupancyGrid[Any], step: Any, near: Any, far: Any, cone: float, max_per_ray: int | None
) -> tuple[_Course, tuple[Any, ...]]:
    """Return the settings, and the inputs that follow the rays."""
    (near, nears), (far, fars) = _split(near, "near"), _split(far, "far")
    step, cone = 0.0 if step is None else positive(step, "step"), not_negative(cone, "cone")
    if cone and not step:
        raise ArgumentError(f"cone is {cone!r}, but step is None; expected a step with a cone")
    most = MAX_PER_RAY if max_per_ray is None else integer(max_per_ray, "max_per_ray", 1)
    course = shape_of(grid), near, far, step, cone, min(most, MAX_PER_RAY)
    return course, (grid.bits, grid.boxes, nears, fars)


@sized_by_data("march", "use march_padded")
def march(
    origins: ArrayT,
    directions: AnyArray,
    grid: OccupancyGrid[Any],
    step: float | None,
    *,
    near: float | AnyArray = 0.0,
    far: float | AnyArray = math.inf,
    cone: float = 0.0,
    max_per_ray: int | None = None,
    mark_runs: bool = False,
) -> Samples[ArrayT]:
    """Step along rays, and keep the intervals whose midpoints are occupied.

    It waits for the GPU once, to learn their number. The results are constants.

    Args:
        origins: ``(rays, 3)``, and unit `directions` likewise.
        step: The intervals' length. None gives an interval for each occupied cell.
        near: Where the steps begin: a number, or ``(rays,)``. For stratified samples, add a random
            part of a step to each ray's.
        far: What midpoints must lie before, likewise.
        cone: An interval at distance t has the length max(`step`, t·`cone`). Within an empty cell
            that length does not grow.
        max_per_ray: Each ray stops after so many samples.
        mark_runs: Also find `Samples.begins_run`. Empty space counts even if it is too short to
            hold a midpoint, so every cell is visited, and even steps are added up as a cone's are.

    Returns:
        The samples, with no padding.
    """
    course, others = _planned(grid, step, near, far, cone, max_per_ray)
    inputs = tuple(map(detached, (origins, directions, *others)))
    found = _core.march(inputs, course, flag(mark_runs, "mark_runs"))
    stops, ray_indices, starts, ends, offsets, *rest = found
    return Samples(ray_indices, starts, ends, offsets, stops, *rest)


def march_padded(
    origins: ArrayT,
    directions: AnyArray,
    grid: OccupancyGrid[Any],
    step: float | None,
    *,
    capacity: int,
    near: float | AnyArray = 0.0,
    far: float | AnyArray = math.inf,
    cone: float = 0.0,
    max_per_ray: int | None = None,
    out: Sequence[ArrayT | None] | None = None,
) -> Samples[ArrayT]:
    """`march` into a fixed number of slots. It never waits for the GPU, so a graph can hold it.

    Rays are kept whole and in order while they fit; leave those from `Samples.n_fitted` on out of a
    loss. A ray that `march` would refuse as endless has no samples, and a stop of NaN.

    Returns:
        The samples, padded to `capacity`.
    """
    course, others = _planned(grid, step, near, far, cone, max_per_ray)
    operation = March(course, integer(capacity, "capacity"))
    return Samples(*apply(operation, origins, directions, *others, out=out))
