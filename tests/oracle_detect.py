"""Boxes, matching, the loss and NMS, written plainly from their definitions."""

import numpy as np
import torch
from torch.nn import functional

F32 = np.float32


def iou(a, b):
    """Every operation rounds to f32."""
    a, b = np.asarray(a, F32)[:, None], np.asarray(b, F32)[None]
    with np.errstate(all="ignore"):
        sides = np.maximum(
            np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0
        )
        shared = sides[..., 0] * sides[..., 1]
        sizes = a[..., 2:] - a[..., :2], b[..., 2:] - b[..., :2]
        ratio = shared / ((sizes[0].prod(-1) + sizes[1].prod(-1)) - shared)
    proper = [((size > 0) & np.isfinite(size)).all(-1) for size in sizes]
    return np.where(proper[0] & proper[1], ratio, F32(0))


def centred(boxes):
    return np.concatenate(
        [(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1
    )


def encode(boxes, anchors, variances=(0.1, 0.2)):
    box, anchor = centred(np.float64(boxes)), centred(np.float64(anchors))
    shift = (box[..., :2] - anchor[..., :2]) / (variances[0] * anchor[..., 2:])
    return np.concatenate([shift, np.log(box[..., 2:] / anchor[..., 2:]) / variances[1]], -1)


def decode(deltas, anchors, variances=(0.1, 0.2), max_scale=np.inf):
    deltas, anchor = np.float64(deltas), centred(np.float64(anchors))
    centre = anchor[..., :2] + deltas[..., :2] * variances[0] * anchor[..., 2:]
    size = anchor[..., 2:] * np.minimum(np.exp(deltas[..., 2:] * variances[1]), max_scale)
    return np.concatenate([centre - size / 2, centre + size / 2], -1)


def match(boxes, labels, offsets, anchors, threshold=0.5):
    targets = np.tile(anchors, (len(offsets) - 1, 1, 1))
    classes = np.zeros(targets.shape[:2], np.int64)
    for image in range(len(offsets) - 1):
        begin, end = offsets[image : image + 2]
        if begin == end:
            continue
        overlaps = iou(boxes[begin:end], anchors)
        owner = np.where(overlaps.max(0) > F32(threshold), overlaps.argmax(0), -1)
        for box, row in enumerate(overlaps):
            if row.max() > 0:
                owner[row.argmax()] = box
        positive = owner >= 0
        targets[image, positive] = boxes[begin + owner[positive]]
        classes[image, positive] = labels[begin + owner[positive]]
    return targets, classes


def join_heads(heads, anchors_per_cell, widths):
    """On tensors with channels last, by views that autograd follows."""
    values = sum(widths)
    levels = [
        head.permute(0, 3, 1, 2)[:, : values * count].unflatten(1, (values, count)).flatten(2)
        for head, count in zip(heads, anchors_per_cell, strict=True)
    ]
    return torch.cat(levels, 2).split([int(width) for width in widths], 1)


def multibox_loss(deltas, logits, targets, labels, ratio=3):
    """On tensors, so that autograd gives the gradients."""
    total = 0 * (deltas.sum() + logits.sum())
    for delta, logit, target, label in zip(deltas, logits, targets, labels, strict=True):
        positive = label > 0
        count = int(positive.sum())
        if count:
            entropy = functional.cross_entropy(logit, label, reduction="none")
            hardest = torch.sort(entropy[~positive], descending=True, stable=True).values
            error = functional.smooth_l1_loss(delta[positive], target[positive], reduction="sum")
            total = (
                total + (error + entropy[positive].sum() + hardest[: ratio * count].sum()) / count
            )
    return total / max(len(labels), 1)


def greedy_nms(boxes, scores, threshold):
    order, kept = np.argsort(-scores, kind="stable"), []
    while len(order):
        kept.append(order[0])
        order = order[1:][iou(boxes[order[:1]], boxes[order[1:]])[0] <= F32(threshold)]
    return np.array(kept, np.int64)


def nms_by_class(boxes, scores, classes, threshold, nms=greedy_nms, max_per_class=None):
    kept = [np.zeros(0, np.int64)]
    for label in np.unique(classes):
        rows = np.flatnonzero(classes == label)
        rows = rows[np.argsort(-scores[rows], kind="stable")][:max_per_class]
        kept.append(rows[nms(boxes[rows], scores[rows], threshold)])
    kept = np.concatenate(kept)
    return kept[np.lexsort((kept, classes[kept], -scores[kept]))]


def color_matrix(brightness, contrast, saturation, hue, centre):
    yiq = np.array([[0.299, 0.587, 0.114], [0.5959, -0.2746, -0.3213], [0.2115, -0.5227, 0.3112]])
    cosine, sine = saturation * np.cos(np.radians(hue)), saturation * np.sin(np.radians(hue))
    turn = np.array([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]])
    matrix = np.eye(4)
    matrix[:3, :3] = brightness * contrast * np.linalg.inv(yiq) @ turn @ yiq
    matrix[:3, 3] = brightness * centre * (1 - contrast)
    return matrix
