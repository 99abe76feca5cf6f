"""A path around a scene that keeps to the side from which it was photographed."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from pixvox.radiance._bounds import Bounds
from pixvox.radiance._camera import Camera

FULL_TURN = 2 * math.pi
# A wider gap between the cameras is not flown through.
_WIDEST_GAP = math.radians(90)
# The ends of an arc are seen from one side only, and look it.
_SHARE_OF_ARC = 0.7


def central_view(cameras: Sequence[Camera], bounds: Bounds) -> tuple[Camera, float]:
    """Return a camera in the midst of them, and the angle that they span about the vertical."""
    up = np.array(bounds.up)
    east, north = np.linalg.svd(up[None])[2][1:]
    backwards = np.array(
        [camera.pose[:, 2] / np.linalg.norm(camera.pose[:, 2]) for camera in cameras]
    )
    bearings = np.arctan2(backwards @ north, backwards @ east)
    elevations = np.arcsin(np.clip(backwards @ up, -1, 1))
    ordered = np.sort(bearings)
    gaps = np.diff(ordered, append=ordered[0] + FULL_TURN)
    span = FULL_TURN - float(gaps.max())
    distances = np.abs(elevations - np.median(elevations))
    if gaps.max() <= _WIDEST_GAP:
        span = FULL_TURN
    else:
        middle = ordered[gaps.argmax()] - span / 2
        distances += np.abs((bearings - middle + math.pi) % FULL_TURN - math.pi)
    return dataclasses.replace(cameras[int(distances.argmin())], name=""), span


def orbit(view: Camera, span: float, bounds: Bounds, n_frames: int) -> list[Camera]:
    """Return cameras that go once around, or once to and fro, beginning with `view`."""
    up, centre = np.array(bounds.up), np.array(bounds.centre)[:, None]
    local = np.hstack([view.pose[:, :3], view.pose[:, 3:] - centre])
    axial = np.outer(up, up @ local)
    cameras = []
    for phase in np.linspace(0, FULL_TURN, n_frames, endpoint=False):
        angle = phase if span >= FULL_TURN else _SHARE_OF_ARC * span / 2 * math.sin(phase)
        pose = axial + math.cos(angle) * (local - axial)
        pose += math.sin(angle) * np.cross(up, local, axisb=0, axisc=0)
        pose[:, 3:] += centre
        cameras.append(dataclasses.replace(view, pose=pose))
    return cameras
