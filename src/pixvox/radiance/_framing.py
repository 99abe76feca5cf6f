"""A scene's bounds, from where its cameras stand and what they look at.

Every length here is measured between cameras and points, so the result moves, turns and scales
with the scene.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from pixvox.radiance._bounds import MAX_LEVELS, Bounds
from pixvox.radiance._camera import Camera
from pixvox.radiance._vectors import (
    Floats,
    least_spread,
    lengths,
    nearest_point,
    normalised,
    projections_across,
)
from pixvox.radiance._view import View

# By custom, the subjects of NeRF's synthetic scenes lie within this distance of the origin.
_BLENDER_RADIUS = 1.5
# Backgrounds are taken to end at this many times the cameras' distance from the centre.
_BACKGROUND_DISTANCE = 4
# More views or points than these would change no estimate.
_MAX_VIEWS, MAX_POINTS = 200, 5000


class _Rig:
    """All cameras at once. Positions count from `origin`, which is among them."""

    def __init__(self, cameras: Sequence[Camera]) -> None:
        poses = np.stack([camera.pose for camera in cameras])
        self.origin: Floats = np.median(poses[:, :, 3], axis=0)
        self.positions = poses[:, :, 3] - self.origin
        self.right, self.up, self.forward = (
            normalised(axis) for axis in (poses[:, :, 0], poses[:, :, 1], -poses[:, :, 2])
        )
        angles = np.array([_edge_angles(camera) for camera in cameras])
        outward = np.stack([-self.right, self.right, self.up, -self.up], axis=1)
        # The inward normals of each view's four sides, (cameras, 4, 3).
        self.sides = (
            np.sin(angles)[..., None] * self.forward[:, None] - np.cos(angles)[..., None] * outward
        )
        narrower = np.minimum(angles[:, 0] + angles[:, 1], angles[:, 2] + angles[:, 3]) / 2
        # Half the size, at distance 1, of a subject. It seldom fills a wide lens.
        self.framed = min(0.5, math.tan(np.median(narrower)))

    def margins(self, target: Floats) -> Floats:
        """Return how far inside each side of each view a point lies, ``(cameras, 4)``."""
        return np.asarray(np.einsum("csk,ck->cs", self.sides, target - self.positions))

    def distance(self, target: Floats, quantile: float = 0.5) -> float:
        return float(np.quantile(lengths(target - self.positions), quantile))


def _edge_angles(camera: Camera) -> Floats:
    """Return the angles from the axis to the left, right, top and bottom, without distortion."""
    pixels = [camera.cx, camera.width - camera.cx, camera.cy, camera.height - camera.cy]
    offsets = np.array(pixels) / [camera.fx, camera.fx, camera.fy, camera.fy]
    return np.asarray(np.minimum(offsets, 1.5) if camera.lens == "fisheye" else np.arctan(offsets))


def _up(rig: _Rig) -> Floats:
    mean = rig.up.mean(axis=0)
    # People tilt a camera freely but seldom roll it, so its right stays level.
    spreads, axes = np.linalg.eigh(rig.right.T @ rig.right / len(rig.right))
    if spreads[1] > max(0.02, 10 * spreads[0]) and abs(axes[:, 0] @ mean) > 0.1:
        return np.asarray(axes[:, 0] * np.sign(axes[:, 0] @ mean))
    return np.asarray(mean if lengths(mean) > 1e-3 else rig.up[0])


def _convergence(rig: _Rig, least_degrees: float) -> Floats | None:
    """Return the point nearest the cameras' axes, if they fan out and most views hold it."""
    across = projections_across(rig.forward)
    if least_spread(across) < math.sin(math.radians(least_degrees)) ** 2:
        return None
    # Reweighted least squares, in which an axis that misses by far counts for little.
    weights = np.ones(len(across))
    for _ in range(30):
        target = nearest_point(rig.positions, weights[:, None, None] * across)
        misses = lengths(np.einsum("cij,cj->ci", across, target - rig.positions))
        tolerance = 0.1 * rig.distance(target)
        if tolerance == 0:
            return None
        weights = 1 / (1 + (misses / tolerance) ** 2)
    return target if (rig.margins(target) > 0).all(axis=1).mean() > 0.6 else None


def _about_points(rig: _Rig, points: Floats) -> tuple[Floats, float] | None:
    """Return a centre and radius that hold what most cameras have in the middle of their views."""
    targets, depths = [], []
    for position, forward, sides in zip(rig.positions, rig.forward, rig.sides, strict=True):
        offsets = points - position
        seen = offsets[(offsets @ sides.T > 0).all(axis=1)]
        if len(seen) >= 5:
            depths.append(np.median(seen @ forward))
            targets.append(position + depths[-1] * forward)
    if not targets:
        return None
    centre = _middle(np.array(targets))
    spread = np.quantile(lengths(targets - centre), 0.8)
    return centre, float(max(spread, rig.framed * np.median(depths)))


def _middle(points: Floats) -> Floats:
    """Return the mean of the points, without those that lie far from the rest."""
    middle: Floats = points.mean(axis=0)
    for _ in range(5):
        distances = lengths(points - middle)
        middle = points[distances <= 3 * np.median(distances)].mean(axis=0)
    return middle


