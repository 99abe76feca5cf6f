"""Dropping the samples that no light reaches, or that stop none."""

from collections.abc import Sequence
from typing import Generic

from typing_extensions import NamedTuple

from pixvox import _core
from pixvox._arguments import not_negative
from pixvox._ops import Input, Operation, Results, Spec, apply
from pixvox._typing import AnyArray, ArrayT
from pixvox.rays._compositing import Kind, checked_kind
from pixvox.rays._layout import OFFSETS, SAMPLES, floats, rays_shape


class FindVisible(Operation):
    kind: str
    min_transmittance: float
    min_alpha: float

    inputs = (
        Input("values", SAMPLES),
        Input("starts", optional=True),
        Input("ends", optional=True),
        OFFSETS,
    )
    ignores_gradients = True

    def results(self, values: Spec, starts: object, ends: object, offsets: Spec | None) -> Results:
        rays_shape(values, "values", offsets)
        return ((values.shape, "bool"),)

    def forward(self, frame: _core.Frame) -> None:
        _core.find_visible(frame, self.kind, self.min_transmittance, self.min_alpha)


class Prune(Operation):
    inputs = (
        Input("keep", ("samples",)),
        Input("starts"),
        Input("ends"),
        Input("offsets", ("rays + 1",)),
    )
    ignores_gradients = True

    def results(self, keep: Spec, starts: Spec, ends: Spec, offsets: Spec) -> Results:
        rays_shape(keep, "keep", offsets)
        indices, distances = (keep.shape, "int64"), floats(keep.shape)
        return indices, distances, distances, (offsets.shape, "int64"), indices

    forward = staticmethod(_core.prune_samples)


class Pruned(NamedTuple, Generic[ArrayT]):
    """The kept samples, in as many slots as there were. After them, indices are -1 and floats 0."""

    ray_indices: ArrayT
    starts: ArrayT
    ends: ArrayT
    offsets: ArrayT
    """``(rays + 1,)``. The last is the number kept."""
    sources: ArrayT
    """The slot that each sample came from."""


def visibility(
    values: ArrayT,
    starts: AnyArray | None = None,
    ends: AnyArray | None = None,
    *,
    offsets: AnyArray | None = None,
    kind: Kind = "density",
    min_transmittance: float = 1e-4,
    min_alpha: float = 0.0,
    out: ArrayT | None = None,
) -> ArrayT:
    """Find the samples that matter to a ray's colour. The arrays are as for `composite`.

    Args:
        min_transmittance: The least light that must reach a sample.
        min_alpha: The least that it must stop. One that stops less still dims those behind it.

    Returns:
        A boolean for each sample. Padding is false.
    """
    operation = FindVisible(
        checked_kind(kind, starts, ends),
        not_negative(min_transmittance, "min_transmittance"),
        not_negative(min_alpha, "min_alpha"),
    )
    visible: ArrayT = apply(operation, values, starts, ends, offsets, out=out)[0]
    return visible


def prune(
    keep: ArrayT,
    starts: AnyArray,
    ends: AnyArray,
    offsets: AnyArray,
    *,
    out: Sequence[ArrayT | None] | None = None,
) -> Pruned[ArrayT]:
    """Move some packed samples to the front, without waiting for the GPU.

    Args:
        keep: Booleans, ``(samples,)``, such as `visibility` gives.

    Returns:
        The samples that are kept, in order, and then padding.
    """
    return Pruned(*apply(Prune(), keep, starts, ends, offsets, out=out))
