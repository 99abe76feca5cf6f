"""The detection workloads, in pixvox and in PyTorch. Each function returns seconds by case."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import pixvox.torch as fused
from pixvox import detect

from ..clouds import DATA
from ..timing import Work, medians_in_turn, waited_seconds
from .capture import captured

sys.path.append(str(Path(__file__).parents[3] / "examples"))
from ssd import stock
from ssd.model import INPUT_CHANNELS, SSD300

BATCH, CLASSES = 128, 81
Times = dict[tuple[str, ...], float]


def in_turn(replays: dict[tuple[str, ...], Work]) -> Times:
    return dict(zip(replays, medians_in_turn(list(replays.values())), strict=True))


def images(channels: int, side: int, count: int = BATCH) -> Tensor:
    values = torch.randn(count, side, side, channels, device="cuda", dtype=torch.float16)
    return values.permute(0, 3, 1, 2).requires_grad_()


def capture_passes(layer: nn.Module, inputs: list[Tensor]) -> dict[str, Work]:
    gradient, sources = torch.randn_like(layer(*inputs)), [*inputs, *layer.parameters()]
    return {
        "forward": captured(lambda: layer(*inputs)),
        "both": captured(lambda: torch.autograd.grad(layer(*inputs), sources, gradient)),
    }


def compare_layers(
    make: Callable[[object], nn.Module], inputs: list[Tensor], libraries: list[str]
) -> Times:
    replays = {}
    torch.compiler.reset()
    for library in libraries:
        layer = make(fused if library == "pixvox" else stock).cuda()
        if library == "compiled":
            layer = torch.compile(layer, fullgraph=True, dynamic=False)
        replays |= {
            (passes, library): replay for passes, replay in capture_passes(layer, inputs).items()
        }
    return in_turn(replays)


def batch_norm(channels: int, side: int, adds: bool, libraries: list[str]) -> Times:
    inputs = [images(channels, side) for _ in range(1 + adds)]
    return compare_layers(lambda layers: layers.BatchNorm2d(channels, relu=True), inputs, libraries)


def max_pool(libraries: list[str]) -> Times:
    return compare_layers(lambda layers: layers.MaxPool2d(3, 2, 1), [images(64, 150)], libraries)


def convolution(
    inputs: int, outputs: int, side: int, stride: int, bias: bool, libraries: list[str]
) -> Times:
    torch.backends.cudnn.benchmark = True

    def make(layers: object) -> nn.Module:
        layer = layers.Conv2d(inputs, outputs, 3, stride, 1, bias=bias)
        return layer.to(torch.float16, memory_format=torch.channels_last)

    return compare_layers(make, [images(inputs, side)], libraries)


def true_boxes(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the boxes, labels and offsets of COCO's images, repeated to `count`."""
    data = json.loads((DATA / "detection/coco_val2014_100_gt.json").read_bytes())
    records = sorted(data["images"], key=lambda record: record["id"])
    classes = sorted(category["id"] for category in data["categories"])
    boxes, labels, offsets = [], [], [0]
    for record in (records[i % len(records)] for i in range(count)):
        for note in data["annotations"]:
            if note["image_id"] == record["id"] and not note["iscrowd"]:
                x, y, width, height = note["bbox"]
                size = [record["width"], record["height"]] * 2
                boxes.append(np.divide([x, y, x + width, y + height], size))
                labels.append(1 + classes.index(note["category_id"]))
        offsets.append(len(boxes))
    return tuple(torch.tensor(a, device="cuda") for a in (np.float32(boxes), labels, offsets))


def head_outputs(count: int, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the deltas and logits of a detector that has nearly learnt the true boxes."""
    torch.manual_seed(0)
    boxes, labels, offsets = true_boxes(count)
    deltas = 0.5 * torch.randn(count, len(anchors), 4, device="cuda")
    logits = torch.randn(count, len(anchors), CLASSES, device="cuda")
    logits[..., 0] += 7
    for image, rows in enumerate(map(slice, offsets[:-1].tolist(), offsets[1:].tolist())):
        if rows.stop > rows.start:
            overlap, best = detect.box_iou(boxes[rows], anchors).max(0)
            logits[image].scatter_add_(1, labels[rows][best, None], 14 * overlap[:, None])
            deltas[image] += detect.encode(boxes[rows][best], anchors) * (overlap > 0.2)[:, None]
    return deltas.half(), logits.half()


def box_calls() -> dict[str, Work]:
    truth = true_boxes(BATCH)
    anchors = detect.default_boxes(like=truth[0])
    calls = {"matching": partial(detect.match, *truth, anchors)}
    for name, anchors_last in (("classes last", False), ("anchors last", True)):
        heads = [
            head.mT.contiguous() if anchors_last else head for head in head_outputs(32, anchors)
        ]
        decoder = fused.DetectionDecoder(anchors, anchors_last=anchors_last)
        calls[f"detections, {name}"] = partial(decoder, *heads)
    return calls


def box_operations() -> Times:
    return in_turn({(name,): captured(call) for name, call in box_calls().items()})


def loss_and_heads() -> tuple[Callable[[object], nn.Module], list[Tensor]]:
    truth = true_boxes(BATCH)
    anchors = detect.default_boxes(like=truth[0])
    heads = [head.mT.contiguous().requires_grad_() for head in head_outputs(BATCH, anchors)]

    class OnTruth(nn.Module):
        def __init__(self, layers: object) -> None:
            super().__init__()
            self.loss = layers.MultiboxLoss(anchors, anchors_last=True)

        def forward(self, deltas: Tensor, logits: Tensor) -> Tensor:
            return self.loss(deltas, logits, *truth)

    return OnTruth, heads


def multibox_loss(libraries: list[str]) -> Times:
    return compare_layers(*loss_and_heads(), libraries)


def nms_calls(count: int, classes: int, device: str) -> tuple[Work, Work]:
    """Return ours and torchvision's."""
    import torchvision

    torch.manual_seed(0)
    corners, sizes, scores = (torch.rand(count, width, device=device) for width in (2, 2, 1))
    boxes, scores = torch.cat([corners, corners + 0.02 + 0.2 * sizes], 1), scores[:, 0]
    labels = torch.randint(classes, (count,), device=device)
    ours, theirs = (
        partial(detect.nms, boxes, scores),
        partial(torchvision.ops.nms, boxes, scores, 0.5),
    )
    if classes > 1:
        ours = partial(ours, classes=labels)
        theirs = partial(torchvision.ops.batched_nms, boxes, scores, labels, 0.5)
    return ours, theirs


def nms(count: int, classes: int) -> Times:
    ours, theirs = nms_calls(count, classes, "cuda")
    return {("pixvox",): waited_seconds(ours), ("torchvision",): waited_seconds(theirs)}


def training_step(library: str) -> Work:
    """SSD300 under f16 autocast, with matching, the loss and SGD."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    layers, truth = fused if library == "pixvox" else stock, true_boxes(BATCH)
    model, x = SSD300(layers, CLASSES).cuda(), images(INPUT_CHANNELS, 300).detach()
    loss_of = layers.MultiboxLoss(detect.default_boxes(like=truth[0]), anchors_last=True)
    optimizer = torch.optim.SGD(model.parameters(), 1e-5, 0.9, fused=True)

    def forward() -> Tensor:
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            return loss_of(*model(x), *truth)

    run = torch.compile(forward, fullgraph=True) if library == "compiled" else forward

    def step() -> None:
        optimizer.zero_grad()
        run().backward()
        optimizer.step()

    return step


def training_steps(libraries: list[str]) -> Times:
    return in_turn({(library,): captured(training_step(library)) for library in libraries})
