"""Regularisers along rays."""

from torch import Tensor

from pixvox import rays
from pixvox.compat.nerfacc._layout import from_indices


def distortion(
    weights: Tensor, t_starts: Tensor, t_ends: Tensor, ray_indices: Tensor, n_rays: int
) -> Tensor:
    """Return Mip-NeRF 360's distortion loss, ``(rays, 1)``."""
    offsets = from_indices(ray_indices, n_rays)
    return rays.distortion_loss(weights, t_starts, t_ends, offsets=offsets)[:, None]
