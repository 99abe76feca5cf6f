import pytest
import torch

import oracle_detect as oracle
import pixvox as pv
import pixvox.torch as fused
from detect_support import assert_equal, in_each_dtype, nchw, normal
from pixvox import detect
from pixvox.torch._compilation import HAS_OPERATORS

SHAPES = [(3, 19, 7, 136), (3, 1, 1, 66), (3, 0, 4, 99), (3, 8, 8, 200)]
ANCHORS = (4, 2, 3, 1)
WIDTHS = (29, 4)


@in_each_dtype
@pytest.mark.parametrize(
    ("shapes", "anchors", "widths"),
    [
        (SHAPES, ANCHORS, WIDTHS),
        # Cells in fours, with rows in whole packs and not.
        ([(2, 14, 10, 344), (2, 18, 18, 510), (2, 2, 2, 85)], (4, 6, 1), (81, 4)),
        ([(1, 129, 1, 400)], (2,), tuple(range(1, 17))),
    ],
)
def test_both_ways_equal_pytorchs_views(device, rng, dtype, shapes, anchors, widths):
    heads = [normal(rng, shape, device, dtype) for shape in shapes]

    parts = detect.join_heads(heads, anchors, widths)
    gradients = [normal(rng, part.shape, device, dtype) for part in parts]
    of_heads = detect.join_heads_backward(gradients, shapes, anchors)

    want = oracle.join_heads([head.requires_grad_() for head in heads], anchors, widths)
    for got, wanted in zip(
        [*parts, *of_heads], [*want, *torch.autograd.grad(want, heads, gradients)], strict=True
    ):
        assert_equal(got, wanted)


def test_anchors_come_in_the_order_of_the_default_boxes():
    levels = detect.SSD300_LEVELS
    boxes = torch.as_tensor(detect.default_boxes())
    per_cell = [len(level.shapes) for level in levels]
    heads = []
    for side, count in zip((38, 19, 10, 5, 3, 1), per_cell, strict=True):
        row, column, anchor = torch.meshgrid(*map(torch.arange, (side, side, count)), indexing="ij")
        heads.append(torch.cat([column, row, anchor], 2)[None].float())

    ((column, row, anchor),) = detect.join_heads(heads, per_cell, [3])[0]

    # In the first level's middle, no box is clipped.
    place = torch.nonzero((column == 20) & (row == 15) & (anchor == 0)).item()
    centre = (boxes[place, :2] + boxes[place, 2:]) / 2
    assert centre.tolist() == pytest.approx([20.5 * 8 / 300, 15.5 * 8 / 300])


@pytest.mark.parametrize("compiles", [False, True])
def test_the_module_trains_through_one_result_alone(device, rng, compiles):
    heads = [normal(rng, shape, device, torch.float32).requires_grad_() for shape in SHAPES]
    join = fused.JoinHeads(ANCHORS, WIDTHS)
    if compiles:
        join = torch.compile(join, fullgraph=HAS_OPERATORS, backend="aot_eager")

    got = torch.autograd.grad(
        join([nchw(head).contiguous() for head in heads])[1].square().sum(), heads
    )

    want = torch.autograd.grad(oracle.join_heads(heads, ANCHORS, WIDTHS)[1].square().sum(), heads)
    for ours, theirs in zip(got, want, strict=True):
        assert_equal(ours, theirs)


@pytest.mark.parametrize(
    ("shapes", "anchors", "widths", "message"),
    [
        ([(2, 3, 3, 9)], [2], [5], r"heads\[0\] has shape .* 10 channels or more"),
        ([(2, 3, 3, 8), (1, 3, 3, 8)], [2, 2], [4], r"heads\[1\] has shape .* expected 2 images"),
        ([(2, 3, 3, 8)], [2, 2], [4], "one for each of 1 heads"),
        ([], [], [4], "anchors_per_cell is empty"),
        ([(2, 3, 3, 8)], [2], [4, 0], "widths is 0"),
        ([(2, 3, 3, 17)], [1], [1] * 17, "17 widths; expected at most 16"),
    ],
)
def test_bad_arguments_are_named(shapes, anchors, widths, message):
    with pytest.raises(pv.ArgumentError, match=message):
        detect.join_heads([torch.zeros(shape) for shape in shapes], anchors, widths)
