"""Operations that keep, join or map whole rows."""

import warnings
from typing import Any

from pixvox._arguments import choice_of
from pixvox._ops import apply, detached, sized_by_data
from pixvox._typing import AnyArray
from pixvox.errors import ArgumentError
from pixvox.sparse._convolution import ACTIVATIONS, Activation, TensorT
from pixvox.sparse._maps import same_site_links
from pixvox.sparse._operations import Activate, Combine, Gather, JoinChannels
from pixvox.sparse._tensor import SparseTensor, require_same_manager, require_tensor
from pixvox.sparse._tracing import on_known_sites


@sized_by_data("prune", "multiply the features by the mask instead")
def prune(x: TensorT, mask: AnyArray) -> TensorT:
    """Keep the rows where `mask`, bool or uint8 ``(n,)``, is not zero, in order, on a new map.

    Returns:
        A tensor whose features are ``(kept rows, channels)``.

    Example:
        >>> x = sparse.SparseTensor(np.float32([[1], [2]]), np.int32([[0, 4], [0, 5]]))
        >>> sparse.prune(x, np.array([False, True])).coordinates.tolist()
        [[0, 5]]
    """
    require_tensor(x)
    sites, kept = x.key._sites.selected(detached(mask))
    # The GPU has stood idle since the read-back, so it gets its work before the key is made.
    features = apply(Gather(kept), x.features)[0]
    result = x._like(features, x.manager._add(sites, x.key.tensor_stride, None, (x.key,)))
    if not len(sites) and len(x):
        warnings.warn("the mask keeps no rows, so the tensor is empty", stacklevel=3)
    return result


@on_known_sites
def union(first: TensorT, second: TensorT, *others: TensorT) -> TensorT:
    """Sum tensors on a new map of all their sites, whose tensor stride is the least of theirs.

    Returns:
        A tensor whose features are ``(distinct sites, channels)``.
    """
    require_same_manager(first, second, *others)
    key = first.manager.union([tensor.key for tensor in (first, second, *others)])
    rows = same_site_links(first.key, key), same_site_links(second.key, key)
    total = apply(Combine("add", *rows), first.features, second.features)[0]
    for other in others:
        total = apply(Combine("add", None, same_site_links(other.key, key)), total, other.features)[
            0
        ]
    return first._like(total, key)


def require_same_key(*tensors: SparseTensor[Any]) -> None:
    require_same_manager(*tensors)
    for tensor in tensors:
        if tensor.key is not tensors[0].key:
            raise ArgumentError(
                f"a tensor has {tensor.key}; expected {tensors[0].key}, as the first"
            )


@on_known_sites
def cat(first: TensorT, *others: TensorT, out: AnyArray | None = None) -> TensorT:
    """Join the channels of tensors that have the same key.

    Returns:
        A tensor on the same sites, whose features are ``(n, the sum of the channels)``.
    """
    require_same_key(first, *others)
    parts = [x.features for x in (first, *others)]
    return first._like(apply(JoinChannels(), *parts, out=out)[0], first.key)


@on_known_sites
def activate(
    x: TensorT, activation: Activation = "relu", *, out: AnyArray | None = None
) -> TensorT:
    """Apply a non-linearity to every feature. "leaky_relu" has the slope 0.01.

    Returns:
        A tensor on the same sites, whose features have the same shape and dtype.
    """
    require_tensor(x)
    operation = Activate(choice_of(activation, "activation", ACTIVATIONS))
    return x._like(apply(operation, x.features, out=out)[0], x.key)
