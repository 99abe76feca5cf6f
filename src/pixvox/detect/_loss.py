"""The multibox loss."""

from collections.abc import Sequence
from typing import Generic

from typing_extensions import NamedTuple

from pixvox import _core
from pixvox._arguments import integer, require_instance
from pixvox._ops import Arrays, Flags, Input, Operation, Results, Shapes, Spec, apply, like
from pixvox._typing import AnyArray, ArrayT

LOGITS = "images", "anchors", "classes"


class MultiboxLoss(Operation):
    """Its results are the loss, and each anchor's softmax terms and weight."""

    anchors_last: bool
    negatives_per_positive: int

    inputs = (
        Input("logits", LOGITS, differentiable=True),
        Input("deltas", differentiable=True),
        Input("targets"),
        Input("labels"),
    )
    n_auxiliary = 2

    def results(self, logits: Spec, *others: Spec) -> Results:
        shape = logits.shape[0], logits.shape[1 + self.anchors_last]
        return ((), "float32"), ((*shape, 2), "float32"), (shape, "float32")

    def forward(self, frame: _core.Frame) -> None:
        _core.multibox_loss(frame, self.anchors_last, self.negatives_per_positive)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return *inputs, *results[1:]

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        of_deltas, of_logits = apply(MultiboxBackward(self.anchors_last), *saved, *gradients)
        return of_logits, of_deltas


class MultiboxBackward(Operation):
    anchors_last: bool

    inputs = (
        *map(Input, ("logits", "deltas", "targets", "labels", "softmaxes", "weights")),
        Input("gradient", optional=True),
    )

    def results(self, logits: Spec, deltas: Spec, *others: object) -> Results:
        return like(deltas), like(logits)

    def forward(self, frame: _core.Frame) -> None:
        _core.multibox_backward(frame, self.anchors_last)


class MultiboxContext(NamedTuple, Generic[ArrayT]):
    """What `multibox_loss_backward` needs."""

    deltas: AnyArray
    logits: ArrayT
    targets: AnyArray
    labels: AnyArray
    anchors_last: bool
    softmaxes: ArrayT
    """``(images, anchors, 2)``: the largest logit, and the sum of exponentials relative to it."""
    weights: ArrayT
    """``(images, anchors)``: each anchor's share in the loss; 0 for the easy negatives."""


def _checked_loss(anchors_last: bool, ratio: int) -> MultiboxLoss:
    return MultiboxLoss(bool(anchors_last), integer(ratio, "negatives_per_positive"))


def multibox_loss(
    deltas: AnyArray,
    logits: ArrayT,
    targets: AnyArray,
    labels: AnyArray,
    *,
    negatives_per_positive: int = 3,
    anchors_last: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return SSD's loss, without waiting for the GPU.

    An image's loss is the smooth L1 error of its positive anchors' deltas, plus the cross-entropy
    of those and of its hardest negatives, over the number of positives; with none it is 0. The
    result is the mean over the images. A label that is no class makes it NaN.

    Args:
        deltas: ``(images, anchors, 4)``, in f16, bf16 or f32.
        logits: ``(images, anchors, classes)``, in any of those too. Class 0 is the background.
        targets: As `match` returns them, and `labels` likewise.
        anchors_last: The last two axes of `deltas` and `logits` are swapped.

    Returns:
        An f32 array with no axes.
    """
    operation = _checked_loss(anchors_last, negatives_per_positive)
    loss: ArrayT = apply(operation, logits, deltas, targets, labels, out=out)[0]
    return loss


def multibox_loss_forward(
    deltas: AnyArray,
    logits: ArrayT,
    targets: AnyArray,
    labels: AnyArray,
    *,
    negatives_per_positive: int = 3,
    anchors_last: bool = False,
    out: ArrayT | None = None,
) -> tuple[ArrayT, MultiboxContext[ArrayT]]:
    """`multibox_loss`, for a backward pass without a framework.

    Returns:
        The loss, and the context that `multibox_loss_backward` takes.
    """
    operation = _checked_loss(anchors_last, negatives_per_positive)
    loss, softmaxes, weights = apply(operation, logits, deltas, targets, labels, out=out)
    return loss, MultiboxContext(deltas, logits, targets, labels, anchors_last, softmaxes, weights)


def multibox_loss_backward(
    gradient: AnyArray | None,
    context: MultiboxContext[ArrayT],
    *,
    out: Sequence[ArrayT | None] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Compute the gradients of `multibox_loss`'s first two arguments.

    Args:
        gradient: That of the loss, such as a loss scale: f32 with no axes, or None for 1.

    Returns:
        Those of the deltas and the logits, each with the shape and dtype of its argument.
    """
    require_instance(context, "context", MultiboxContext)
    deltas, logits, targets, labels, anchors_last, *kept = context
    given = logits, deltas, targets, labels, *kept, gradient
    of_deltas, of_logits = apply(MultiboxBackward(bool(anchors_last)), *given, out=out)
    return of_deltas, of_logits
