"""Volume rendering, with its first and second derivatives."""

from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeAlias, get_args

from typing_extensions import NamedTuple

from pixvox import _core
from pixvox._arguments import choice_of
from pixvox._ops import Arrays, Flags, Input, Operation, Results, Shapes, Spec, apply, detached
from pixvox._typing import AnyArray, ArrayT
from pixvox.errors import ArgumentError
from pixvox.rays._layout import OFFSETS, SAMPLES, floats, rays_shape

Kind: TypeAlias = Literal["density", "alpha"]
KINDS = get_args(Kind)


def _optional(*names: str, differentiable: bool = False) -> tuple[Input, ...]:
    return tuple(Input(name, optional=True, differentiable=differentiable) for name in names)


_MEDIUM = (
    Input("values", SAMPLES, differentiable=True),
    *_optional("starts", "ends", "colors", differentiable=True),
)
_FIXED = OFFSETS, *_optional("background")
_GRADIENTS = _optional(*["gradient"] * 6, differentiable=True)
_SLOPES = _optional(*["slopes"] * 4)


def _composited(values: Spec, starts: object, colors: object, offsets: Spec | None) -> Results:
    shape = rays_shape(values, "values", offsets)
    per_ray = (
        floats((*shape, 3), colors is not None),
        floats(shape),
        floats(shape, starts is not None),
    )
    return *per_ray, *[floats(values.shape)] * 3


def _medium_gradients(values: Spec, offsets: Spec | None, wanted: Flags) -> Results:
    rays_shape(values, "values", offsets)
    return tuple(map(floats, [*[values.shape] * 3, (*values.shape, 3)], wanted))


class Composite(Operation):
    """Its results are the fields of `Composited`."""

    # One of KINDS, or "factor" for plain products.
    kind: str

    inputs = *_MEDIUM, *_FIXED
    lacked_derivatives = ""
    takes_absent_gradients = True

    def results(self, *inputs: Any) -> Results:
        values, starts, _, colors, offsets, _ = inputs
        return _composited(values, starts, colors, offsets)

    def forward(self, frame: _core.Frame) -> None:
        _core.composite(frame, self.kind)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return *inputs, results[4]

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        # The transmittances only spare a pass. CompositeBackward accounts for their slopes itself.
        given = *saved[:4], *gradients, *saved[4:6], detached(saved[6])
        return apply(CompositeBackward(self.kind, tuple(wanted[:4])), *given)


class CompositeBackward(Operation):
    kind: str
    wanted: tuple[bool, ...]

    inputs = *_MEDIUM, *_GRADIENTS, *_FIXED, Input("transmittances")
    lacked_derivatives = "third"
    takes_absent_gradients = True

    def results(self, *inputs: Any) -> Results:
        return _medium_gradients(inputs[0], inputs[10], self.wanted)

    def forward(self, frame: _core.Frame) -> None:
        _core.composite_backward(frame, self.kind)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        """A Hessian is symmetric, so these are both passes' slopes along `gradients`."""
        of_gradients = apply(CompositeSlopes(self.kind), *saved[:4], *saved[10:12], *gradients)
        operation = CompositeBackwardSlopes(self.kind, tuple(wanted[:4]))
        return *apply(operation, *saved, *gradients, of_gradients[4]), *of_gradients


class CompositeSlopes(Operation):
    """`Composite` on dual numbers."""

    kind: str

    inputs = Input("values", SAMPLES), *_optional("starts", "ends", "colors"), *_FIXED, *_SLOPES
    lacked_derivatives = "third"

    def results(self, *inputs: Any) -> Results:
        return _composited(inputs[0], inputs[1], inputs[3], inputs[4])

    def forward(self, frame: _core.Frame) -> None:
        _core.composite(frame, self.kind)


class CompositeBackwardSlopes(Operation):
    """`CompositeBackward` on dual numbers. Its last input is the transmittances' slopes."""

    kind: str
    wanted: tuple[bool, ...]

    inputs = (
        *CompositeSlopes.inputs[:4],
        *_optional(*["gradient"] * 6),
        *_FIXED,
        Input("transmittances"),
        *_SLOPES,
        Input("slopes"),
    )
    lacked_derivatives = "third"

    def results(self, *inputs: Any) -> Results:
        return _medium_gradients(inputs[0], inputs[10], self.wanted)

    def forward(self, frame: _core.Frame) -> None:
        _core.composite_backward(frame, self.kind)


class Composited(NamedTuple, Generic[ArrayT]):
    """What `composite` gives, in f32: three sums for each ray, and three values for each sample."""

    colors: ArrayT | None
    """``(rays, 3)``: Σ w·colour + background·(1 - opacity). None without colours."""
    opacities: ArrayT
    """``(rays,)``: Σ w."""
    depths: ArrayT | None
    """``(rays,)``: Σ w·midpoint, not divided by the opacity. None without distances."""
    weights: ArrayT
    """w = transmittance·alpha. In padding it is 0, as the next two are."""
    transmittances: ArrayT
    """The product of 1 - alpha over the ray's earlier samples."""
    alphas: ArrayT
    """The fraction of light that each sample stops."""


def checked_kind(kind: str, starts: object, ends: object) -> str:
    kind = str(choice_of(kind, "kind", KINDS))
    if (starts is None) != (ends is None) or (starts is None and kind == "density"):
        raise ArgumentError("expected both starts and ends, or with kind='alpha', neither")
    return kind


def composite(
    values: ArrayT,
    starts: AnyArray | None = None,
    ends: AnyArray | None = None,
    colors: AnyArray | None = None,
    *,
    offsets: AnyArray | None = None,
    kind: Kind = "density",
    background: AnyArray | None = None,
    out: Sequence[ArrayT | None] | None = None,
) -> Composited[ArrayT]:
    """Blend each ray's samples from near to far.

    The first four arguments have first and second derivatives, which are right at alpha = 1.

    Args:
        values: Densities, for which alpha = 1 - exp(-density·(end - start)), or the alphas
            themselves, as `kind` says. ``(samples,)`` with `offsets`, or else ``(..., samples)``.
        starts: Each sample's near distance, and `ends` its far one. Alphas can do without.
        colors: The shape of `values`, and then 3.
        offsets: ``(rays + 1,)``, as `march` and `ray_offsets` give them.
        background: A constant, ``(3,)`` or a colour for each ray. To learn one, add it yourself.

    Returns:
        Each ray's colour, opacity and depth, and each sample's share in those.

    Example:
        >>> rays.composite(np.float32([0.5, 0.5, 1]), kind="alpha").weights.tolist()
        [0.5, 0.25, 0.25]
    """
    operation = Composite(checked_kind(kind, starts, ends))
    if colors is None and background is not None:
        raise ArgumentError("background is given without colors; expected both or neither")
    return Composited(*apply(operation, values, starts, ends, colors, offsets, background, out=out))
