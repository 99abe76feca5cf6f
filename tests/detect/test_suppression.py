import json

import numpy as np
import pytest
import torch

import oracle_detect as oracle
import pixvox as pv
from detect_support import (
    annotations,
    assert_equal,
    corners_of,
    exact,
    host,
    in_each_dtype,
    normal,
    random_boxes,
    tensor,
)
from pixvox import detect

ANCHORS = detect.default_boxes()


@pytest.fixture(params=["greedy", "torchvision"])
def reference(request):
    if request.param == "greedy":
        return oracle.greedy_nms
    nms = pytest.importorskip("torchvision.ops").nms
    return lambda boxes, scores, threshold: nms(
        torch.tensor(boxes), torch.tensor(scores), float(np.float32(threshold))
    ).numpy()


def nms(device, boxes, scores, threshold=0.5, classes=None, **options):
    classes = None if classes is None else tensor(classes, device)
    return detect.nms(
        tensor(boxes, device), tensor(scores, device), threshold, classes=classes, **options
    )


@pytest.mark.parametrize(
    ("n", "n_classes"), [(0, 1), (1, 1), (33, 2), (1024, 1), (1025, 3), (5003, 1), (5003, 40)]
)
@pytest.mark.parametrize("threshold", [0, 0.3, 0.7])
def test_nms_keeps_what_the_reference_keeps(device, rng, reference, n, n_classes, threshold):
    boxes, scores = random_boxes(rng, n, 0.2), np.float32(rng.standard_normal(n))
    classes = rng.integers(n_classes, size=n) * 2**33 - 5
    want = oracle.nms_by_class(boxes, scores, classes, threshold, reference)
    assert_equal(nms(device, boxes, scores, threshold, classes), want)


def test_tied_scores_and_duplicate_boxes(device, rng, reference):
    boxes, classes = random_boxes(rng, 2500, lattice=8), rng.integers(3, size=2500)
    scores = np.float32(rng.choice([-np.inf, -0.0, 0.0, 1, np.inf], 2500))
    assert_equal(
        nms(device, boxes, scores, 0.5, classes),
        oracle.nms_by_class(boxes, scores, classes, 0.5, reference),
    )


def test_a_recorded_models_candidates(device, shared):
    data = np.load(shared / "data/detection/pre_nms_949.npz")
    assert_equal(nms(device, data["boxes"], data["scores"], 0.7, data["idxs"]), data["keep"])


@pytest.mark.parametrize("threshold", [0.05, 0.5])
def test_real_detections_as_one_ragged_batch(device, shared, reference, threshold):
    records = json.loads((shared / "data/detection/indoor_85_detections.json").read_text())
    records.sort(key=lambda record: record["image_id"])
    images, classes, scores = (
        [r[key] for r in records] for key in ("image_id", "category_id", "score")
    )
    offsets = np.searchsorted(images, np.arange(max(images) + 2))
    check_batch(
        device,
        corners_of(records),
        np.float32(scores),
        np.array(classes),
        offsets,
        threshold,
        reference,
    )


@pytest.mark.parametrize("name", ["coco_val2014_100_gt.json", "bccd_gt.json"])
def test_real_annotations_as_one_ragged_batch(device, rng, shared, reference, name):
    boxes, classes, offsets = annotations(shared, name)
    check_batch(device, boxes, np.float32(rng.random(len(boxes))), classes, offsets, 0.1, reference)


def check_batch(device, boxes, scores, classes, offsets, threshold, reference, most=50):
    arrays = [tensor(a, device) for a in (boxes, scores, offsets, classes)]
    kept, counts = map(
        host,
        detect.nms_padded(
            *arrays[:2], threshold, offsets=arrays[2], classes=arrays[3], max_detections=most
        ),
    )
    assert kept.shape == (len(offsets) - 1, most)
    for image, rows in enumerate(map(slice, offsets[:-1], offsets[1:])):
        want = oracle.nms_by_class(boxes[rows], scores[rows], classes[rows], threshold, reference)[
            :most
        ]
        assert counts[image] == len(want)
        assert_equal(kept[image], [*(want + rows.start), *[-1] * (most - len(want))])


@pytest.mark.parametrize("counts", [[], [0, 0], [1500, 0, 3, 2100]])
def test_images_longer_than_a_strip_and_spare_capacity(device, rng, counts):
    offsets, n = np.cumsum([0, *counts]), sum(counts) + 9
    scores, classes = np.float32(rng.random(n)), rng.integers(2, size=n)
    check_batch(
        device, random_boxes(rng, n, 0.2), scores, classes, offsets, 0.4, oracle.greedy_nms, 1100
    )


def test_a_chain_in_which_each_box_frees_the_next_but_one(device):
    left = np.arange(3000, dtype=np.float32)
    boxes = np.stack([left, 0 * left, left + 4, 0 * left + 1], 1)
    assert_equal(nms(device, boxes, -left), np.arange(0, 3000, 2))


def test_an_overlap_at_the_threshold_is_kept(device):
    assert_equal(nms(device, np.float32([[0, 0, 2, 1], [0, 0, 1, 1]]), [2.0, 1.0]), [0, 1])


def test_what_is_no_candidate(device):
    boxes = np.float32(
        [[0, 0, 1, 1], [np.nan, 0, 1, 1], [0, 0, np.inf, 1], [0, 0, 1, 1], [0] * 4, [0] * 4]
    )
    scores = np.float32([np.nan, 9, 8, 0.7, 0.5, 0.25])
    assert_equal(nms(device, boxes, scores), [3, 4, 5])
    assert_equal(nms(device, boxes, scores, score_threshold=0.25), [3, 4])
    assert_equal(nms(device, boxes, scores, max_detections=1), [3])
    assert_equal(nms(device, boxes, scores, max_detections=0), [])


def test_nms_cannot_be_captured(cuda):
    boxes, scores = pv.zeros((3, 4), device=cuda), pv.zeros(3, device=cuda)
    with pytest.raises(pv.DeviceError, match="use nms_padded"), pv.Graph():
        detect.nms(boxes, scores)


def heads(rng, device, dtype, images, anchors, classes):
    return normal(rng, (images, anchors, 4), device, dtype), 2 * normal(
        rng, (images, anchors, classes), device, dtype
    )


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
