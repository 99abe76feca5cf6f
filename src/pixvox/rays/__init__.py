"""Volume rendering: cameras, occupancy grids, marching, compositing and importance sampling."""

from pixvox.rays._cameras import camera_rays, undistort
from pixvox.rays._compositing import Composited, composite
from pixvox.rays._distortion import distortion_loss
from pixvox.rays._grid import (
    OccupancyGrid,
    level_boxes,
    occupancy_grid,
    sample_cells,
    update_densities,
)
from pixvox.rays._importance import importance_sample, searchsorted
from pixvox.rays._intersection import intersect_boxes
from pixvox.rays._layout import ray_offsets
from pixvox.rays._marching import Samples, march, march_padded
from pixvox.rays._pruning import Pruned, prune, visibility
from pixvox.rays._scan import cumprod, cumsum

__all__ = [
    "Composited",
    "OccupancyGrid",
    "Pruned",
    "Samples",
    "camera_rays",
    "composite",
    "cumprod",
    "cumsum",
    "distortion_loss",
    "importance_sample",
    "intersect_boxes",
    "level_boxes",
    "march",
    "march_padded",
    "occupancy_grid",
    "prune",
    "ray_offsets",
    "sample_cells",
    "searchsorted",
    "undistort",
    "update_densities",
    "visibility",
]
