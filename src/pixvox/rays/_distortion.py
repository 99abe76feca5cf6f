"""The distortion loss of Mip-NeRF 360."""

from pixvox import _core
from pixvox._ops import Arrays, Flags, Input, Operation, Results, Shapes, Spec, apply
from pixvox._typing import AnyArray, ArrayT
from pixvox.rays._layout import OFFSETS, SAMPLES, floats, rays_shape


class DistortionLoss(Operation):
    inputs = (
        Input("weights", SAMPLES, differentiable=True),
        Input("starts", differentiable=True),
        Input("ends", differentiable=True),
        OFFSETS,
    )

    def results(self, weights: Spec, starts: Spec, ends: Spec, offsets: Spec | None) -> Results:
        return (floats(rays_shape(weights, "weights", offsets)),)

    forward = staticmethod(_core.distortion_loss)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(DistortionBackward(tuple(wanted[:3])), *saved, *gradients)


class DistortionBackward(Operation):
    wanted: tuple[bool, ...]

    inputs = Input("weights", SAMPLES), Input("starts"), Input("ends"), OFFSETS, Input("gradient")

    def results(self, weights: Spec, *others: object) -> Results:
        return tuple(floats(weights.shape, is_wanted) for is_wanted in self.wanted)

    def forward(self, frame: _core.Frame) -> None:
        _core.distortion_backward(frame)


def distortion_loss(
    weights: ArrayT,
    starts: AnyArray,
    ends: AnyArray,
    *,
    offsets: AnyArray | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Measure how widely each ray's weight is spread. It has first derivatives.

    The loss is Σᵢⱼ wᵢ·wⱼ·|midpointᵢ - midpointⱼ| + Σᵢ wᵢ²·(endᵢ - startᵢ) / 3.

    Args:
        weights: ``(samples,)`` with `offsets`, or else ``(..., samples)``, from near to far.

    Returns:
        Each ray's loss, in f32.
    """
    losses: ArrayT = apply(DistortionLoss(), weights, starts, ends, offsets, out=out)[0]
    return losses
