"""Overlap, coding and matching. Boxes are corners: (left, top, right, bottom)."""

import math
from dataclasses import dataclass
from typing import TypeAlias, cast

from pixvox import _core
from pixvox._arguments import positive, require_instance, two
from pixvox._ops import Arrays, Flags, Input, Operation, Results, Shapes, Spec, apply, like
from pixvox._typing import AnyArray, ArrayT

BOXES = "boxes", 4
CodingNumbers: TypeAlias = tuple[float, float, float, tuple[float, ...] | None]


@dataclass(frozen=True, kw_only=True)
class BoxCoding:
    """How a box is written as four deltas against its anchor.

    They are the shift of the centre, in units of `center_variance` times the anchor's size, and
    the logarithm of the growth, in units of `size_variance`. The other two apply to decoding.
    """

    center_variance: float = 0.1
    size_variance: float = 0.2
    max_scale: float | None = None
    """The most that a box may exceed its anchor by, as a factor. torchvision's is 62.5."""
    clip_to: float | tuple[float, float] | None = None
    """The image's (height, width), or one number for both."""

    def __post_init__(self) -> None:
        positive(self.center_variance, "center_variance")
        positive(self.size_variance, "size_variance")
        coding_numbers(self)


def coding_numbers(coding: BoxCoding) -> CodingNumbers:
    require_instance(coding, "coding", BoxCoding)
    scale, clip_to = coding.max_scale, coding.clip_to
    return (
        float(coding.center_variance),
        float(coding.size_variance),
        math.inf if scale is None else math.log(positive(scale, "max_scale")),
        None if clip_to is None else tuple(positive(s, "clip_to") for s in two(clip_to, "clip_to")),
    )


SSD_CODING = BoxCoding()


class PairIous(Operation):
    inputs = Input("boxes", BOXES, differentiable=True), Input("others", BOXES, differentiable=True)

    def results(self, boxes: Spec, others: Spec) -> Results:
        return (((boxes.shape[0], others.shape[0]), "float32"),)

    # With no settings, the binding serves as it is.
    forward = staticmethod(_core.pair_ious)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(PairIousBackward(*wanted), *saved, *gradients)


class PairIousBackward(Operation):
    wants_boxes: bool
    wants_others: bool

    inputs = Input("boxes", BOXES), Input("others", BOXES), Input("gradient")

    def results(self, boxes: Spec, others: Spec, gradient: Spec) -> Results:
        return (
            (boxes.shape, "float32") if self.wants_boxes else None,
            (others.shape, "float32") if self.wants_others else None,
        )

    forward = staticmethod(_core.pair_ious_backward)


class Encode(Operation):
    coding: CodingNumbers

    inputs = Input("boxes", ("...", "anchors", 4), differentiable=True), Input("anchors")

    def results(self, boxes: Spec, anchors: Spec) -> Results:
        return ((boxes.shape, "float32"),)

    def forward(self, frame: _core.Frame) -> None:
        _core.code_boxes(frame, self.coding, False, False)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(CodingBackward(self.coding, False, False), *saved, *gradients)


class Decode(Operation):
    coding: CodingNumbers
    anchors_last: bool

    inputs = Input("deltas", ("...", "anchors", 4), differentiable=True), Input("anchors")

    def results(self, deltas: Spec, anchors: Spec) -> Results:
        count = deltas.shape[-1 if self.anchors_last else -2]
        return (((*deltas.shape[:-2], count, 4), "float32"),)

    def forward(self, frame: _core.Frame) -> None:
        _core.code_boxes(frame, self.coding, True, self.anchors_last)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(CodingBackward(self.coding, True, self.anchors_last), *saved, *gradients)


class CodingBackward(Operation):
    coding: CodingNumbers
    decodes: bool
    anchors_last: bool

    inputs = Input("boxes"), Input("anchors"), Input("gradient")

    def results(self, given: Spec, anchors: Spec, gradient: Spec) -> Results:
        return ((given.shape, "float32") if given.dtype == "float64" else like(given),)

    def forward(self, frame: _core.Frame) -> None:
        _core.code_boxes_backward(frame, self.coding, self.decodes, self.anchors_last)


_PAIR_IOUS = PairIous()


def box_iou(boxes: ArrayT, others: AnyArray, *, out: ArrayT | None = None) -> ArrayT:
    """Return the intersection over union of each of `boxes` with each of `others`.

    It is 0 unless both boxes are finite and have a positive width and height.

    Args:
        boxes: ``(n, 4)``.
        others: ``(m, 4)``.

    Returns:
        ``(n, m)``, in f32.

    Example:
        >>> detect.box_iou(np.float32([[0, 0, 2, 2]]), np.float32([[0, 0, 2, 1], [3, 3, 4, 4]]))
        array([[0.5, 0. ]], dtype=float32)
    """
    ious: ArrayT = apply(_PAIR_IOUS, boxes, others, out=out)[0]
    return ious


def encode(
    boxes: ArrayT, anchors: AnyArray, *, coding: BoxCoding = SSD_CODING, out: ArrayT | None = None
) -> ArrayT:
    """Write each box against its anchor. The anchors get no gradient.

    Args:
        boxes: ``(..., anchors, 4)``.
        anchors: ``(anchors, 4)``.

    Returns:
        Deltas with the shape of `boxes`, in f32; zeros where the box or the anchor has no area.
    """
    return cast(ArrayT, apply(Encode(coding_numbers(coding)), boxes, anchors, out=out)[0])


def decode(
    deltas: ArrayT,
    anchors: AnyArray,
    *,
    coding: BoxCoding = SSD_CODING,
    anchors_last: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the boxes that deltas stand for. The anchors get no gradient.

    Args:
        deltas: ``(..., anchors, 4)``, or with `anchors_last`, ``(..., 4, anchors)``.
        anchors: ``(anchors, 4)``.

    Returns:
        ``(..., anchors, 4)``, in f32.

    Example:
        >>> detect.decode(np.float32([[10, 0, 0, 0]]), np.float32([[0, 0, 2, 2]])).tolist()
        [[2.0, 0.0, 4.0, 2.0]]
    """
    operation = Decode(coding_numbers(coding), bool(anchors_last))
    return cast(ArrayT, apply(operation, deltas, anchors, out=out)[0])
