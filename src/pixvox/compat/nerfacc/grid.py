"""Rays through boxes and occupancy grids. The results have no gradients."""

import math

import torch
from torch import Tensor

from pixvox import rays
from pixvox.compat.nerfacc._layout import as_rows, from_counts
from pixvox.compat.nerfacc.data_specs import RayIntervals, RaySamples
from pixvox.errors import ArgumentError


def ray_aabb_intersect(
    rays_o: Tensor,
    rays_d: Tensor,
    aabbs: Tensor,
    near_plane: float = -math.inf,
    far_plane: float = math.inf,
    miss_value: float = math.inf,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return where each ray enters and leaves each box, and whether it does."""
    limits = {"near": float(near_plane), "far": float(far_plane), "miss": float(miss_value)}
    return rays.intersect_boxes(rays_o, rays_d, aabbs, out=None, **limits)


def _scattered(values: Tensor, slots: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_put_((slots,), values)


def _intervals(found: rays.Samples[Tensor], firsts: Tensor | None, size: int) -> RayIntervals:
    """With `firsts`, each ray's edges begin there, among `size` slots."""
    ray, starts, ends, offsets = found[:4]
    begins_run = found.begins_run
    assert begins_run is not None
    # A sample that begins a run adds two edges, and any other adds one.
    edges_before = from_counts(1 + begins_run)
    edge_offsets, right = edges_before[offsets], edges_before[1:] - 1
    if firsts is None:
        size = int(edges_before[-1])
    else:
        right = right + (firsts - edge_offsets[:-1])[ray]
    left, flags = right - 1, torch.ones_like(begins_run)
    return RayIntervals(
        _scattered(starts, left, size).index_put_((right,), ends),
        as_rows(edge_offsets),
        _scattered(ray, left, size).index_put_((right,), ray),
        _scattered(flags, left, size),
        _scattered(flags, right, size),
    )


def _midpoints(found: rays.Samples[Tensor], firsts: Tensor | None, size: int) -> RaySamples:
    ray, starts, ends, offsets = found[:4]
    fields = [(starts + ends) / 2, ray, torch.ones_like(ray, dtype=torch.bool)]
    if firsts is not None:
        slots = torch.arange(len(ray), device=ray.device) + (firsts - offsets[:-1])[ray]
        fields = [_scattered(field, slots, size) for field in fields]
    return RaySamples(fields[0], as_rows(offsets), *fields[1:])


@torch.no_grad()
def traverse_grids(
    rays_o: Tensor,
    rays_d: Tensor,
    binaries: Tensor,
    aabbs: Tensor,
    near_planes: Tensor | None = None,
    far_planes: Tensor | None = None,
    step_size: float = 1e-3,
    cone_angle: float = 0.0,
    traverse_steps_limit: int | None = None,
    over_allocate: bool = False,
    rays_mask: Tensor | None = None,
    t_sorted: Tensor | None = None,
    t_indices: Tensor | None = None,
    hits: Tensor | None = None,
) -> tuple[RayIntervals, RaySamples, Tensor]:
    """March through nested grids, and return the intervals, their midpoints and the stops.

    The last three arguments cache intersections, which are cheaper to compute than to read.
    """
    limit = max(traverse_steps_limit or 0, 0)
    if over_allocate and not limit:
        raise ArgumentError("over_allocate is set; expected a positive traverse_steps_limit")
    far = math.inf if far_planes is None else far_planes
    found = rays.march(
        rays_o,
        rays_d,
        rays.occupancy_grid(binaries, aabbs),
        None if step_size <= 0 else float(step_size),
        near=0.0 if near_planes is None else near_planes,
        far=far if rays_mask is None else torch.where(rays_mask, far, -math.inf),
        cone=0.0 if step_size <= 0 else float(cone_angle),
        max_per_ray=limit or None,
        mark_runs=True,
    )
    if not over_allocate:
        return _intervals(found, None, 0), _midpoints(found, None, 0), found.stops
    admitted = torch.ones_like(found.stops, dtype=torch.bool) if rays_mask is None else rays_mask
    slots = from_counts(admitted * limit)
    firsts, size = slots[:-1], int(slots[-1])
    return _intervals(found, 2 * firsts, 2 * size), _midpoints(found, firsts, size), found.stops
