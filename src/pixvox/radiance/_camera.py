"""Where a picture is taken from, and through which lens."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Self

from pixvox._arguments import choice_of, integer, items, number, positive, require_instance
from pixvox.errors import ArgumentError
from pixvox.radiance._vectors import Floats, direction, finite_array, lengths, point
from pixvox.rays._cameras import LENSES, Lens

# Beyond this, float32 cannot tell the centres of neighbouring pixels apart.
MAX_SIDE = 1 << 23
_MAX_COEFFICIENTS = {"opencv": 8, "fisheye": 4}


def _checked_pose(value: object) -> Floats:
    matrix = finite_array(value, "pose", "3 x 4 or 4 x 4 finite numbers", (3, 4), (4, 4))
    if (np.abs(matrix[3:, :3]) > 1e-5).any():
        raise ArgumentError(
            f"pose ends in the row {matrix[3].tolist()}; expected 0, 0, 0, 1. Is it transposed?"
        )
    largest, _, smallest = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if smallest <= 1e-4 * largest:
        raise ArgumentError("pose is singular; expected a rotation in its first three columns")
    matrix.flags.writeable = False
    return matrix[:3]


def focal_length(degrees: object, n_pixels: int, name: str) -> float:
    """Return the focal length at which a pinhole spreads this angle over so many pixels."""
    angle = number(degrees, name, 1e-6, 180 - 1e-6, "an angle between 0 and 180 degrees")
    return n_pixels / (2 * math.tan(math.radians(angle) / 2))


@dataclass(frozen=True, eq=False)
class Camera:
    """A camera that looks along its -z, with +x right and +y up.

    Attributes:
        pose: Camera to world, float64 ``(3, 4)``, in the scene's own coordinates. A 4 x 4 matrix is
            accepted too.
        width, height: Of its picture, in pixels.
        fx, fy: The focal lengths, in pixels.
        cx, cy: The principal point, in pixels from the picture's top left corner.
        lens: "opencv", which without distortion is a pinhole, or "fisheye".
        distortion: The first few of k1, k2, p1, p2, k3, k4, k5, k6, or for a fisheye of k1 to k4.
        name: Its image's path, as the scene's file gives it.
    """

    pose: Floats
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    lens: Lens = "opencv"
    distortion: tuple[float, ...] = ()
    name: str = ""

    def __post_init__(self) -> None:
        require_instance(self.name, "name", str)
        lens = choice_of(self.lens, "lens", LENSES)
        distortion = tuple(number(k, "distortion") for k in items(self.distortion, "distortion"))
        if len(distortion) > _MAX_COEFFICIENTS[lens]:
            raise ArgumentError(
                f"distortion has {len(distortion)} coefficients; "
                f"expected at most {_MAX_COEFFICIENTS[lens]} for the {lens!r} lens"
            )
        # The class is frozen, so its attributes cannot be assigned.
        vars(self).update(
            pose=_checked_pose(self.pose),
            width=integer(self.width, "width", 1, MAX_SIDE),
            height=integer(self.height, "height", 1, MAX_SIDE),
            fx=positive(self.fx, "fx"),
            fy=positive(self.fy, "fy"),
            cx=number(self.cx, "cx"),
            cy=number(self.cy, "cy"),
            lens=lens,
            distortion=distortion,
        )

    def resized(self, width: int, height: int) -> Self:
        """Return the camera whose picture is this one's, stretched to another size."""
        across = integer(width, "width", 1, MAX_SIDE) / self.width
        down = integer(height, "height", 1, MAX_SIDE) / self.height
        return dataclasses.replace(
            self,
            width=width,
            height=height,
            fx=self.fx * across,
            fy=self.fy * down,
            cx=self.cx * across,
            cy=self.cy * down,
        )

    @classmethod
    def looking_at(
        cls,
        eye: ArrayLike,
        target: ArrayLike,
        *,
        up: ArrayLike,
        width: int,
        height: int,
        field_of_view: float,
    ) -> Self:
        """Return a pinhole camera at `eye`, with `target` in the middle of its picture.

        Args:
            up: A direction that points upwards in the picture.
            field_of_view: The angle across the picture's width, in degrees.
        """
        position = point(eye, "eye")
        back = direction(position - point(target, "target"), "eye - target")
        right = np.cross(direction(up, "up"), back)
        if lengths(right) < 1e-9:
            raise ArgumentError("up lies along the line from eye to target; expected it across")
        right /= lengths(right)
        width, height = integer(width, "width", 1), integer(height, "height", 1)
        focal = focal_length(field_of_view, width, "field_of_view")
        pose = np.column_stack([right, np.cross(back, right), back, position])
        return cls(pose, width, height, focal, focal, width / 2, height / 2)
