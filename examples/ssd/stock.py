"""What the model takes from `pixvox.torch`, in PyTorch alone, to compare with."""

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import Conv2d, MaxPool2d, functional

__all__ = ["BatchNorm2d", "Conv2d", "JoinHeads", "MaxPool2d", "MultiboxLoss"]


class BatchNorm2d(nn.BatchNorm2d):
    def __init__(self, channels: int, relu: bool = False) -> None:
        super().__init__(channels)
        self.relu = relu

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        y = super().forward(x)
        if residual is not None:
            y += residual
        return y.relu_() if self.relu else y


class JoinHeads(nn.Module):
    def __init__(self, anchors_per_cell: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.anchors_per_cell, self.widths = anchors_per_cell, widths

    def forward(self, heads: Sequence[Tensor]) -> list[Tensor]:
        values = sum(self.widths)
        levels = [
            head[:, : values * count].reshape(len(head), values, -1).split(self.widths, 1)
            for head, count in zip(heads, self.anchors_per_cell, strict=True)
        ]
        return [torch.cat(part, 2) for part in zip(*levels, strict=True)]


class MultiboxLoss(nn.Module):
    """It has no loop over images and no read-back, so a graph can hold it too."""

    def __init__(self, anchors: ArrayLike, anchors_last: bool) -> None:
        super().__init__()
        self.register_buffer("anchors", torch.as_tensor(anchors), persistent=False)
        self.anchors_last = anchors_last

    def match(self, boxes: Tensor, offsets: Tensor) -> Tensor:
        """Return each anchor's row of `boxes`, or -1."""
        anchors, images = self.anchors, len(offsets) - 1
        low = torch.maximum(boxes[:, None, :2], anchors[:, :2])
        sides = (torch.minimum(boxes[:, None, 2:], anchors[:, 2:]) - low).clamp(min=0)
        shared = sides[..., 0] * sides[..., 1]
        sizes = [part[:, 2:] - part[:, :2] for part in (boxes, anchors)]
        areas = [size[:, 0] * size[:, 1] for size in sizes]
        ious = shared / (areas[0][:, None] + areas[1] - shared)

        rows = torch.arange(len(boxes), device=boxes.device)
        owners = torch.bucketize(rows, offsets[1:], right=True)
        # The greatest key has the greatest IoU, and then the lowest row.
        keys = (ious.view(torch.int32).long() << 32) + (len(boxes) - rows)[:, None]
        keys = torch.where(ious > 0.5, keys, 0)
        best = keys.new_zeros(images + 1, len(anchors))
        best.scatter_reduce_(0, owners[:, None].expand_as(keys), keys, "amax")
        chosen = torch.where(best > 0, len(boxes) - (best & 0xFFFFFFFF), -1)
        most, favourites = ious.max(1)
        claims = torch.full_like(chosen, -1).flatten()
        claims.scatter_reduce_(
            0, owners * len(anchors) + favourites, torch.where(most > 0, rows, -1), "amax"
        )
        claims = claims.view_as(chosen)
        return torch.where(claims >= 0, claims, chosen)[:images]

    def forward(
        self, deltas: Tensor, logits: Tensor, boxes: Tensor, labels: Tensor, offsets: Tensor
    ) -> Tensor:
        if self.anchors_last:
            deltas = deltas.transpose(1, 2)
        else:
            logits = logits.transpose(1, 2)
        anchors, rows = self.anchors, self.match(boxes, offsets)
        positive = rows >= 0
        true = torch.where(positive[..., None], boxes[rows], anchors)
        size = anchors[:, 2:] - anchors[:, :2]
        shift = (true[..., :2] + true[..., 2:] - anchors[:, :2] - anchors[:, 2:]) / (2 * size)
        growth = ((true[..., 2:] - true[..., :2]) / size).log()
        targets = torch.cat([shift / 0.1, growth / 0.2], 2)

        error = functional.smooth_l1_loss(deltas.float(), targets, reduction="none").sum(2)
        entropy = functional.cross_entropy(
            logits, labels[rows] * positive, reduction="none"
        ).float()
        count = positive.sum(1)
        hardest = (entropy * ~positive).sort(1, descending=True).values
        is_hard = torch.arange(len(anchors), device=count.device) < 3 * count[:, None]
        total = ((error + entropy) * positive + hardest * is_hard).sum(1)
        return (total / count.clamp(min=1)).mean()
