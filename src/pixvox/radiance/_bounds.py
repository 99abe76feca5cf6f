"""The cubes that a scene lies in."""

from dataclasses import dataclass
from typing import TypeAlias

from pixvox._arguments import integer, positive
from pixvox.radiance._vectors import direction, point

Vector: TypeAlias = tuple[float, float, float]
MAX_LEVELS = 8


@dataclass(frozen=True)
class Bounds:
    """Nested cubes about one centre, each twice as wide as the last, in the scene's own units.

    Attributes:
        radius: Half the side of the inner cube, which holds the subject and the finest detail.
        levels: How many cubes there are, at most 8. The whole scene is the cube of half side
            ``radius * 2**(levels - 1)``.
        up: The unit vector that points upwards.
    """

    centre: Vector
    radius: float
    levels: int = 1
    up: Vector = (0.0, 0.0, 1.0)

    def __post_init__(self) -> None:
        vars(self).update(
            centre=tuple(point(self.centre, "centre").tolist()),
            radius=positive(self.radius, "radius"),
            levels=integer(self.levels, "levels", 1, MAX_LEVELS),
            up=tuple(direction(self.up, "up").tolist()),
        )
