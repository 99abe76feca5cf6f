"""Which sites an operation's result has, and the cached links that lead to them."""

from collections.abc import Callable
from typing import Any

from pixvox._core import CoordinateKey, CoordinateManager, RowMap, Sites
from pixvox.errors import ArgumentError
from pixvox.sparse._wide_windows import is_wide, window_links
from pixvox.sparse._window import Axes, Window, offsets_at


def _cached(
    first: CoordinateKey, second: CoordinateKey, purpose: object, build: Callable[[], RowMap]
) -> RowMap:
    cache = first._links_with(second)
    return cache.get(purpose) or cache.setdefault(purpose, build())


def _divided(tensor_stride: Axes, stride: Axes) -> Axes:
    if any(t % s for t, s in zip(tensor_stride, stride, strict=True)):
        raise ArgumentError(
            f"stride is {stride}; expected it to divide the tensor stride {tensor_stride}"
        )
    return tuple(t // s for t, s in zip(tensor_stride, stride, strict=True))


def result_key(
    manager: CoordinateManager,
    key: CoordinateKey,
    window: Window,
    is_transposed: bool,
    expands: bool,
    follows_minkowski: bool,
    onto: Any = None,
) -> CoordinateKey:
    """Return the key of a result's sites. The four arguments after `key` are a `Geometry`.

    `onto` overrides them: it is None, a key, or coordinates ``(n, 1 + dimension)`` to insert.
    """
    if len(window.stride) != manager.dimension:
        raise ArgumentError(
            f"the tensor has {manager.dimension} axes; expected {len(window.stride)}, as the kernel"
        )
    if isinstance(onto, CoordinateKey):
        return manager._resolve(onto)
    if onto is None and not is_transposed and not expands:
        if max(window.stride) == 1:
            return key
        return (manager.stride if follows_minkowski else manager._coarser)(key, window.stride)
    tensor_stride = (
        _divided(key.tensor_stride, window.stride)
        if is_transposed
        else manager._multiplied(key, window.stride)
    )
    if onto is not None:
        sites = Sites.from_coordinates(onto, "onto")
        return manager._insert(sites, tensor_stride, sources=(key,))[0]
    if not expands:
        known = (
            manager._default_at(tensor_stride)
            if follows_minkowski
            else manager._finer(key, tensor_stride)
        )
        if known is not None:
            return known
    if is_transposed:
        reached = key._sites.spread(offsets_at(window, tensor_stride))
    else:
        # The result at q reads the input at q + offset, so p reaches p - offset.
        steps = tuple(t if follows_minkowski else -t for t in key.tensor_stride)
        lattice = tuple(max(t, 1) for t in tensor_stride)
        reached = key._sites.spread(offsets_at(window, steps), lattice)
    name = "" if follows_minkowski or key._is_of_defaults else None
    return manager._add(reached.distinct(tensor_stride)[0], tensor_stride, name, (key,))


def kernel_links(
    source: CoordinateKey, target: CoordinateKey, window: Window, is_transposed: bool
) -> RowMap:
    """Link each site q of `target` to the site of `source` at q + offset, for each offset.

    A transposed operation uses the other direction of the plain one's map.
    """
    if is_transposed:
        return kernel_links(target, source, window, False).reversed()
    # Every convolution comes here, so it does without the closure that `_cached` takes.
    cache, offsets = source._links_with(target), offsets_at(window, source.tensor_stride)
    return cache.get(offsets.signature) or cache.setdefault(
        offsets.signature, source._sites.find(target._sites, offsets)
    )


def pooling_links(
    source: CoordinateKey, target: CoordinateKey, window: Window, is_transposed: bool
) -> RowMap:
    """As `kernel_links`, but if the size equals the stride, a window is the site's whole cell."""
    if window.size != window.stride:
        return kernel_links(source, target, window, is_transposed)
    if is_transposed:
        return cell_links(target, source, source.tensor_stride)
    cell = tuple(t * s for t, s in zip(source.tensor_stride, window.stride, strict=True))
    return cell_links(source, target, cell).reversed()


def reduction_links(
    source: CoordinateKey, target: CoordinateKey, window: Window, is_transposed: bool
) -> RowMap:
    """The pairs of `pooling_links`, though not necessarily grouped by kernel offset."""
    fine, coarse = (target, source) if is_transposed else (source, target)
    if not is_wide(window, fine.tensor_stride):
        return pooling_links(source, target, window, is_transposed)

    def build() -> RowMap:
        found = window_links(fine, coarse, window)
        return kernel_links(fine, coarse, window, False).reversed() if found is None else found

    links = _cached(fine, coarse, window, build)
    return links if is_transposed else links.reversed()


def cell_links(fine: CoordinateKey, coarse: CoordinateKey, cell: Axes) -> RowMap:
    """Give each fine row the coarse one at the corner of its cell."""
    return _cached(fine, coarse, cell, lambda: coarse._sites.find(fine._sites.snapped(cell)))


def same_site_links(source: CoordinateKey, target: CoordinateKey) -> RowMap:
    """Link each row of `target` to the row of `source` at the same site, if there is one."""
    return _cached(source, target, "same", lambda: source._sites.find(target._sites))


def batch_links(manager: CoordinateManager, key: CoordinateKey) -> tuple[CoordinateKey, RowMap]:
    """Return the origin map, and for each row of `key` its row there."""
    origin = manager._current_origin()
    if origin is None or "covered" not in key._links_with(origin):
        origin = manager._origin(key._sites)
    links = cell_links(key, origin, origin.tensor_stride)
    key._links_with(origin)["covered"] = links
    return origin, links
