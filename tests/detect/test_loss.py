import numpy as np
import pytest
import torch

import oracle_detect as oracle
import pixvox as pv
from detect_support import assert_equal, assert_rounded, exact, host, in_each_dtype, normal, tensor
from pixvox import detect


def batch(rng, device, dtype, anchors, classes, shares=(0.03, 0, 0.6, 1)):
    """Each image has its own share of positives."""
    shape = len(shares), anchors
    labels = rng.integers(1, classes, shape) * (rng.random(shape) < np.array(shares)[:, None])
    deltas, targets = normal(rng, (*shape, 4), device, dtype), normal(rng, (*shape, 4), device)
    return (
        deltas,
        2 * normal(rng, (*shape, classes), device, dtype),
        targets,
        tensor(labels, device),
    )


def check(deltas, logits, targets, labels, anchors_last=False, ratio=3):
    heads = [a.transpose(1, 2).contiguous() if anchors_last else a for a in (deltas, logits)]
    options = {"anchors_last": anchors_last, "negatives_per_positive": ratio}
    loss, context = detect.multibox_loss_forward(*heads, targets, labels, **options)
    gradients = detect.multibox_loss_backward(torch.tensor(4096.0, device=loss.device), context)

    wide = exact(deltas), exact(logits)
    want = oracle.multibox_loss(*wide, exact(targets), labels.cpu().long(), ratio)
    (4096 * want).backward()
    assert_rounded(loss, want)
    assert_equal(detect.multibox_loss(*heads, targets, labels, **options), loss)
    for got, source in zip(gradients, wide, strict=True):
        assert_rounded(got.transpose(1, 2) if anchors_last else got, source.grad, slack=2)


@in_each_dtype
@pytest.mark.parametrize("anchors_last", [False, True])
@pytest.mark.parametrize(("anchors", "classes"), [(1, 2), (257, 4), (1031, 17), (2111, 81)])
def test_loss_and_gradients_match_float64(device, rng, dtype, anchors_last, anchors, classes):
    check(*batch(rng, device, dtype, anchors, classes), anchors_last)


@pytest.mark.parametrize("ratio", [0, 1, 2**30])
def test_any_ratio_of_negatives_matches_float64(device, rng, ratio):
    deltas, logits, targets, labels = batch(rng, device, torch.float32, 500, 5)
    check(deltas, logits, targets, labels.int(), ratio=ratio)


def test_tied_negatives_go_to_the_lowest_anchors(device, rng):
    deltas, logits, targets, labels = batch(rng, device, torch.float16, 5003, 3, [0.1, 0.01])
    check(deltas, logits[:, :3].repeat(1, 1668, 1)[:, :5003], targets, labels)


@pytest.mark.parametrize(("shares", "anchors"), [([], 50), ([0, 0], 50), ([1], 0)])
def test_without_positives_the_loss_is_zero(device, rng, shares, anchors):
    loss, context = detect.multibox_loss_forward(
        *batch(rng, device, torch.float16, anchors, 3, shares)
    )
    assert float(loss) == 0
    assert not any(part.any() for part in detect.multibox_loss_backward(None, context))


@pytest.mark.parametrize("label", [-1, 3, 2**40])
def test_a_label_that_is_no_class_gives_nan(device, rng, label):
    deltas, logits, targets, labels = batch(rng, device, torch.float32, 50, 3)
    labels[1, -1] = label
    loss, context = detect.multibox_loss_forward(deltas, logits, targets, labels)
    assert loss.isnan()
    assert detect.multibox_loss_backward(None, context)[1].shape == logits.shape


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_overflow_shows_in_the_loss_and_the_gradient(device, rng, value):
    deltas, logits, targets, labels = batch(rng, device, torch.float16, 500, 20, [0.02])
    logits[0, int(labels[0].argmin()), 5] = value
    loss, context = detect.multibox_loss_forward(deltas, logits, targets, labels)
    assert loss.isnan()
    assert np.isnan(host(detect.multibox_loss_backward(None, context)[1])).any()


def test_the_other_layout_is_refused(rng):
    with pytest.raises(
        pv.ArgumentError, match=r"deltas has shape \(4, 50, 4\); expected \(4, 4, 3\)"
    ):
        detect.multibox_loss(*batch(rng, "cpu", torch.float32, 50, 3), anchors_last=True)
