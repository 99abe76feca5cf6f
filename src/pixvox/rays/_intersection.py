"""Where rays meet boxes."""

import math
from collections.abc import Sequence

from pixvox import _core
from pixvox._arguments import number
from pixvox._ops import Input, Operation, Results, Spec, apply
from pixvox._typing import AnyArray, ArrayT
from pixvox.rays._layout import ORIGINS, floats


class IntersectBoxes(Operation):
    near: float
    far: float
    miss: float

    inputs = ORIGINS, Input("directions"), Input("boxes", ("boxes", 6))
    ignores_gradients = True

    def results(self, origins: Spec, directions: Spec, boxes: Spec) -> Results:
        shape = origins.shape[0], boxes.shape[0]
        return floats(shape), floats(shape), (shape, "bool")

    def forward(self, frame: _core.Frame) -> None:
        _core.intersect_boxes(frame, self.near, self.far, self.miss)


def distance(value: object, name: str) -> float:
    if isinstance(value, float) and math.isinf(value):
        return float(value)
    return number(value, name, expected="a distance")


def intersect_boxes(
    origins: ArrayT,
    directions: AnyArray,
    boxes: AnyArray,
    *,
    near: float = 0.0,
    far: float = math.inf,
    miss: float = math.inf,
    out: Sequence[ArrayT | None] | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Find where each ray enters and leaves each box. The results are constants.

    Args:
        origins: ``(rays, 3)``, and `directions` likewise.
        boxes: ``(boxes, 6)``: the low corner, then the high one. A box includes its faces.
        near: The least entry, and `far` the greatest exit. They do not decide what is hit.
        miss: Both distances of a ray that misses, or leaves the box at or before its origin.

    Returns:
        Entries and exits in f32, and boolean hits, each ``(rays, boxes)``.
    """
    operation = IntersectBoxes(distance(near, "near"), distance(far, "far"), distance(miss, "miss"))
    entries, exits, hits = apply(operation, origins, directions, boxes, out=out)
    return entries, exits, hits
