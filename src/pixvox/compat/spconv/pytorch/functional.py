"""Sums of tensors whose sites differ."""

from collections.abc import Sequence

import torch

from pixvox.compat.spconv._errors import ArgumentAssertionError
from pixvox.compat.spconv.pytorch.core import SparseConvTensor
from pixvox.sparse import BoundedSites
from pixvox.sparse.maps import sized_by_data

__all__ = ["sparse_add", "sparse_add_hash_based"]


@sized_by_data("sparse_add")
def _sum(tensors: Sequence[SparseConvTensor], is_sorted: bool) -> SparseConvTensor:
    shapes = [(x.batch_size, *x.spatial_shape, x.features.shape[1]) for x in tensors]
    if len(set(shapes)) != 1:
        raise ArgumentAssertionError(
            f"the tensors are (batch, axes..., channels) {shapes}; expected one or more, all alike"
        )
    for x in tensors:
        if len(x.features) != len(x.indices):
            raise ArgumentAssertionError(
                f"a tensor has {len(x.features)} rows of features; "
                f"expected {len(x.indices)}, as its indices"
            )
    # With the largest first, its rows stay in place if the others bring no new site.
    tensors = sorted(tensors, key=lambda x: -len(x.indices))
    rows = BoundedSites(torch.cat([x.indices for x in tensors]), shapes[0][:-1], "indices")
    sites, features = rows.merge(torch.cat([x.features for x in tensors]), "sum")
    indices = sites.coordinates
    if is_sorted:
        order = torch.arange(len(indices), device=indices.device)
        for column in reversed(indices.unbind(1)):
            order = order[column[order].argsort(stable=True)]
        indices, features = indices[order], features[order]
    if torch.equal(indices, tensors[0].indices):
        return tensors[0].replace_feature(features)
    return tensors[0]._on_rows(features, indices)


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Sum over the union of the sites, sorted.

    The result keeps the largest operand's keys only if it has exactly that operand's rows.
    """
    return _sum(tens, True)


def sparse_add_hash_based(*tens: SparseConvTensor) -> SparseConvTensor:
    """As `sparse_add`, but the largest operand's sites come first, then the others' new ones."""
    return _sum(tens, False)
