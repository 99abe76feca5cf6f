"""Keeps the sites of a tensor's `indices` from layer to layer, for as long as they are unedited."""

from typing import Any

import torch
from torch import Tensor

from pixvox.sparse import BoundedSites


def _are_equal(indices: Tensor, known: Tensor) -> bool:
    is_alike = indices.dtype == known.dtype and indices.device == known.device
    return is_alike and torch.equal(indices, known)


class SharedIndices:
    """The indices of all the tensors on the same rows, and the sites that were made of them.

    PyTorch does not count edits through `.data`, NumPy or DLPack. So indices that the caller has
    seen are compared with their sites before each use, which waits for the GPU. Those that a layer
    made, and that nobody has read since, cannot have changed.
    """

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._is_handed_out = tensor, True
        self._sites: BoundedSites | None = None
        # For what depends on the number of rows alone.
        self.cache: dict[object, Any] = {}

    @staticmethod
    def of_sites(sites: BoundedSites) -> "SharedIndices":
        made = SharedIndices(sites.coordinates)
        made._sites, made._is_handed_out = sites, False
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedIndices, (self.hand_out(),)

    def __len__(self) -> int:
        return self._tensor.shape[0]

    def hand_out(self) -> Tensor:
        self._is_handed_out = True
        return self._tensor

    def sites(self, shape: tuple[int, ...]) -> BoundedSites:
        sites = self._sites
        if (
            sites is None
            or sites.shape != shape
            or (self._is_handed_out and not _are_equal(self._tensor, sites.coordinates))
        ):
            sites = self._sites = BoundedSites(self._tensor, shape, "indices")
        return sites
