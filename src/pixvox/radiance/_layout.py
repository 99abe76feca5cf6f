"""How finely a radiance field resolves its scene, and the cameras as its kernels read them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from pixvox import _core
from pixvox._arguments import fraction, integer, items, number
from pixvox.errors import ArgumentError
from pixvox.fields import HashGrid
from pixvox.fields._native import build_encoding
from pixvox.radiance._bounds import Bounds
from pixvox.radiance._camera import Camera
from pixvox.radiance._view import View

_N_LEVELS, _FEATURES_PER_LEVEL = 8, 4
_COARSEST = 16
# For each pixel that spans the inner cube: vertices of the finest level, and steps of a ray.
_VERTICES_PER_PIXEL = 1.5
_STEPS_PER_PIXEL = 1.0
_MAX_VERTICES, _MAX_STEPS = 2048, 600
_MAX_LOG2_ENTRIES = 19
# Along each side of the occupancy grid.
_BOUNDED_CELLS, _UNBOUNDED_CELLS = 128, 192
_MIN_TRANSMITTANCE = 1e-3
# Space starts nearly clear. A thick haze takes on the colour of most pixels so fast that a small
# subject's colours are never learnt.
_DENSITY_UNIT = 0.05
# The near plane, as a share of the cameras' distance.
_NEAR = 0.05

# C++'s radiance::Camera.
_PACKED_CAMERA = np.dtype(
    [
        ("first_pixel", np.int64),
        ("position", np.float32, 3),
        ("axes", np.float32, (3, 3)),
        ("dual_axes", np.float32, (3, 3)),
        ("intrinsics", np.float32, 4),
        ("distortion", np.float32, 8),
        ("size", np.int32, 2),
        ("is_fisheye", np.int32),
    ],
    align=True,
)


def typical_distance(cameras: Sequence[Camera], bounds: Bounds) -> float:
    """Return how far the cameras are from what they show, in radii of the inner cube."""
    positions = np.array([camera.pose[:, 3] for camera in cameras])
    distances = np.linalg.norm((positions - bounds.centre) / bounds.radius, axis=1)
    return max(float(np.median(distances)), 1.0)


def _backdrop(views: Sequence[View]) -> list[float]:
    """Return the mean RGBA of the pictures' borders, or zeros if any pixel is not opaque."""
    borders = []
    for view in views:
        counts = np.ones(view.pixels.shape[:2], bool) if view.mask is None else view.mask
        if np.any(view.pixels[..., 3] < 255, where=counts):
            return [0.0] * 4
        edges = np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]
        borders += [view.pixels[edge][counts[edge]] for edge in edges]
    colours = np.concatenate(borders)
    return list(map(float, colours.mean(axis=0) / 255)) if len(colours) else [0.0] * 4


@dataclass(frozen=True, kw_only=True)
class Layout:
    """All that a model's kernels need but its arrays. Lengths are in radii of the inner cube."""

    per_level_scale: float
    log2_entries: int
    cells: int
    step: float
    near: float
    min_transmittance: float
    backdrop: Sequence[float]
    density_unit: float = 1

    def __post_init__(self) -> None:
        number(self.per_level_scale, "per_level_scale", 1, 4)
        integer(self.log2_entries, "log2_entries", 3, 24)
        if integer(self.cells, "cells", 4, 512) % 4:
            raise ArgumentError(f"cells is {self.cells}; expected a multiple of 4")
        number(self.step, "step", 1e-4, 1)
        number(self.near, "near", 0)
        number(self.min_transmittance, "min_transmittance", 0, 0.5)
        number(self.density_unit, "density_unit", 1e-6, 1)
        if len([fraction(value, "backdrop") for value in items(self.backdrop, "backdrop")]) != 4:
            raise ArgumentError("backdrop is not red, green, blue and alpha")

    @classmethod
    def resolving(cls, views: Sequence[View], bounds: Bounds, max_cells: int) -> Self:
        """Return the layout that resolves what these views do."""
        cameras = [view.camera for view in views]
        distance = typical_distance(cameras, bounds)
        focal = float(np.median([math.sqrt(camera.fx * camera.fy) for camera in cameras]))
        pixels = max(2 * focal / distance, _COARSEST)
        vertices = min(_VERTICES_PER_PIXEL * pixels, _MAX_VERTICES)
        # The contracted scene is this many times as wide as the inner cube.
        width = 2 - 2 ** (1 - bounds.levels)
        cells = min(_BOUNDED_CELLS if bounds.levels == 1 else _UNBOUNDED_CELLS, pixels * width)
        return cls(
            per_level_scale=(vertices * width / _COARSEST) ** (1 / (_N_LEVELS - 1)),
            # Surfaces touch about as many vertices as a few sides of the cube have.
            log2_entries=min(math.ceil(math.log2(4 * (vertices * width) ** 2)), _MAX_LOG2_ENTRIES),
            cells=4 * round(min(cells, max_cells) / 4),
            step=2 / min(_STEPS_PER_PIXEL * pixels, _MAX_STEPS),
            near=_NEAR * distance,
            min_transmittance=_MIN_TRANSMITTANCE,
            backdrop=_backdrop(views),
            density_unit=_DENSITY_UNIT,
        )

    def grid(self) -> HashGrid:
        return HashGrid(
            n_levels=_N_LEVELS,
            n_features_per_level=_FEATURES_PER_LEVEL,
            base_resolution=_COARSEST,
            per_level_scale=self.per_level_scale,
            log2_hashmap_size=self.log2_entries,
        )

    def n_params(self) -> int:
        return _core.n_radiance_weights + _core.Model(build_encoding(3, self.grid())).n_params

    def build(self, bounds: Bounds, device: str) -> _core.RadianceModel:
        volume: dict[str, Any] = {"extent": 2 ** (bounds.levels - 1), "resolution": self.cells}
        return _core.RadianceModel(build_encoding(3, self.grid()), vars(self) | volume, device)


def packed_cameras(cameras: Sequence[Camera], bounds: Bounds) -> NDArray[np.uint8]:
    """Return a row of bytes for each camera, as if all their pixels followed one another."""
    packed = np.zeros(len(cameras), _PACKED_CAMERA)
    first_pixel = 0
    for record, camera in zip(packed, cameras, strict=True):
        axes = camera.pose[:, :3] / np.abs(camera.pose[:, :3]).max()
        record["first_pixel"] = first_pixel
        record["position"] = (camera.pose[:, 3] - bounds.centre) / bounds.radius
        record["axes"], record["dual_axes"] = axes.T, np.linalg.inv(axes)
        record["intrinsics"] = camera.fx, camera.fy, camera.cx, camera.cy
        record["distortion"][: len(camera.distortion)] = camera.distortion
        record["size"] = camera.width, camera.height
        record["is_fisheye"] = camera.lens == "fisheye"
        first_pixel += camera.width * camera.height
    return packed.view(np.uint8).reshape(len(cameras), -1)
