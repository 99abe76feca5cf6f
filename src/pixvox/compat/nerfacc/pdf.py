"""Searching and sampling distributions along rays. The results have no gradients."""

import torch
from torch import Tensor

from pixvox import rays
from pixvox.compat.nerfacc._layout import as_rows, count_rays, from_counts, offsets_of
from pixvox.compat.nerfacc.data_specs import RayIntervals, RaySamples


def _offsets(data: RayIntervals | RaySamples, n_rays: int | None = None) -> Tensor | None:
    return offsets_of(data.packed_info, data.ray_indices, n_rays)


def _count_rays(data: RayIntervals | RaySamples) -> int:
    if data.packed_info is not None:
        return len(data.packed_info)
    return (
        data.vals.shape[:-1].numel() if data.ray_indices is None else count_rays(data.ray_indices)
    )


def searchsorted(
    sorted_sequence: RayIntervals | RaySamples, values: RayIntervals | RaySamples
) -> tuple[Tensor, Tensor]:
    """Return the indices of the keys to the left and right of each value, in its own ray."""
    # Indices alone do not show the last rays if those are empty, but the other argument may.
    n_rays = max(_count_rays(sorted_sequence), _count_rays(values))
    keys, key_offsets = sorted_sequence.vals, _offsets(sorted_sequence, n_rays)
    offsets = _offsets(values, n_rays)
    return rays.searchsorted(keys, values.vals, key_offsets=key_offsets, offsets=offsets)


def _packed(edges: Tensor, samples: Tensor, counts: Tensor) -> tuple[RayIntervals, RaySamples]:
    """Keep the first `counts` intervals of each row."""
    n_edges = counts + (counts > 0)
    places = torch.arange(edges.shape[1], device=edges.device)
    ray, place = (places < n_edges[:, None]).nonzero(as_tuple=True)
    is_left = place < counts[ray]
    intervals = RayIntervals(
        edges[ray, place], as_rows(from_counts(n_edges)), ray, is_left, place > 0
    )
    ray, place = ray[is_left], place[is_left]
    return intervals, RaySamples(samples[ray, place], as_rows(from_counts(counts)), ray)


def importance_sampling(
    intervals: RayIntervals,
    cdfs: Tensor,
    n_intervals_per_ray: Tensor | int,
    stratified: bool = False,
) -> tuple[RayIntervals, RaySamples]:
    """Cut rays into intervals of equal probability: batched, or for a tensor of counts, packed."""
    offsets = _offsets(intervals)
    shape = intervals.vals.shape[:-1] if offsets is None else (len(offsets) - 1,)
    jitter = torch.rand(shape, device=intervals.device) if stratified else None
    counts, most = None, n_intervals_per_ray
    if isinstance(most, Tensor):
        counts, most = most.expand(shape), max(int(most.max()) if most.numel() else 0, 1)
    edges, samples = rays.importance_sample(
        intervals.vals, cdfs, most, offsets=offsets, jitter=jitter, counts=counts
    )
    if counts is None:
        return RayIntervals(edges), RaySamples(samples)
    return _packed(edges.view(-1, most + 1), samples.view(-1, most), counts.flatten())
