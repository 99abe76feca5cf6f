"""Between nerfacc's ways to describe packed samples, and the offsets of `pixvox.rays`."""

import torch
from torch import Tensor

from pixvox import rays
from pixvox.errors import ArgumentError


def offsets_of(
    packed_info: Tensor | None, ray_indices: Tensor | None = None, n_rays: int | None = None
) -> Tensor | None:
    """None for batched samples."""
    if packed_info is not None:
        return _from_rows(packed_info)
    return None if ray_indices is None else from_indices(ray_indices, n_rays)


def count_rays(ray_indices: Tensor) -> int:
    return int(ray_indices.max()) + 1 if ray_indices.numel() else 0


def from_indices(ray_indices: Tensor, n_rays: int | None) -> Tensor:
    return rays.ray_offsets(ray_indices, count_rays(ray_indices) if n_rays is None else int(n_rays))


def from_counts(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def _from_rows(packed_info: Tensor) -> Tensor:
    if packed_info.ndim != 2 or packed_info.shape[1] != 2:
        raise ArgumentError(f"packed_info has shape {tuple(packed_info.shape)}; expected (rays, 2)")
    firsts, counts = packed_info.unbind(1)
    offsets = from_counts(counts)
    # Reading a GPU's values would mean waiting for it.
    if packed_info.is_cpu and ((firsts != offsets[:-1]) & (counts > 0)).any():
        raise ArgumentError("packed_info has gaps or overlaps; expected ray after ray, from 0")
    return offsets


def as_rows(offsets: Tensor) -> Tensor:
    """Return a `packed_info`."""
    return torch.stack([offsets[:-1], offsets.diff()], 1)
