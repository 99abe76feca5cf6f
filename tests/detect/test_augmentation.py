import numpy as np
import pytest
import torch

import oracle_detect as oracle
import pixvox as pv
from detect_support import (
    assert_equal,
    assert_rounded,
    host,
    nchw,
    nhwc,
    random_boxes,
    replayed,
    tensor,
)
from pixvox import detect


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    "shape", [(4, 9, 7, 3), (4, 17, 300, 4), (4, 1, 1, 1), (4, 3, 0, 8), (4, 3, 5, 16)]
)
def test_images_and_boxes_flip_together(device, rng, dtype, layout, shape):
    images, boxes = tensor(rng.integers(200, size=shape), device, dtype), random_boxes(rng, 605)
    offsets = tensor([0, 300, 300, 302, 600], device)
    result = detect.random_flip(
        images, tensor(boxes, device), offsets, counter=1, seed=3, layout=layout
    )

    flips = host(result.flips)
    assert 0 < flips.sum() < 4
    mirrored = np.flip(host(images), layout.index("W"))
    assert_equal(result.images, np.where(flips[:, None, None, None], mirrored, host(images)))
    owners = np.repeat([*flips, False], [300, 0, 2, 298, 5])
    boxes[owners, ::2] = 1 - boxes[owners, 2::-2]
    assert_equal(result.boxes, boxes)


def test_given_flips_and_boxes_in_pixels(device):
    images, boxes = torch.ones(2, 1, 640, 3, device=device), tensor([[10, 1, 30, 2.0]] * 2, device)
    result = detect.flip(
        images, boxes, tensor([0, 1, 2], device), flips=tensor([False, True], device), width=640
    )
    assert_equal(result.boxes, [[10, 1, 30, 2], [610, 1, 630, 2]])


def draws(device, count=4000, **options):
    return host(detect.random_flip(torch.ones(count, 1, 1, 1, device=device), **options).flips)


@pytest.mark.parametrize("probability", [0, 0.1, 0.9, 1])
def test_the_probability_is_that_of_a_flip(device, probability):
    share = draws(device, counter=0, probability=probability).mean()
    assert share == pytest.approx(probability, abs=0.02 if 0 < probability < 1 else 0)


def test_draws_depend_on_seed_counter_and_index_alone(device):
    counter = torch.tensor([5], device=device)
    first, second = draws(device, counter=counter, seed=1), draws(device, counter=counter, seed=1)
    assert int(counter) == 7
    assert_equal(first[:10], draws("cpu", 10, counter=5, seed=1))
    assert_equal(second, draws("cpu", counter=6, seed=1))
    for other in (second, draws(device, counter=5, seed=2), draws(device, counter=1, seed=5)):
        assert (first == other).mean() == pytest.approx(0.5, abs=0.03)


def test_a_graph_draws_afresh(cuda):
    images = torch.ones(64, 1, 1, 1, device=cuda)
    counter = torch.zeros(1, dtype=torch.int32, device=cuda)
    graph, result = replayed(lambda: detect.random_flip(images, counter=counter))
    for count in (1, 2):
        graph.replay()
        assert_equal(result.flips, draws("cpu", 64, counter=count))


def test_on_a_gpu_tangled_offsets_flip_no_box_twice(cuda, rng):
    boxes = random_boxes(rng, 8)
    given = torch.ones(4, 1, 1, 1, device=cuda), tensor(boxes, cuda), tensor([0, 5, 3, 8, 99], cuda)
    got = host(detect.random_flip(*given, counter=0, probability=1).boxes)
    assert_equal(got[:, 0], 1 - boxes[:, 2])


def test_an_empty_batch_keeps_its_shape(device):
    images = torch.ones(0, 4, 4, 3, device=device)
    result = detect.random_flip(
        images, torch.ones(0, 4, device=device), tensor([0], device), counter=0
    )
    assert (result.images.shape, result.boxes.shape) == (images.shape, (0, 4))
    assert (
        detect.transform_colors(images, detect.color_matrix(images[:, 0, 0, 0])).shape
        == images.shape
    )


