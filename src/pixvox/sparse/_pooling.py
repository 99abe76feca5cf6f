"""Pooling within a window or a batch index, and the ways back."""

from typing import Any, Literal, TypeAlias, get_args

from pixvox._arguments import choice_of
from pixvox._ops import apply
from pixvox._typing import AnyArray, ArrayT
from pixvox.errors import ArgumentError
from pixvox.sparse._convolution import Geometry, Onto, TensorT
from pixvox.sparse._field import TensorField
from pixvox.sparse._maps import batch_links, cell_links, reduction_links, result_key
from pixvox.sparse._operations import Combine, Gather, JoinChannels, Reduce
from pixvox.sparse._tensor import SparseTensor, require_same_manager, require_tensor, target_of
from pixvox.sparse._tracing import on_known_sites
from pixvox.sparse._window import PerAxis, Region, make_pooling_window

Pooling: TypeAlias = Literal["sum", "mean", "max"]
Broadcast: TypeAlias = Literal["add", "multiply", "copy", "concatenate"]
_POOLINGS, _BROADCASTS = get_args(Pooling), get_args(Broadcast)


def checked_pooling(mode: str) -> Any:
    return choice_of(mode, "mode", _POOLINGS)


@on_known_sites
def pool_with(x: TensorT, mode: str, geometry: Geometry, onto: Onto, out: Any = None) -> TensorT:
    """Pool `x` with a geometry, and return a tensor whose features are ``(sites, channels)``."""
    mode = checked_pooling(mode)
    key = result_key(x.manager, x.key, *geometry, target_of(x, onto))
    links = reduction_links(x.key, key, geometry.window, geometry.is_transposed)
    return x._like(apply(Reduce(links, mode), x.features, out=out)[0], key)


@on_known_sites
def pool(
    x: SparseTensor[ArrayT],
    mode: Pooling,
    kernel_size: PerAxis = 2,
    *,
    stride: PerAxis = 2,
    dilation: PerAxis = 1,
    region: Region = "cube",
    onto: Onto = None,
    out: ArrayT | None = None,
) -> SparseTensor[ArrayT]:
    """Return the sum, mean or maximum of the inputs in each site's window, or 0 if it has none.

    Sites and windows are those of `conv`, except that if `kernel_size` equals `stride`, a window
    is the site's cell. The mean divides by the number of inputs present.

    Returns:
        A tensor whose features are ``(sites, channels)``.

    Example:
        >>> x = sparse.SparseTensor(np.float32([[1], [2], [3]]), np.int32([[0, 0], [0, 1], [0, 5]]))
        >>> y = sparse.pool(x, "max", 2, stride=2)
        >>> y.coordinates.tolist(), y.features.tolist()
        ([[0, 0], [0, 4]], [[2.0], [3.0]])
    """
    require_tensor(x)
    window = make_pooling_window(x.dimension, kernel_size, stride, dilation, region)
    return pool_with(x, mode, Geometry(window), onto, out)


@on_known_sites
def pool_transpose(
    x: SparseTensor[ArrayT],
    kernel_size: PerAxis = 2,
    *,
    stride: PerAxis = 2,
    dilation: PerAxis = 1,
    region: Region = "cube",
    onto: Onto = None,
    expand: bool = False,
    out: ArrayT | None = None,
) -> SparseTensor[ArrayT]:
    """Sum the inputs that reach each site of `conv_transpose`.

    If `kernel_size` equals `stride`, a site copies the cell that it lies in.

    Returns:
        A tensor at the finer tensor stride, whose features are ``(sites, channels)``.
    """
    require_tensor(x)
    window = make_pooling_window(x.dimension, kernel_size, stride, dilation, region)
    return pool_with(x, "sum", Geometry(window, True, expand), onto, out)


@on_known_sites
def global_pool(
    x: SparseTensor[ArrayT] | TensorField[ArrayT],
    mode: Pooling = "mean",
    *,
    out: ArrayT | None = None,
) -> SparseTensor[ArrayT]:
    """Reduce each batch index to one row, on the manager's origin map.

    A batch index of the manager that `x` lacks gets zeros.

    Returns:
        A tensor whose features are ``(batch indices, channels)``.
    """
    mode = checked_pooling(mode)
    if isinstance(x, TensorField):
        origin = x.manager._origin(x._points.sites)
        links = x._points.cell_links(origin)
        return x._tensor(apply(Reduce(links.reversed(), mode), x.features, out=out)[0], origin)
    require_tensor(x)
    origin, links = batch_links(x.manager, x.key)
    return x._like(apply(Reduce(links.reversed(), mode), x.features, out=out)[0], origin)


@on_known_sites
def broadcast(
    x: TensorT, pooled: SparseTensor[Any], mode: Broadcast = "add", *, out: AnyArray | None = None
) -> TensorT:
    """Combine each row of `x` with its batch's row of `pooled`, a result of `global_pool`.

    Returns:
        A tensor on the sites of `x`, with the channels of `pooled`; under "concatenate", those of
        `x` come first.
    """
    mode = choice_of(mode, "mode", _BROADCASTS)
    require_same_manager(x, pooled)
    if any(pooled.key.tensor_stride):
        raise ArgumentError(
            f"pooled has tensor stride {pooled.key.tensor_stride}; "
            "expected 0, as from global pooling"
        )
    links = cell_links(x.key, pooled.key, pooled.key.tensor_stride)
    is_covered = pooled.key is batch_links(x.manager, x.key)[0]
    if not is_covered and links.pairs(x.manager._like)[2][-1] < len(x):
        raise ArgumentError("pooled lacks a batch index of x; expected a row for each")
    if mode == "copy":
        features = apply(Gather(links), pooled.features, out=out)[0]
    elif mode == "concatenate":
        copied = apply(Gather(links), pooled.features)[0]
        features = apply(JoinChannels(), x.features, copied, out=out)[0]
    else:
        features = apply(Combine(mode, None, links), x.features, pooled.features, out=out)[0]
    return x._like(features, x.key)
