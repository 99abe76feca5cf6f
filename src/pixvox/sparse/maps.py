"""Sparse maps, for authors of layers and drop-ins.

A sparse operation has three steps. A `Geometry` gives the result's sites (`result_key`). A `RowMap`
then links the input's rows to the result's (`kernel_links` and the other ``*_links`` functions).
Last, `gather`, `reduce`, `combine` or `convolve` runs along those links, on any framework's arrays
and with gradients. `pool_with` takes all three steps for a pooling.
"""

from typing import Any, Literal, TypeAlias, cast, get_args

from pixvox._arguments import choice_of, require_instance
from pixvox._core import (
    CoordinateKey,
    CoordinateManager,
    RowMap,
    Sites,
    checked_dimension,
    per_axis,
)
from pixvox._ops import apply, inspected, sized_by_data
from pixvox._typing import ArrayT
from pixvox.errors import ArgumentError
from pixvox.sparse._convolution import Geometry
from pixvox.sparse._dense import dense_rows
from pixvox.sparse._field import Points
from pixvox.sparse._maps import (
    batch_links,
    cell_links,
    kernel_links,
    pooling_links,
    reduction_links,
    result_key,
    same_site_links,
)
from pixvox.sparse._operations import Combine, Convolve, Gather, Reduce
from pixvox.sparse._pooling import Pooling, checked_pooling, pool_with
from pixvox.sparse._tensor import require_rows
from pixvox.sparse._tracing import on_known_sites
from pixvox.sparse._window import (
    PerAxis,
    Window,
    make_pooling_window,
    make_window,
    require_few_offsets,
)

__all__ = [
    "Geometry",
    "Points",
    "Pooling",
    "RowMap",
    "Sites",
    "Window",
    "admit_points",
    "batch_links",
    "cache_between",
    "cell_links",
    "checked_dimension",
    "combine",
    "convolve",
    "dense_rows",
    "gather",
    "insert_sites",
    "kernel_links",
    "make_pooling_window",
    "make_window",
    "on_known_sites",
    "per_axis",
    "point_batch_links",
    "pool_with",
    "pooling_links",
    "reduce",
    "reduction_links",
    "require_few_offsets",
    "require_rows",
    "resolve_key",
    "result_key",
    "same_site_links",
    "sites_of",
    "sized_by_data",
]

Operator: TypeAlias = Literal["add", "subtract", "multiply", "divide"]
_OPERATORS = get_args(Operator)
# torch.compile can guard on a tensor's sites, but not on a bare RowMap.
_REMEDY = "find its links and call it within a function marked on_known_sites"


def resolve_key(manager: CoordinateManager, key: CoordinateKey) -> CoordinateKey:
    """Return the manager's own key of that tensor stride and name, which holds the sites.

    A tensor's key is one already. A key made by hand is only a name until it is resolved.
    """
    return manager._resolve(key)


def sites_of(key: CoordinateKey) -> Sites:
    """Return the sites of a resolved key: distinct int32 rows ``(n, 1 + dimension)``, uncopied."""
    require_instance(key, "key", CoordinateKey)
    if key._sites is None:
        raise ArgumentError(f"key is {key}, which is only a name; expected one from resolve_key")
    return key._sites


def insert_sites(
    manager: CoordinateManager, sites: Sites, tensor_stride: PerAxis = 1
) -> tuple[CoordinateKey, RowMap | None, RowMap | None]:
    """Make a coordinate map of the m distinct rows among n `sites`, in order of first occurrence.

    Returns:
        Its key; the links that give each of the m sites its first row; and the links that give
        each of the n rows its site. Both are None if no row repeats.
    """
    return manager._insert(sites, tensor_stride)


def admit_points(manager: CoordinateManager, points: Points) -> None:
    """Refuse points of another dimension or device than the manager's. A new one takes theirs."""
    manager._admit(points.sites, "points")


def point_batch_links(manager: CoordinateManager, points: Points) -> tuple[CoordinateKey, RowMap]:
    """Return the origin map, which has a row for each batch index, and each point's row in it."""
    origin = manager._origin(points.sites)
    return origin, points.cell_links(origin)


