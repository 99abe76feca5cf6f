from functools import partial

import numpy as np
import torch

import oracle_rays as oracle
from calls.call import Call, collector
from pixvox import ArgumentError, rays

PART, MAKERS = "rays", {}
maker = collector(MAKERS)
BOX = [-1, -0.75, -1.25, 1, 0.875, 0.75]


def f32(draw, values):
    return draw.tensor(values, torch.float32)


def layout(draw, is_packed=None):
    """Return the samples' shape, and offsets that may leave padding, or None."""
    if not (draw.flag() if is_packed is None else is_packed):
        return (draw.size(0, 4), draw.size(0, 70)), None
    count = draw.size(0, 150)
    return (count,), draw.integers(0, count, draw.size(1, 6)).sort().values


def rising(draw, shape):
    """They stay distinct in any floating-point type."""
    return f32(draw, np.broadcast_to(np.arange(shape[-1]) + 1, shape) / 64)


def intervals(draw, shape):
    starts = rising(draw, shape)
    return {"starts": starts, "ends": starts + 1 / 64}


def lines(draw, count):
    origins = draw.rng.normal(size=(count, 3))
    directions = draw.rng.uniform(-0.7, 0.7, (count, 3)) - origins
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return {"origins": f32(draw, origins), "directions": f32(draw, directions)}


def grid(draw):
    shape = draw.size(1, 3), draw.size(1, 6), draw.size(1, 6), draw.size(1, 6)
    return draw.fractions(*shape) < 0.5, f32(draw, rays.level_boxes(BOX, shape[0]))


def with_fixed(function, expected, given, **fixed):
    return Call(partial(function, **fixed), partial(expected, **fixed), given)


def within(function, **indexed):
    """Only the CPU refuses indices past an array's end. A GPU has to survive them, and no more."""

    def call(**given):
        results = function(**given)
        for name, array in indexed.items():
            limit = given[array].numel() - (name == "cells")
            if given[name] is not None and (given[name] > limit).any():
                raise ArgumentError(f"{name} overruns {array}")
        return results

    return call


@maker
def ray_offsets(draw):
    def expected(ray_indices, n_rays):
        return np.searchsorted(ray_indices.numpy(), np.arange(n_rays + 1))

    given = {"ray_indices": draw.integers(0, 8, draw.size(0, 50)).sort().values}
    return with_fixed(rays.ray_offsets, expected, given, n_rays=draw.size(9, 12))


def scan(draw, function, expected):
    shape, offsets = layout(draw)
    given = {"values": 0.75 + draw.fractions(*shape) / 2, "offsets": offsets}
    return Call(within(function, offsets="values"), expected, given | {"exclusive": draw.flag()})


@maker
def cumsum(draw):
    return scan(draw, rays.cumsum, oracle.cumsum)


@maker
def cumprod(draw):
    return scan(draw, rays.cumprod, oracle.cumprod)


@maker
def composite(draw):
    shape, offsets = layout(draw)
    given = {"values": draw.fractions(*shape).to(draw.dtype), **intervals(draw, shape)}
    given |= {"colors": draw.reals(*shape, 3), "offsets": offsets, "background": draw.floats(3)}
    return Call(rays.composite, oracle.composite, given | {"kind": draw.one_of("density", "alpha")})


@maker
def visibility(draw):
    shape, offsets = layout(draw)
    given = {"values": 20 * draw.fractions(*shape), **intervals(draw, shape), "offsets": offsets}
    limits = {"min_transmittance": 0.05, "min_alpha": draw.one_of(0, 0.1)}
    return Call(rays.visibility, oracle.visibility, given | limits)


@maker
def prune(draw):
    shape, offsets = layout(draw, is_packed=True)
    given = {"keep": draw.fractions(*shape) < 0.6, **intervals(draw, shape), "offsets": offsets}
    return Call(rays.prune, oracle.prune, given)


@maker
def distortion_loss(draw):
    shape, offsets = layout(draw)
    given = {"weights": draw.fractions(*shape), **intervals(draw, shape), "offsets": offsets}
    return Call(rays.distortion_loss, oracle.distortion_loss, given)


@maker
def searchsorted(draw):
    shape, key_offsets = layout(draw)
    n_rays = shape[0] if key_offsets is None else len(key_offsets) - 1
    offsets = draw.integers(0, 90, n_rays + 1).sort().values if draw.flag() else None
    values = 2 * (draw.fractions(n_rays, 40) if offsets is None else draw.fractions(90))
    given = {"keys": rising(draw, shape), "values": values}
    given |= {"key_offsets": key_offsets, "offsets": offsets}
    search = within(rays.searchsorted, key_offsets="keys", offsets="values")
    return Call(search, oracle.searchsorted, given)


