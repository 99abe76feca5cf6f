"""Voxel coordinates of the sparse benchmark workloads, built from the real scans.

Each workload is an int32 array of shape (N, 4) with rows (batch, x, y, z). Rows are
unique, non-negative and grouped by batch index. Within a scan they come in the order
in which its points first reach each voxel, as from a hash-based voxeliser: not sorted.

The scans are read from PIXVOX_TEST_DATA. Without them there is one synthetic cloud.
"""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Coordinates = NDArray[np.int32]
Points = NDArray[np.float64]

DATA = Path(os.environ.get("PIXVOX_TEST_DATA", Path(__file__).parents[3] / "shared"), "data")
SCANS = DATA / "scans"

# (cos, sin) of each batch item's turn about z: 0, 53, 113 and 208 degrees. They are
# exact ratios, so that no coordinate depends on a platform's trigonometry.
TURNS = ((1.0, 0.0), (3 / 5, 4 / 5), (-5 / 13, 12 / 13), (-15 / 17, -8 / 17))


def lidar() -> Coordinates:
    """A KITTI Velodyne sweep at 5 cm, in four rotations."""
    sweep = np.fromfile(SCANS / "kitti_000000.bin", dtype="<f4").reshape(-1, 4)
    return _rotated_batch(sweep[:, :3].astype(np.float64), voxel_size=0.05)


def room() -> Coordinates:
    """An indoor laser scan at 2 cm, in four rotations."""
    scan = np.load(SCANS / "room_scan1.npy")
    return _rotated_batch(scan.astype(np.float64), voxel_size=0.02)


def surface(resolution: int = 512, seed: int = 0) -> Coordinates:
    """The Stanford bunny's surface in a cube of `resolution` voxels a side; batch of 1.

    Triangles are sampled uniformly, in file order, at 8 points per voxel face of area.
    """
    vertices, faces = _read_obj(SCANS / "stanford-bunny.obj")
    vertices -= vertices.min(axis=0)
    vertices *= (resolution - 1e-6) / vertices.max()
    a, b, c = vertices[faces.T]
    area = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
    face = np.repeat(np.arange(len(faces)), np.ceil(8 * area).astype(np.int64))
    # RandomState, because its stream is frozen across NumPy versions.
    uv = np.random.RandomState(seed).random_sample((len(face), 2))
    outside = uv.sum(axis=1) > 1
    uv[outside] = 1 - uv[outside]
    points = a[face] + uv[:, :1] * (b - a)[face] + uv[:, 1:] * (c - a)[face]
    return _voxelise(points, batch_index=0)


def coarsened(sites: Coordinates, factor: int) -> Coordinates:
    """The sites with their coordinates divided by `factor`, keeping first occurrences."""
    divided = sites // np.int32([1, factor, factor, factor])
    return divided[np.sort(np.unique(divided, axis=0, return_index=True)[1])]


def terrain(count: int, seed: int = 0) -> Coordinates:
    """A synthetic rolling surface of about `count` voxels, in scan-line order."""
    x, y = np.indices((round(count**0.5),) * 2).reshape(2, -1)
    phases = np.random.RandomState(seed).uniform(0, 7, 2)
    z = 20 * (2 + np.sin(x / 31 + phases[0]) + np.sin(y / 23 + phases[1]))
    return np.stack([0 * x, x, y, z], axis=1).astype(np.int32)


_BUILDERS: dict[str, Callable[[], Coordinates]] = (
    {"lidar": lidar, "room": room, "surface": surface}
    if SCANS.is_dir()
    else {"synthetic": lambda: terrain(300_000)}
)
CLOUDS = list(_BUILDERS)


def cloud(name: str) -> Coordinates:
    return _BUILDERS[name]()


def _rotated_batch(points: Points, voxel_size: float) -> Coordinates:
    x, y, z = points.T
    turned = (np.stack([c * x - s * y, s * x + c * y, z], axis=1) for c, s in TURNS)
    return np.concatenate([_voxelise(p / voxel_size, i) for i, p in enumerate(turned)])


def _voxelise(points: Points, batch_index: int) -> Coordinates:
    """The unit cells that hold `points`, shifted to start at zero."""
    cells = np.floor(points).astype(np.int64)
    cells -= cells.min(axis=0)
    keys = np.ravel_multi_index(tuple(cells.T), tuple(cells.max(axis=0) + 1))
    first = np.sort(np.unique(keys, return_index=True)[1])
    return np.insert(cells[first], 0, batch_index, axis=1).astype(np.int32)


def _read_obj(path: Path) -> tuple[Points, NDArray[np.int64]]:
    rows = [line.split() for line in path.read_text().splitlines()]
    vertices = [row[1:4] for row in rows if row[:1] == ["v"]]
    faces = [[c.split("/")[0] for c in row[1:4]] for row in rows if row[:1] == ["f"]]
    return np.array(vertices, dtype=np.float64), np.array(faces, dtype=np.int64) - 1