def cache_between(first: CoordinateKey, second: CoordinateKey) -> dict[object, Any]:
    """Return a dict for what a layer derives from two resolved keys, which lasts as long as both.

    pixvox keeps its row maps there too, so choose entries' names that are your own.
    """
    for key in (first, second):
        sites_of(key)  # Refuses a key that is only a name.
    return first._links_with(second)


@sized_by_data("maps.gather", _REMEDY)
def gather(features: ArrayT, links: RowMap, *, out: ArrayT | None = None) -> ArrayT:
    """Copy to each output row the input row that it is linked to, or zeros if there is none.

    Args:
        features: ``(links.n_inputs, channels)``, of any dtype.
        links: With at most one link to an output row, as from `same_site_links` or `cell_links`.
        out: Where to write; allocated beside `features` if omitted.

    Returns:
        ``(links.n_outputs, channels)``, in the dtype of `features`.
    """
    require_instance(links, "links", RowMap)
    return cast(ArrayT, apply(Gather(links), features, out=out)[0])


@sized_by_data("maps.reduce", _REMEDY)
def reduce(features: ArrayT, links: RowMap, mode: Pooling, *, out: ArrayT | None = None) -> ArrayT:
    """Return the sum, mean or maximum of the input rows linked to each output row, or 0 of none.

    Along `reduction_links` this is pooling. Along `Points.corner_links`, whose links have weights,
    the sum is multilinear interpolation.

    Args:
        features: ``(links.n_inputs, channels)``, of a floating-point dtype.
        links: With any number of links to an output row.
        mode: "sum", "mean" or "max".
        out: Where to write; allocated beside `features` if omitted.

    Returns:
        ``(links.n_outputs, channels)``, in the dtype of `features`.
    """
    require_instance(links, "links", RowMap)
    return cast(ArrayT, apply(Reduce(links, checked_pooling(mode)), features, out=out)[0])


@sized_by_data("maps.combine", _REMEDY)
def combine(
    left: ArrayT,
    right: ArrayT,
    operator: Operator,
    *,
    left_links: RowMap | None = None,
    right_links: RowMap | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return ``gather(left, left_links) operator gather(right, right_links)``, in one pass.

    Args:
        left: ``(left_links.n_inputs, channels)``, or ``(n, channels)`` without links.
        right: Likewise, of the same floating-point dtype.
        operator: "add", "subtract", "multiply" or "divide".
        left_links: As for `gather`, with n output rows; likewise `right_links`.
        out: Where to write; allocated beside `left` if omitted.

    Returns:
        ``(n, channels)``, in the dtype of the operands.
    """
    for name, links in (("left_links", left_links), ("right_links", right_links)):
        if links is not None:
            require_instance(links, name, RowMap)
    if left_links and right_links and left_links.n_outputs != right_links.n_outputs:
        raise ArgumentError(
            f"right_links has {right_links.n_outputs} output rows; "
            f"expected {left_links.n_outputs}, as left_links"
        )
    operation = Combine(choice_of(operator, "operator", _OPERATORS), left_links, right_links)
    return cast(ArrayT, apply(operation, left, right, out=out)[0])


@sized_by_data("maps.convolve", _REMEDY)
def convolve(
    features: ArrayT,
    links: RowMap,
    weight: ArrayT,
    bias: ArrayT | None = None,
    *,
    tf32: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return, in row q, ``bias + sum of features[p] @ weight[j]`` over links p to q at offset j.

    Args:
        features: ``(links.n_inputs, inputs)``, of a floating-point dtype.
        links: From `kernel_links`, for a window of `volume` offsets.
        weight: ``(volume, inputs, outputs)``, with the dtypes of `pixvox.sparse.conv`; or
            ``(volume, inputs)`` for a channel-wise convolution.
        bias: ``(outputs,)``, in the weight's dtype.
        tf32: Let a GPU round f32 operands to 11 bits, which is faster.
        out: Where to write; allocated beside `features` if omitted.

    Returns:
        ``(links.n_outputs, outputs)``, in the dtype of `features`.
    """
    require_instance(links, "links", RowMap)
    is_channelwise = len(inspected(weight, "weight").shape) == 2
    operation = Convolve(links, is_channelwise, "none", bool(tf32))
    return cast(ArrayT, apply(operation, features, weight, bias, out=out)[0])