@maker
def importance_sample(draw):
    shape, offsets = layout(draw)
    edges = rising(draw, shape)
    jitter = draw.fractions(shape[0] if offsets is None else len(offsets) - 1)
    given = {"edges": edges, "cdfs": edges**2, "offsets": offsets, "jitter": jitter}
    count = draw.size(1, 40)
    return with_fixed(rays.importance_sample, oracle.importance_sample, given, n_intervals=count)


def lens(draw, *leading):
    name = draw.one_of("opencv", "fisheye")
    count = draw.size(0, 8 if name == "opencv" else 4)
    return {"distortion": 0.04 * (draw.fractions(*leading, count) - 0.5), "lens": name}


@maker
def undistort(draw):
    count = draw.size(0, 40)
    given = {"points": draw.fractions(count, 2) - 0.5} | lens(draw, *[count] * draw.flag())
    return Call(rays.undistort, oracle.undistort, given)


@maker
def camera_rays(draw):
    count, cameras = draw.size(0, 40), draw.size(1, 4)
    given = {
        "pixels": 30 * draw.fractions(count, 2),
        "intrinsics": f32(draw, [40, 45, 15, 12]) + draw.fractions(cameras, 4),
        "poses": draw.floats(cameras, draw.one_of(3, 4), 4),
        "cameras": draw.integers(0, cameras - 1, count),
    }
    return Call(rays.camera_rays, oracle.camera_rays, given | lens(draw, cameras))


@maker
def intersect_boxes(draw):
    given = lines(draw, draw.size(0, 40)) | {"boxes": grid(draw)[1] / 4}
    return Call(rays.intersect_boxes, oracle.intersect_boxes, given)


@maker
def level_boxes(draw):
    def expected(box, levels):
        centre, half = np.add(box[3:], box[:3]) / 2, np.subtract(box[3:], box[:3]) / 2
        return np.array([[*(centre - half * 2**k), *(centre + half * 2**k)] for k in range(levels)])

    return Call(rays.level_boxes, expected, {"box": BOX, "levels": draw.size(1, 5)})


@maker
def occupancy_grid(draw):
    cells, boxes = grid(draw)
    cells = cells if draw.flag() else draw.fractions(*cells.shape) - 0.2
    return Call(
        lambda **given: rays.occupancy_grid(boxes=boxes, **given).bits,
        oracle.grid_bits,
        {"cells": cells, "threshold": draw.one_of(0.1, 5)},
    )


@maker
def sample_cells(draw):
    def located(seed):
        """Return the cells, and the cells that the points lie in."""
        found, points = rays.sample_cells(rays.occupancy_grid(cells, boxes), seed=seed)
        box, sides = boxes[found // cells[0].numel()], found.new_tensor(cells.shape[1:])
        return found, ((points - box[:, :3]) / (box[:, 3:] - box[:, :3]) * sides).long()

    cells, boxes = grid(draw)
    every = np.arange(cells.numel()), np.indices(cells.shape)[1:].reshape(3, -1).T
    return Call(located, lambda seed: every, {"seed": draw.size(0, 99)})


@maker
def update_densities(draw):
    size, count = draw.size(1, 60), draw.size(0, 90)
    given = {"densities": draw.floats(size), "cells": draw.integers(0, size - 1, count)}
    given |= {"measured": draw.floats(count), "decay": 0.9}
    return Call(within(rays.update_densities, cells="densities"), oracle.update_densities, given)


def marching(draw, function, **fixed):
    def run(origins, directions, **options):
        return function(origins, directions, rays.occupancy_grid(cells, boxes), **options)

    cells, boxes = grid(draw)
    step, cone = draw.one_of((0.0371, 0), (0.0371, 0), (0.0371, 0.03), (None, 0))
    count = draw.size(0, 6)
    given = lines(draw, count) | {"near": draw.fractions(count), "far": draw.one_of(2.71, 50.0)}
    given |= {"max_per_ray": draw.one_of(None, 1, 37)}
    fixed |= {"step": step, "cone": cone}
    expected = partial(oracle.march, cells=cells.cpu(), boxes=boxes.cpu(), **fixed)
    return Call(partial(run, **fixed), expected, given)


@maker
def march(draw):
    return marching(draw, rays.march)


@maker
def march_padded(draw):
    return marching(draw, rays.march_padded, capacity=draw.size(0, 200))
