import numpy as np
import pytest

import pixvox as pv
from detect_support import random_boxes
from pixvox import detect
from support import converter


def pipeline(images, weight, boxes, labels, offsets, deltas, logits, scores):
    anchors = detect.default_boxes([detect.AnchorLevel(5, 60, [(90, 90)])], like=images)
    flipped = detect.random_flip(images, boxes, offsets, counter=0)
    x = detect.transform_colors(flipped.images, detect.color_matrix(hue=20, like=images))
    x, norm = detect.batch_norm_forward(detect.conv2d(x, weight), relu=True)
    y, pool = detect.max_pool_forward(x, 2)
    gradients = detect.batch_norm_backward(detect.max_pool_backward(y, pool), norm)
    matches = detect.match(flipped.boxes, labels, offsets, anchors)
    loss, context = detect.multibox_loss_forward(deltas, logits, *matches)
    found = detect.detections(deltas, logits, anchors)
    kept = detect.nms(boxes, scores, 0.1)
    return [
        y,
        *gradients[:3],
        *matches,
        loss,
        *detect.multibox_loss_backward(None, context),
        *found,
        kept,
    ]


@pytest.mark.parametrize("framework", ["pixvox", "cupy", "jax"])
def test_every_framework_gets_numpys_results_in_its_own_type(device, rng, framework):
    images, weight, deltas, logits, scores = (
        np.float32(rng.standard_normal(shape))
        for shape in ((2, 9, 9, 3), (4, 3, 3, 3), (2, 25, 4), (2, 25, 3), 9)
    )
    given = (
        images,
        weight,
        random_boxes(rng, 9),
        np.ones(9, np.int32),
        np.int32([0, 4, 9]),
        deltas,
        logits,
        scores,
    )
    converted = list(map(converter(framework, device), given))
    for got, want in zip(pipeline(*converted), pipeline(*given), strict=True):
        assert (type(got), type(want)) == (type(converted[0]), np.ndarray)
        np.testing.assert_allclose(
            pv.asarray(got).numpy(), want, rtol=1e-4, atol=1e-4, equal_nan=False
        )
