"""From a detector's outputs to its detections: decoding, scoring and NMS in one call."""

import numpy as np
import pytest
import torch

import oracle_detect as oracle
import pixvox as pv
from detect_support import assert_equal, exact, host, in_each_dtype, normal, tensor
from pixvox import detect

ANCHORS = detect.default_boxes()


def heads(rng, device, dtype, images, anchors, classes):
    deltas = normal(rng, (images, anchors, 4), device, dtype)
    return deltas, 2 * normal(rng, (images, anchors, classes), device, dtype)


def check_detections(deltas, logits, anchors, reference=oracle.greedy_nms, **options):
    settings = {
        "score_threshold": 0.05,
        "max_per_class": 200,
        "max_detections": 200,
        "scoring": "softmax",
    } | options
    priors = tensor(anchors, deltas.device)
    found = detect.detections(deltas, logits, priors, **options)
    swapped = [a.transpose(1, 2).contiguous() for a in (deltas, logits)]
    for other in (
        detect.detections(*swapped, priors, anchors_last=True, **options),
        detect.detections(deltas.cpu(), logits.cpu(), priors.cpu(), **options),
    ):
        for got, want in zip(other, found, strict=True):
            assert_equal(got, want)

    first = int(settings["scoring"] == "softmax")
    all_scores = host(exact(logits).softmax(2) if first else exact(logits).sigmoid())
    all_boxes = host(detect.decode(deltas, priors))
    for image, (boxes, scores, labels, rows, count) in enumerate(
        zip(*map(host, found), strict=True)
    ):
        passes = all_scores[image] > settings["score_threshold"]
        passes[:, :first] = passes[~np.isfinite(all_boxes[image]).all(1)] = False
        classes, places = np.nonzero(passes.T)
        given = all_boxes[image, places], np.float32(all_scores[image, places, classes]), classes
        want = oracle.nms_by_class(*given, 0.5, reference, settings["max_per_class"])
        want = want[: settings["max_detections"]]
        # Scores within a rounding of each other may swap places.
        assert sorted(zip(labels[:count], rows[:count], strict=True)) == sorted(
            zip(classes[want], places[want], strict=True)
        )
        assert_equal(np.lexsort((rows[:count], labels[:count], -scores[:count])), np.arange(count))
        assert_equal(boxes[:count], all_boxes[image, rows[:count]])
        np.testing.assert_allclose(scores[:count], given[1][want], rtol=2e-6)
        assert not boxes[count:].any()
        assert not scores[count:].any()
        assert (labels[count:] == -1).all()
        assert (rows[count:] == -1).all()
    return found


@in_each_dtype
@pytest.mark.parametrize(("anchors", "classes"), [(1, 2), (257, 4), (8732, 21), (1031, 81)])
def test_detections_match_the_reference_and_the_cpu(
    device, rng, reference, dtype, anchors, classes
):
    check_detections(*heads(rng, device, dtype, 2, anchors, classes), ANCHORS[-anchors:], reference)


@pytest.mark.parametrize(
    "options",
    [
        {"score_threshold": 0, "max_per_class": None, "max_detections": 9000},
        {"max_per_class": 600, "max_detections": 300},
        {"max_per_class": None, "max_detections": 7},
        {"max_per_class": 0},
        {"max_detections": 0},
        {"score_threshold": 1},
        {"scoring": "sigmoid", "score_threshold": 0.9},
    ],
    ids=str,
)
def test_detections_have_no_hidden_limit(device, rng, options):
    check_detections(*heads(rng, device, torch.float32, 2, 3001, 3), ANCHORS[-3001:], **options)


def test_tied_detections_go_by_class_then_anchor(device):
    deltas, logits = torch.zeros(1, 8732, 4, device=device), torch.zeros(1, 8732, 5, device=device)
    found = check_detections(deltas, logits, ANCHORS, max_per_class=30)
    assert found.labels[0, 0] == 1
    assert found.anchors[0, 0] == 0


def test_nan_and_infinite_outputs_are_no_candidates(device, rng):
    deltas, logits = heads(rng, device, torch.float16, 2, 500, 20)
    logits[0, ::3, 4], logits[0, 1::9, 2], logits[0, 2::9, 7] = np.nan, np.inf, -np.inf
    deltas[1, ::2, 0], deltas[1, 1::4, 3] = np.nan, 60000
    found = check_detections(deltas, logits, ANCHORS[-500:])
    assert found.boxes.isfinite().all()
    assert found.counts.min() > 0


@pytest.mark.parametrize(("images", "anchors", "classes"), [(0, 5, 3), (2, 0, 3), (2, 5, 1)])
def test_nothing_to_detect(device, rng, images, anchors, classes):
    found = check_detections(
        *heads(rng, device, torch.float32, images, anchors, classes), ANCHORS[:anchors]
    )
    assert_equal(found.counts, np.zeros(images))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"anchors_last": True}, "deltas has shape"),
        ({"anchors": ANCHORS}, r"anchors has shape \(8732, 4\); expected \(5, 4\)"),
        ({"logits": torch.ones(1, 5, 0)}, "at least one class"),
        ({"scoring": "relu"}, "scoring is 'relu'"),
        ({"iou_threshold": 50}, "iou_threshold is 50"),
        ({"max_detections": -1}, "max_detections is -1"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    given = {"deltas": torch.ones(1, 5, 4), "logits": torch.ones(1, 5, 3), "anchors": ANCHORS[:5]}
    with pytest.raises(pv.ArgumentError, match=message):
        detect.detections(**given | changes)
