"""Tight bounds for a small subject before an empty background, from its silhouettes.

Rays that miss the bounds cost no samples. In wide ones, too few rays would meet such a subject.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pixvox.radiance._bounds import Bounds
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
from pixvox.rays import camera_rays

# Bounds are replaced only by a cube of at most this share of their radius.
_LARGEST_SHARE = 0.5
# The far side of a subject looks smaller than it is.
_PERSPECTIVE_MARGIN = 1.25
# A plain backdrop varies by this many of 255 levels after compression.
_BACKDROP_TOLERANCE = 2


def _silhouette(view: View, background: NDArray[np.uint8]) -> NDArray[np.bool_]:
    if background[3] == 0:
        return np.asarray(view.pixels[..., 3] > 0)
    differences = np.abs(view.pixels - background.astype(np.int16))
    return np.asarray((differences > _BACKDROP_TOLERANCE).any(axis=2))


def _corner_rays(camera: Camera, silhouette: NDArray[np.bool_]) -> Floats:
    """Return the directions of the corners of a rectangle about the silhouette, ``(4, 3)``."""
    xs, ys = (np.flatnonzero(silhouette.any(axis=axis))[[0, -1]] + [-1, 2] for axis in (0, 1))
    _, local = camera_rays(
        np.array([(x, y) for x in xs for y in ys], np.float32),
        np.array([[camera.fx, camera.fy, camera.cx, camera.cy]], np.float32),
        np.eye(4, dtype=np.float32)[None],
        distortion=np.array(camera.distortion or [0], np.float32),
        lens=camera.lens,
    )
    return normalised(local @ camera.pose[:, :3].T)


def tightened(bounds: Bounds, views: Sequence[View]) -> Bounds:
    """Return one small cube that holds all that the views show, or else `bounds` as they are."""
    largest, background = _LARGEST_SHARE * bounds.radius, views[0].pixels[0, 0]
    positions, corners = [], []
    for view in views:
        if view.mask is not None:
            return bounds
        silhouette = _silhouette(view, background)
        if silhouette.any():
            positions.append(view.camera.pose[:, 3] - bounds.centre)
            corners.append(_corner_rays(view.camera, silhouette))
            # Most scenes end here, at their first view.
            if not lengths(corners[-1][0] - corners[-1][3]) * lengths(positions[-1]) < 2 * largest:
                return bounds
    if not corners:
        return bounds

    eyes, rays = np.array(positions), np.array(corners)
    across = projections_across(normalised(rays.mean(axis=1)))
    # In whichever direction a point lies from the centre, some view sees this much of the distance.
    foreshortening = math.sqrt(max(least_spread(across), 0))
    centre = nearest_point(eyes, across)
    offsets = (centre - eyes)[:, None]
    reach = _PERSPECTIVE_MARGIN * lengths(np.cross(offsets, rays)).max()
    if not (reach < largest * foreshortening and ((offsets * rays).sum(axis=2) > 0).all()):
        return bounds
    return dataclasses.replace(
        bounds, centre=tuple(bounds.centre + centre), radius=reach / foreshortening, levels=1
    )