def _about_cameras(rig: _Rig) -> tuple[Floats, float]:
    """Guess a centre and radius where nothing tells how far away the subject is."""
    middle, heading = _middle(rig.positions), rig.forward.mean(axis=0)
    spread = rig.distance(middle, 0.9)
    # From a single place, every scale looks the same.
    if spread <= 1e-12 * lengths(rig.origin):
        return middle + 2 * heading, 1.0
    if lengths(heading) < 0.8:
        return middle, 2 * spread
    # Those who face one way move sideways by a fraction of the subject's distance.
    sideways = lengths(np.cross(rig.positions - middle, normalised(heading)))
    depth = 4 * float(np.quantile(sideways, 0.9))
    return middle + depth * heading, max(depth / 2, spread)


def _common_radius(rig: _Rig, centre: Floats) -> float:
    """Return how far from the centre a point can be and still be in 19 views out of 20."""
    # A Fibonacci spiral spreads directions evenly. It turns with the first camera.
    heights = np.linspace(-1, 1, 500)
    turns, rings = np.arange(500) * math.pi * (3 - math.sqrt(5)), np.sqrt(1 - heights**2)
    spiral = np.stack([rings * np.cos(turns), rings * np.sin(turns), heights], axis=1)
    directions = spiral @ np.stack([rig.right[0], rig.up[0], rig.forward[0]])
    approach = np.maximum(-rig.sides @ directions.T, 1e-9)
    exits = (rig.margins(centre)[..., None] / approach).min(axis=1)
    # Views from one side have no end in common.
    distance = rig.distance(centre)
    return float(np.clip(np.quantile(exits, 0.05, axis=0).max(), rig.framed * distance, distance))


def _is_mostly_transparent(view: View) -> bool:
    """Clear corners, as undistortion leaves them, are too little to stand for a background."""
    return bool((view.pixels[::4, ::4, 3] < 128).mean() > 0.15)


def _is_cut_out(view: View) -> bool:
    """Tell whether the picture shows a whole subject on a transparent background."""
    alpha = view.pixels[..., 3]
    border = np.concatenate([alpha[0], alpha[-1], alpha[:, 0], alpha[:, -1]])
    return _is_mostly_transparent(view) and bool((border >= 128).mean() < 0.02)


def _levels_to_reach(radius: float, reach: float) -> int:
    return min(MAX_LEVELS, 1 + max(1, math.ceil(math.log2(reach / radius) - 1e-6)))


def _sample(views: Sequence[View]) -> Sequence[View]:
    return views[:: math.ceil(len(views) / _MAX_VIEWS)]


def up_of(views: Sequence[View]) -> Floats:
    return _up(_Rig([view.camera for view in _sample(views)]))


def derive_bounds(views: Sequence[View], points: Floats | None = None) -> Bounds:
    """Return bounds for the views. `points`, ``(n, 3)``, lie on the scene's surfaces."""
    views = _sample(views)
    rig = _Rig([view.camera for view in views])
    surfaces = None if points is None else _about_points(rig, points - rig.origin)
    # Axes that are nearly parallel tell the depth less well than points do.
    target = _convergence(rig, least_degrees=2 if surfaces is None else 15)
    if target is not None:
        centre, radius = target, rig.framed * rig.distance(target)
    else:
        centre, radius = surfaces or _about_cameras(rig)

    if target is not None and np.mean([_is_cut_out(view) for view in views]) > 0.5:
        radius, levels = _common_radius(rig, centre), 1
    else:
        reach = _BACKGROUND_DISTANCE * max(rig.distance(centre, 0.9), 2.5 * radius)
        if points is not None and surfaces is not None:
            reach = max(reach, float(np.quantile(lengths(points - rig.origin - centre), 0.95)))
        levels = _levels_to_reach(radius, reach)
    return Bounds(tuple(rig.origin + centre), radius, levels, tuple(_up(rig)))


def blender_bounds(views: Sequence[View]) -> Bounds:
    """Return the customary cube about the origin if the cameras frame it, or else derive one."""
    derived = derive_bounds(views)
    is_centred = math.hypot(*derived.centre) < 0.15 * _BLENDER_RADIUS
    rig = _Rig([view.camera for view in _sample(views)])
    if not (is_centred and 0.6 < rig.framed * rig.distance(-rig.origin) / _BLENDER_RADIUS < 1.1):
        return derived
    is_transparent = np.mean([_is_mostly_transparent(view) for view in _sample(views)]) > 0.5
    levels = 1 if is_transparent else derived.levels
    return dataclasses.replace(derived, centre=(0, 0, 0), radius=_BLENDER_RADIUS, levels=levels)


def is_in_sight(bounds: Bounds, views: Sequence[View]) -> bool:
    """Tell whether the outer cube may show in at least half of the views, as more than a speck."""
    rig = _Rig([view.camera for view in _sample(views)])
    centre = bounds.centre - rig.origin
    corner = math.sqrt(3) * bounds.radius * 2 ** (bounds.levels - 1)
    is_seen = (rig.margins(centre) > -corner).all(axis=1)
    return bool(is_seen.mean() >= 0.5 and corner > 0.1 * rig.framed * rig.distance(centre))
