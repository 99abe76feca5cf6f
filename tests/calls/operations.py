"""A small call of every public operation, as a function of its floating-point arrays."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np

from detect_support import random_boxes
from oracle_sparse import cloud
from pixvox import detect, rays, sparse

CASES = {}
# Each of these is refused by a tracer, in words that include these.
SIZED_BY_DATA = {}
# These take numbers, and no arrays.
CONSTANTS = {
    "detect.default_boxes",
    "detect.ssd_shapes",
    "rays.level_boxes",
    "sparse.kernel_offsets",
}


@dataclasses.dataclass
class Case:
    """`function` takes `arrays`, and perhaps `out`. Whatever else it needs, it holds."""

    function: Callable
    arrays: list
    # "exact", or "none" for constant results, or "refused".
    gradient: str = "exact"
    # How many of the first results `out` takes.
    n_out: int = 1
    is_autocast: bool = False


class Maker:
    """Seeded arrays. `constant` moves one into the framework under test."""

    def __init__(self, constant):
        self.rng, self.constant = np.random.default_rng(7), constant

    def reals(self, *shape):
        # Distinct and far from 0, so that a small step crosses no kink.
        count = int(np.prod(shape))
        steps = self.rng.permutation(count) - count // 2 + 0.5
        return (steps * 4 / count).reshape(shape).astype(np.float32)

    def boxes(self, count):
        return np.float32(random_boxes(self.rng, count))

    def integers(self, *values):
        return self.constant(np.int32(values))

    def tensor(self, channels=3, count=40, **options):
        sites = self.constant(np.int32(cloud(self.rng, count, 2, batches=(0, 1))))
        return sparse.SparseTensor(self.constant(self.reals(count, channels)), sites, **options)

    def points(self, count=30):
        batch = self.rng.integers(0, 2, (count, 1))
        return np.float32(np.hstack([batch, self.rng.uniform(-3, 3, (count, 2))]))

    def field(self):
        return sparse.TensorField(self.constant(self.reals(30, 3)), self.constant(self.points()))


def case(part):
    return lambda maker: CASES.setdefault(f"{part}.{maker.__name__}", maker)


def sized(part, words):
    def file(maker):
        SIZED_BY_DATA[f"{part}.{maker.__name__}"] = maker, words

    return file


def with_options(function, **fixed):
    return lambda *arrays, **out: function(*arrays, **fixed, **out)


@case("detect")
def conv2d(make):
    arrays = [make.reals(2, 6, 5, 4), make.reals(8, 3, 3, 4), make.reals(8)]
    convolve = with_options(detect.conv2d, stride=2, padding=1, deterministic=True)
    return Case(convolve, arrays, is_autocast=True)


@case("detect")
def conv2d_backward(make):
    arrays = [make.reals(2, 4, 3, 8), make.reals(2, 6, 5, 4), make.reals(8, 3, 3, 4)]
    return Case(with_options(detect.conv2d_backward, deterministic=True), arrays, "refused", 3)


@case("detect")
def batch_norm(make):
    def normalize(x, weight, bias, residual, **out):
        return detect.batch_norm(x, weight, bias, residual=residual, relu=True, **out)

    return Case(normalize, [make.reals(3, 5, 4), make.reals(4), make.reals(4), make.reals(3, 5, 4)])


@case("detect")
def batch_norm_forward(make):
    running = {
        name: make.constant(np.ones(4, np.float32)) for name in ("running_mean", "running_var")
    }

    def normalize(x, **out):
        return detect.batch_norm_forward(x, **running, training=False, **out)[0]

    return Case(normalize, [make.reals(3, 5, 4)])


@case("detect")
def batch_norm_backward(make):
    def both_ways(x, gradient, **out):
        context = detect.batch_norm_forward(x, relu=True)[1]
        return detect.batch_norm_backward(gradient, context, **out)

    return Case(both_ways, [make.reals(9, 4), make.reals(9, 4)], "refused", 3)


@case("detect")
def max_pool(make):
    pool = with_options(detect.max_pool, kernel_size=3, stride=2, padding=1)
    return Case(pool, [make.reals(2, 5, 6, 3)])


@case("detect")
def max_pool_forward(make):
    return Case(lambda x, **out: detect.max_pool_forward(x, 2, **out)[0], [make.reals(2, 5, 6, 3)])


@case("detect")
def max_pool_backward(make):
    def both_ways(x, gradient, **out):
        return detect.max_pool_backward(gradient, detect.max_pool_forward(x, 2)[1], **out)

    return Case(both_ways, [make.reals(2, 5, 6, 3), make.reals(2, 2, 3, 3)], "refused")


@case("detect")
def join_heads(make):
    def join(*heads, **out):
        return detect.join_heads(heads, [2, 1], [3, 4], **out)

    return Case(join, [make.reals(2, 3, 3, 16), make.reals(2, 2, 1, 7)], n_out=2)


@case("detect")
def join_heads_backward(make):
    def split(*gradients, **out):
        return detect.join_heads_backward(gradients, [(2, 3, 3, 16), (2, 2, 1, 7)], [2, 1], **out)

    return Case(split, [make.reals(2, 3, 20), make.reals(2, 4, 20)], "refused", 2)


@case("detect")
def box_iou(make):
    return Case(detect.box_iou, [make.boxes(5), make.boxes(7)])


@case("detect")
def encode(make):
    anchors = make.constant(make.boxes(6))
    return Case(with_options(detect.encode, anchors=anchors), [make.boxes(12).reshape(2, 6, 4)])


@case("detect")
def decode(make):
    options = {"anchors": make.constant(make.boxes(6)), "anchors_last": True}
    coding = detect.BoxCoding(max_scale=62.5, clip_to=(9, 9))
    return Case(with_options(detect.decode, **options, coding=coding), [make.reals(2, 4, 6)])


@case("detect")
def match(make):
    labels, offsets = make.integers(1, 2, 3, 1, 2), make.integers(0, 2, 5)

    def matches(boxes, anchors, **out):
        return detect.match(boxes, labels, offsets, anchors, iou_threshold=0.2, **out)

    return Case(matches, [make.boxes(5), make.boxes(30)], "none", 2)


def loss_options(make):
    targets = make.constant(make.reals(2, 9, 4))
    return {"targets": targets, "labels": make.integers([0, 0, 1] * 3, [2, *[0] * 8])}


@case("detect")
def multibox_loss(make):
    loss = with_options(detect.multibox_loss, **loss_options(make))
    return Case(loss, [make.reals(2, 9, 4), make.reals(2, 9, 3)])


@case("detect")
def multibox_loss_forward(make):
    both = with_options(detect.multibox_loss_forward, **loss_options(make))
    return Case(lambda *x, **out: both(*x, **out)[0], [make.reals(2, 9, 4), make.reals(2, 9, 3)])


@case("detect")
def multibox_loss_backward(make):
    forward = with_options(detect.multibox_loss_forward, **loss_options(make))

    def both_ways(*heads, **out):
        return detect.multibox_loss_backward(None, forward(*heads)[1], **out)

    return Case(both_ways, [make.reals(2, 9, 4), make.reals(2, 9, 3)], "refused", 2)


@case("detect")
def nms_padded(make):
    options = {"offsets": make.integers(0, 9, 20), "iou_threshold": 0.1, "max_detections": 6}
    arrays = [make.boxes(20), make.reals(20)]
    return Case(with_options(detect.nms_padded, **options), arrays, "none", 2)


@case("detect")
def detections(make):
    arrays = [make.reals(2, 9, 4), make.reals(2, 9, 3), make.boxes(9)]
    return Case(with_options(detect.detections, max_detections=5), arrays, "none", 5)


@case("detect")
def flip(make):
    options = {"offsets": make.integers(0, 2, 4), "flips": make.constant(np.array([True, False]))}
    arrays = [make.reals(2, 3, 4, 3), make.boxes(5)]
    return Case(with_options(detect.flip, **options), arrays, n_out=2)


@case("detect")
def random_flip(make):
    return Case(with_options(detect.random_flip, counter=3, seed=2**63), [make.reals(8, 2, 3, 1)])


@case("detect")
def color_matrix(make):
    return Case(with_options(detect.color_matrix, hue=20.0), [make.reals(3)], "refused")


@case("detect")
def transform_colors(make):
    options = {"matrix": make.constant(make.reals(2, 4, 4)), "channels": 4, "dtype": "float32"}
    return Case(with_options(detect.transform_colors, **options), [make.reals(2, 3, 5, 3)])


@sized("detect", "use nms_padded")
def nms(make):
    return Case(detect.nms, [make.boxes(20), make.reals(20)], "none")


def on_sites(make, function, *shapes, x=None, **options):
    """A case whose first array is the features of `x`."""
    x = make.tensor() if x is None else x

    def call(features, *others, **out):
        return function(x.with_features(features), *others, **out)

    return Case(call, [make.reals(len(x), 3), *(make.reals(*each) for each in shapes)], **options)


@case("sparse")
def conv(make):
    def convolve(x, weight, bias, **out):
        return sparse.conv(x, weight, stride=2, bias=bias, activation="tanh", **out)

    return on_sites(make, convolve, (9, 3, 2), (2,), is_autocast=True)


@case("sparse")
def conv_transpose(make):
    def there_and_back(x, weight, **out):
        return sparse.conv_transpose(sparse.pool(x, "mean"), weight, activation="ReLU", **out)

    return on_sites(make, there_and_back, (4, 3, 5), is_autocast=True)


@case("sparse")
def channelwise_conv(make):
    return on_sites(make, sparse.channelwise_conv, (9, 3), is_autocast=True)


@case("sparse")
def pool(make):
    return on_sites(make, with_options(sparse.pool, mode="max"))


@case("sparse")
def pool_transpose(make):
    return on_sites(make, lambda x, **out: sparse.pool_transpose(sparse.pool(x, "sum"), **out))


@case("sparse")
def global_pool(make):
    return on_sites(make, sparse.global_pool)


@case("sparse")
def broadcast(make):
    def joined(x, **out):
        scaled = sparse.broadcast(x, sparse.global_pool(x), "multiply")
        return sparse.broadcast(scaled, sparse.global_pool(x, "max"), "concatenate", **out)

    return on_sites(make, joined)


@case("sparse")
def union(make):
    x = make.tensor()
    other = make.tensor(count=25, manager=x.manager)

    def summed(x, features):
        return sparse.union(x, other.with_features(features)) * x

    return on_sites(make, summed, (25, 3), x=x, n_out=0)


@case("sparse")
def cat(make):
    def joined(x, others, **out):
        return sparse.cat(x, sparse.SparseTensor(others, key=x.key, manager=x.manager), **out)

    return on_sites(make, joined, (40, 2))


@case("sparse")
def activate(make):
    return on_sites(make, with_options(sparse.activate, activation="LeakyReLU"))


@case("sparse")
def batch_norm(make):  # noqa: F811
    return on_sites(make, sparse.batch_norm, (3,), (3,))


@case("sparse")
def batch_norm_with_residual(make):
    def normalize(x, weight, bias, residual, **out):
        added = x.with_features(residual)
        return sparse.batch_norm(x, weight, bias, residual=added, activation="relu", **out)

    x = make.tensor()
    return on_sites(make, normalize, (3,), (3,), (len(x), 3), x=x)


@case("sparse")
def instance_norm(make):
    return on_sites(make, sparse.instance_norm, (3,), (3,))


@case("sparse")
def to_dense(make):
    return on_sites(make, with_options(sparse.to_dense, origin=-20))


@case("sparse")
def field_methods(make):
    def there_and_back(field, **out):
        sliced = field.slice(field.to_sparse(merge="max"))
        return field.interpolate(sliced.splat(), **out)

    return on_sites(make, there_and_back, x=make.field())


@sized("sparse", "multiply the features by the mask")
def prune(make):
    return on_sites(make, lambda x: sparse.prune(x, x.features[:, 0] > 0))


@sized("sparse", "make a TensorField beforehand")
def interpolate(make):
    x = make.tensor()
    return Case(lambda points: sparse.interpolate(x, points), [make.points()], "none")


@sized("sparse", "beforehand")
def from_dense(make):
    return Case(sparse.from_dense, [make.reals(2, 3, 4, 4)])


@sized("sparse", "beforehand")
def voxelize(make):
    return Case(lambda points: sparse.voxelize(points, points, 100.0), [make.points() + 9])


@sized("sparse", "beforehand")
def group_points(make):
    return Case(lambda x: sparse.group_points(x, 1, (2, 3), max_points=2), [make.points()], "none")


@sized("sparse", "beforehand")
def quantize(make):
    return Case(sparse.quantize, [make.points()], "none")


def along_rays(make, function, **fixed):
    return with_options(function, offsets=make.integers(1, 4, 4, 11), **fixed)


def intervals():
    starts = np.arange(12, dtype=np.float32) / 4
    return [starts, starts + 0.2]


def occupancy(make):
    cells, boxes = make.reals(2, 4, 3, 5) > 0, rays.level_boxes([-1, -1, -1, 1, 1, 1], 2)
    return rays.occupancy_grid(make.constant(cells), make.constant(boxes))


@case("rays")
def composite(make):
    blend = along_rays(make, rays.composite, background=make.constant(make.reals(3)))
    return Case(blend, [abs(make.reals(12)), *intervals(), make.reals(12, 3)], n_out=6)


@case("rays")
def cumsum(make):
    return Case(along_rays(make, rays.cumsum), [make.reals(12)])


@case("rays")
def cumprod(make):
    return Case(along_rays(make, rays.cumprod, exclusive=True), [make.reals(12)])


@case("rays")
def distortion_loss(make):
    return Case(along_rays(make, rays.distortion_loss), [make.reals(12), *intervals()])


@case("rays")
def visibility(make):
    find = along_rays(make, rays.visibility, min_alpha=0.1)
    return Case(find, [abs(make.reals(12)), *intervals()], "none")


@case("rays")
def prune(make):  # noqa: F811
    keep = make.constant(make.reals(12) > 0)
    return Case(partial(along_rays(make, rays.prune), keep), intervals(), "none", 5)


@case("rays")
def ray_offsets(make):
    indices = make.integers(0, 0, 2, 3)
    return Case(lambda _, **out: rays.ray_offsets(indices, 5, **out), [make.reals(1)], "none")


@case("rays")
def searchsorted(make):
    return Case(rays.searchsorted, [np.sort(make.reals(3, 6)), make.reals(3, 4)], "none", 2)


@case("rays")
def importance_sample(make):
    return Case(along_rays(make, rays.importance_sample, n_intervals=5), intervals(), "none", 2)


@case("rays")
def undistort(make):
    return Case(rays.undistort, [make.reals(5, 2) / 4, make.reals(4) / 50], "refused")


@case("rays")
def camera_rays(make):
    arrays = [make.reals(5, 2), make.reals(1, 4), make.reals(1, 3, 4)]
    return Case(rays.camera_rays, arrays, "refused", 2)


@case("rays")
def intersect_boxes(make):
    arrays = [make.reals(5, 3), make.reals(5, 3), rays.level_boxes([-1, -1, -1, 1, 1, 1], 2)]
    return Case(with_options(rays.intersect_boxes, miss=-1), arrays, "none", 3)


@case("rays")
def occupancy_grid(make):
    def pack(cells, boxes, **out):
        return rays.occupancy_grid(cells, boxes, **out).bits

    return Case(pack, [make.reals(1, 4, 3, 5), make.reals(1, 6)], "none")


@case("rays")
def sample_cells(make):
    bits, boxes, shape = occupancy(make)

    def draw(boxes, **out):
        return rays.sample_cells(rays.OccupancyGrid(bits, boxes, shape), 5, 4, seed=3, **out)

    return Case(draw, [make.reals(*boxes.shape)], "none", 2)


@case("rays")
def update_densities(make):
    cells = make.integers(3, 0, 3, 7)

    def update(densities, measured, **out):
        return rays.update_densities(densities, cells, measured, **out)

    return Case(update, [make.reals(9), make.reals(4)], "none")


@case("rays")
def march_padded(make):
    march = with_options(rays.march_padded, grid=occupancy(make), step=0.1, capacity=40)
    return Case(march, [make.reals(5, 3), make.reals(5, 3)], "none", 7)


@sized("rays", "use march_padded")
def march(make):
    march = with_options(rays.march, grid=occupancy(make), step=0.1)
    return Case(march, [make.reals(5, 3), make.reals(5, 3)], "none")
