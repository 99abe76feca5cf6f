"""Lenses, and the ray through each pixel."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from pixvox import _core
from pixvox._arguments import choice_of, integer, not_negative
from pixvox._ops import Input, Operation, Results, Spec, apply
from pixvox._typing import AnyArray, ArrayT
from pixvox.rays._layout import floats

Lens: TypeAlias = Literal["opencv", "fisheye"]
LENSES = get_args(Lens)
# Whether it is a fisheye, and the iterations and tolerance of Newton's method.
_Inversion: TypeAlias = tuple[bool, int, float]
_ITERATIONS, _TOLERANCE = 10, 1e-6


class Undistort(Operation):
    inversion: _Inversion

    inputs = Input("points", ("...", 2)), Input("distortion")

    def results(self, points: Spec, distortion: Spec) -> Results:
        return (floats(points.shape),)

    def forward(self, frame: _core.Frame) -> None:
        _core.undistort(frame, self.inversion)


class CameraRays(Operation):
    inversion: _Inversion

    inputs = (
        Input("pixels", ("rays", 2)),
        Input("intrinsics"),
        Input("poses", ("cameras", 3, 4)),
        Input("cameras", optional=True),
        Input("distortion", optional=True),
    )

    def results(self, pixels: Spec, *others: object) -> Results:
        return (floats((pixels.shape[0], 3)),) * 2

    def forward(self, frame: _core.Frame) -> None:
        _core.camera_rays(frame, self.inversion)


def _is_fisheye(lens: str) -> bool:
    return bool(choice_of(lens, "lens", LENSES) == "fisheye")


def undistort(
    points: ArrayT,
    distortion: AnyArray,
    *,
    lens: Lens = "opencv",
    iterations: int = _ITERATIONS,
    tolerance: float = _TOLERANCE,
    out: ArrayT | None = None,
) -> ArrayT:
    """Invert a lens by Newton's method.

    Args:
        points: ``(..., 2)``: pixels less the principal point, over the focal length.
        distortion: The first few of k1, k2, p1, p2, k3, k4, k5, k6, or for a fisheye of k1 to k4.
            ``(coefficients,)``, or ``(..., coefficients)`` for a lens at each point.
        tolerance: A step shorter than this is the last.

    Returns:
        Where a pinhole would show those points, in f32.
    """
    limits = integer(iterations, "iterations", 0, 1000), not_negative(tolerance, "tolerance")
    found: ArrayT = apply(Undistort((_is_fisheye(lens), *limits)), points, distortion, out=out)[0]
    return found


def camera_rays(
    pixels: ArrayT,
    intrinsics: AnyArray,
    poses: AnyArray,
    *,
    cameras: AnyArray | None = None,
    distortion: AnyArray | None = None,
    lens: Lens = "opencv",
    out: Sequence[ArrayT | None] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Find the ray through each pixel. A camera looks along its -z, with +x right and +y up.

    Args:
        pixels: ``(rays, 2)``: column and row from the top left corner, so that the first pixel's
            centre is (0.5, 0.5).
        intrinsics: ``(cameras, 4)``: fx, fy, cx and cy, in pixels.
        poses: Camera to world, ``(cameras, 3, 4)`` or ``(cameras, 4, 4)``.
        cameras: Each ray's camera, ``(rays,)``. One camera needs none.
        distortion: As for `undistort`: ``(coefficients,)`` or ``(cameras, coefficients)``. Without
            it, the "opencv" lens is a pinhole.

    Returns:
        Origins and unit directions, each f32 ``(rays, 3)``.
    """
    operation = CameraRays((_is_fisheye(lens), _ITERATIONS, _TOLERANCE))
    origins, directions = apply(operation, pixels, intrinsics, poses, cameras, distortion, out=out)
    return origins, directions
