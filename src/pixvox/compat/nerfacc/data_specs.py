"""Samples and intervals along rays: batched as (rays, samples), or packed ray after ray."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class RaySamples:
    """The midpoints of intervals."""

    vals: Tensor
    packed_info: Tensor | None = None
    ray_indices: Tensor | None = None
    is_valid: Tensor | None = None

    @property
    def device(self) -> torch.device:
        return self.vals.device


@dataclass
class RayIntervals:
    """The edges of intervals. Packed intervals that touch share an edge, which has both flags."""

    vals: Tensor
    packed_info: Tensor | None = None
    ray_indices: Tensor | None = None
    is_left: Tensor | None = None
    is_right: Tensor | None = None

    @property
    def device(self) -> torch.device:
        return self.vals.device
