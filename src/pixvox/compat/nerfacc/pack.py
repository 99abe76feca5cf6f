"""Describing packed samples."""

from torch import Tensor

from pixvox.compat.nerfacc._layout import as_rows, from_indices


def pack_info(ray_indices: Tensor, n_rays: int | None = None) -> Tensor:
    """Return each ray's first position and count, ``(rays, 2)``, from rising indices."""
    return as_rows(from_indices(ray_indices, n_rays)).to(ray_indices.dtype)
