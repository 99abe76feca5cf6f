"""Searching each ray's sorted values, and sampling from a distribution along it."""

import math
from collections.abc import Sequence

from pixvox import _core
from pixvox._arguments import integer
from pixvox._ops import Input, Operation, Results, Spec, apply
from pixvox._typing import AnyArray, ArrayT
from pixvox.errors import ArgumentError
from pixvox.rays._layout import OFFSETS, SAMPLES, floats, rays_shape


class FindBrackets(Operation):
    inputs = (
        Input("keys", SAMPLES),
        Input("values", SAMPLES),
        Input("key_offsets", ("rays + 1",), optional=True),
        OFFSETS,
    )
    ignores_gradients = True

    def results(
        self, keys: Spec, values: Spec, key_offsets: Spec | None, offsets: Spec | None
    ) -> Results:
        n_keyed = math.prod(rays_shape(keys, "keys", key_offsets))
        n_rays = math.prod(rays_shape(values, "values", offsets))
        if n_keyed != n_rays:
            raise ArgumentError(f"values has {n_rays} rays; expected {n_keyed}, as keys has")
        return ((values.shape, "int64"),) * 2

    forward = staticmethod(_core.find_brackets)


class Resample(Operation):
    n_intervals: int

    inputs = (
        Input("edges", SAMPLES),
        Input("cdfs"),
        OFFSETS,
        Input("jitter", optional=True),
        Input("counts", optional=True),
    )
    ignores_gradients = True

    def results(self, edges: Spec, cdfs: Spec, offsets: Spec | None, *others: object) -> Results:
        shape = rays_shape(edges, "edges", offsets)
        return floats((*shape, self.n_intervals + 1)), floats((*shape, self.n_intervals))

    def forward(self, frame: _core.Frame) -> None:
        _core.resample(frame, self.n_intervals)


def searchsorted(
    keys: ArrayT,
    values: AnyArray,
    *,
    key_offsets: AnyArray | None = None,
    offsets: AnyArray | None = None,
    out: Sequence[ArrayT | None] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Find the two keys of its own ray that lie around each value.

    Args:
        keys: Rising along each ray: ``(keys,)`` with `key_offsets`, or else ``(..., keys)``.
        values: ``(samples,)`` with `offsets`, or else ``(..., samples)``.

    Returns:
        Left and right indices, int64, shaped like `values`. The right is the first key above the
        value and the left the one before, both kept within the ray. With `offsets` they count
        through all the keys, and otherwise within the ray. Without a key, they are -1.
    """
    left, right = apply(FindBrackets(), keys, values, key_offsets, offsets, out=out)
    return left, right


def importance_sample(
    edges: ArrayT,
    cdfs: AnyArray,
    n_intervals: int,
    *,
    offsets: AnyArray | None = None,
    jitter: AnyArray | None = None,
    counts: AnyArray | None = None,
    out: Sequence[ArrayT | None] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Cut each ray into intervals of about equal probability. The results are constants.

    Args:
        edges: Rising distances: ``(edges,)`` with `offsets`, or else ``(..., edges)``.
        cdfs: The cumulative probability at each edge. It need not end at 1.
        jitter: For each ray, where its samples lie within their shares, from 0 to 1. The default
            is the middle.
        counts: For each ray, a number of intervals up to `n_intervals`. The rest have no length.

    Returns:
        New edges, ``(rays, n_intervals + 1)``, and the samples that they lie halfway between,
        ``(rays, n_intervals)``. The outer edges stay within the old ones. An empty ray gives 0.
    """
    operation = Resample(integer(n_intervals, "n_intervals", 1))
    new_edges, samples = apply(operation, edges, cdfs, offsets, jitter, counts, out=out)
    return new_edges, samples