def test_the_worked_colour_example():
    matrix = detect.color_matrix(1.1, 0.8, 1.2, 30)
    got = detect.transform_colors(np.float32([[[[0.8, 0.4, 0.2]]]]), matrix)
    np.testing.assert_allclose(got.ravel(), [0.912366, 0.358457, 0.561158], atol=1e-6)
    np.testing.assert_allclose(detect.color_matrix(), np.eye(4), atol=2e-7)


def test_arrays_of_settings_give_a_matrix_for_each_image(device, rng):
    brightness, hue = np.float32(rng.uniform(0.5, 2, 5)), np.float32(rng.uniform(-400, 400, 5))
    got = detect.color_matrix(tensor(brightness, device), 0.7, 1.4, tensor(hue, device), center=128)
    want = [
        oracle.color_matrix(float(b), 0.7, 1.4, float(h), 128)
        for b, h in zip(brightness, hue, strict=True)
    ]
    np.testing.assert_allclose(host(got), want, rtol=1e-6, atol=3e-6)


@pytest.mark.parametrize(
    ("source", "result"),
    [
        (torch.uint8, None),
        (torch.uint8, torch.bfloat16),
        (torch.float16, None),
        (torch.bfloat16, torch.float32),
        (torch.float32, None),
    ],
)
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("matrices", "channels"), [((), 3), ((3,), 4), ((3,), 8)])
def test_colours_match_float64(device, rng, source, result, layout, matrices, channels):
    pixels = rng.integers(256, size=(3, 17, 31, 3))
    matrix = np.float32(rng.standard_normal((*matrices, 4, 4)))
    images = tensor(pixels, device, source)
    images = nchw(images) if layout == "NCHW" else images
    got = detect.transform_colors(
        images, tensor(matrix, device), layout=layout, dtype=result, channels=channels
    )

    each = np.broadcast_to(matrix, (3, 4, 4))
    want = np.zeros((3, 17, 31, channels))
    want[..., :3] = (
        np.einsum("nij,nhwj->nhwi", each[:, :3, :3], pixels) + each[:, None, None, :3, 3]
    )
    assert got.dtype == (result or (torch.float32 if source == torch.uint8 else source))
    assert_rounded(nhwc(got) if layout == "NCHW" else got, torch.tensor(want))


IMAGES, EYE = np.ones((2, 5, 5, 3), np.float32), np.eye(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: detect.transform_colors(np.ones((2, 5, 5, 4), np.float32), EYE), "width, 3"),
        (lambda: detect.transform_colors(IMAGES, EYE, layout="NCHW"), "images, 3, height"),
        (lambda: detect.transform_colors(IMAGES, EYE, layout="HWC"), "layout is 'HWC'"),
        (lambda: detect.transform_colors(IMAGES, np.ones((3, 4, 4))), r"expected \(2, 4, 4\)"),
        (lambda: detect.transform_colors(IMAGES.astype(int), EYE), "images is int64"),
        (lambda: detect.transform_colors(IMAGES, EYE, dtype="uint8"), "dtype is 'uint8'"),
        (lambda: detect.color_matrix(np.ones(2), hue=np.ones(3)), r"hue has shape \(3,\)"),
        (lambda: detect.color_matrix(contrast=np.nan), "contrast is nan"),
        (lambda: detect.color_matrix(hue="red"), "hue is of type str"),
        (lambda: detect.random_flip(IMAGES, EYE, counter=0), "offsets is of type NoneType"),
        (lambda: detect.random_flip(IMAGES, EYE, np.array([0, 4]), counter=0), r"expected \(3,\)"),
        (
            lambda: detect.random_flip(IMAGES, EYE, np.array([0, 4, 5]), counter=0),
            r"offsets\[2\] is 5",
        ),
        (lambda: detect.random_flip(IMAGES, counter=np.broadcast_to(0, 1)), "read-only"),
        (lambda: detect.random_flip(IMAGES, counter=0, probability=50), "probability is 50"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(pv.PixvoxError, match=message):
        call()
