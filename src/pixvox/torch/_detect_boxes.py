"""The loss, the decoder and the flip of an anchor-based detector, as modules."""

import dataclasses
import json
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Function

from pixvox._arguments import fraction, integer, number
from pixvox._core import choice_of
from pixvox._typing import AnyArray
from pixvox.detect import BoxCoding, Detections
from pixvox.detect._boxes import SSD_CODING, coding_numbers
from pixvox.detect._suppression import Scoring
from pixvox.errors import ArgumentError
from pixvox.torch import _detect_passes as passes
from pixvox.torch._compilation import traced_by_operators
from pixvox.torch._first_order import require_first_order


class _WithAnchors(nn.Module):
    # Kept as integers, which `.half()` leaves alone.
    _anchor_bits: Tensor

    def __init__(self, anchors: AnyArray, coding: BoxCoding, **options: object) -> None:
        super().__init__()
        bits = torch.as_tensor(anchors).detach().float().clone().view(torch.int32)
        if bits.dim() != 2 or bits.shape[1] != 4:
            raise ArgumentError(f"anchors has shape {tuple(bits.shape)}; expected (anchors, 4)")
        self.register_buffer("_anchor_bits", bits, persistent=False)
        coding_numbers(coding)
        options["coding"] = dataclasses.asdict(coding)
        self._options = json.dumps(options, default=lambda value: np.array(value, float).tolist())

    @property
    def anchors(self) -> Tensor:
        return self._anchor_bits.view(torch.float32)


class _Loss(Function):
    @staticmethod
    def forward(
        ctx: Any,
        deltas: Tensor,
        logits: Tensor,
        targets: Tensor,
        labels: Tensor,
        anchors_last: bool,
        ratio: int,
    ) -> Tensor:
        loss, softmaxes, weights = passes.multibox_loss(
            deltas, logits, targets, labels, anchors_last, ratio
        )
        ctx.save_for_backward(deltas, logits, targets, labels, softmaxes, weights)
        ctx.anchors_last = anchors_last
        return loss

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        require_first_order("detect")
        given = *ctx.saved_tensors, ctx.anchors_last
        gradients = passes.multibox_loss_backward(gradient, *given)
        return *gradients, None, None, None, None


class MultiboxLoss(_WithAnchors):
    """`pixvox.detect.match`, then `multibox_loss`, with their arguments."""

    def __init__(
        self,
        anchors: AnyArray,
        *,
        iou_threshold: float = 0.5,
        negatives_per_positive: int = 3,
        coding: BoxCoding = SSD_CODING,
        anchors_last: bool = False,
    ) -> None:
        super().__init__(anchors, coding, iou_threshold=fraction(iou_threshold, "iou_threshold"))
        self._anchors_last = anchors_last
        self._ratio = integer(negatives_per_positive, "negatives_per_positive")

    @traced_by_operators
    def forward(
        self, deltas: Tensor, logits: Tensor, boxes: Tensor, labels: Tensor, offsets: Tensor
    ) -> Tensor:
        matches = passes.match(boxes.detach(), labels, offsets, self.anchors, self._options)
        given = deltas.contiguous(), logits.contiguous(), *matches
        loss: Tensor = _Loss.apply(*given, self._anchors_last, self._ratio)  # type: ignore[no-untyped-call]
        return loss


class DetectionDecoder(_WithAnchors):
    """`pixvox.detect.detections`, with its arguments. Nothing it returns has a gradient."""

    def __init__(
        self,
        anchors: AnyArray,
        *,
        score_threshold: float = 0.05,
        iou_threshold: float = 0.5,
        max_per_class: int | None = 200,
        max_detections: int = 200,
        scoring: Scoring = "softmax",
        coding: BoxCoding = SSD_CODING,
        anchors_last: bool = False,
    ) -> None:
        choice_of(scoring, "scoring", get_args(Scoring))
        super().__init__(
            anchors,
            coding,
            score_threshold=fraction(score_threshold, "score_threshold"),
            iou_threshold=fraction(iou_threshold, "iou_threshold"),
            max_per_class=None
            if max_per_class is None
            else integer(max_per_class, "max_per_class"),
            max_detections=integer(max_detections, "max_detections"),
            scoring=scoring,
            anchors_last=bool(anchors_last),
        )

    @traced_by_operators
    def forward(self, deltas: Tensor, logits: Tensor) -> Detections[Tensor]:
        return Detections(
            *passes.detections(deltas.detach(), logits.detach(), self.anchors, self._options)
        )


class RandomFlip(nn.Module):
    """`pixvox.detect.random_flip` of ``(N, C, H, W)`` images in either memory format, in training.

    Its counter is a buffer, so the draws go on from a checkpoint and differ at each graph replay.
    """

    counter: Tensor

    def __init__(self, probability: float = 0.5, *, seed: int = 0, width: float = 1.0) -> None:
        super().__init__()
        self.probability, self.width = fraction(probability, "probability"), number(width, "width")
        self.seed = integer(seed, "seed", 0, 2**63 - 1)
        self.register_buffer("counter", torch.zeros(1, dtype=torch.int64))

    @traced_by_operators
    def forward(self, images: Tensor, boxes: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            return images, boxes
        channels_last = images.dim() == 4 and images.stride(1) == 1
        settings = channels_last, self.probability, self.seed, self.width
        return passes.random_flip(images, boxes, offsets, self.counter, *settings)
