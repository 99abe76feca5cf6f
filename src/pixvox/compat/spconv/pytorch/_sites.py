"""Keeps the sites of a tensor's `indices` from layer to layer, for as long as they are unedited."""

from typing import Any

import torch
from torch import Tensor

from pixvox.sparse import BoundedSites


def _stamp(indices: Tensor, shape: tuple[int, ...]) -> tuple[Any, ...] | None:
    """What changes with an edit. An inference tensor does not count its edits, so it has none."""
    if indices.is_inference():
        return None
    return indices._version, indices.data_ptr(), indices.shape, indices.stride(), shape


class SiteCache:
    """Shared by tensors on the same rows. A hit saves hashing the sites, and a wait for the GPU."""

    _entry: tuple[Tensor, object, BoundedSites] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SiteCache, ()

    def sites(self, indices: Tensor, shape: tuple[int, ...]) -> BoundedSites:
        stamp, entry = _stamp(indices, shape), self._entry
        # Edits through NumPy or `.data` leave the stamp alone. The CPU can afford to look.
        if (
            stamp
            and entry
            and entry[0] is indices
            and entry[1] == stamp
            and (indices.is_cuda or torch.equal(indices.int(), entry[2].coordinates))
        ):
            return entry[2]
        sites = BoundedSites(indices, shape, "indices")
        self._entry = indices, stamp, sites
        return sites


def indices_of(sites: BoundedSites) -> tuple[Tensor, SiteCache]:
    """Return new indices, and a cache that already knows them."""
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return indices_of(sites)
    indices, cache = sites.coordinates, SiteCache()
    cache._entry = indices, _stamp(indices, sites.shape), sites
    return indices, cache
