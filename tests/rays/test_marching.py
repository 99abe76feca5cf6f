import math

import numpy as np
import pytest
import torch

import oracle_rays as oracle
import pixvox as pv
from calls.call import Call, Draw
from calls.volumes import BOX, f32, lines
from pixvox import rays
from support import on

pytestmark = pytest.mark.usefixtures("poisoned_allocations")
CUBE = [[0, 0, 0, 1, 1, 1]]
STEPS = [(0.125, 0), (0.125, 0.01), (None, 0)]


def full_grid(device, boxes=CUBE):
    return rays.occupancy_grid(on(device, np.ones((len(boxes), 2, 2, 2)), bool), on(device, boxes))


def one_ray(device, origin, direction=(1, 0, 0)):
    return on(device, [origin]), on(device, [direction])


@pytest.mark.parametrize(("step", "cone"), [(0.0173, 0), (0.0173, 0.02), (None, 0)])
@pytest.mark.parametrize("most", [None, 32, 45])
@pytest.mark.parametrize("capacity", [None, 150, 9000])
def test_marching_keeps_the_occupied_steps(device, step, cone, most, capacity):
    draw = Draw(5, device)
    cells, boxes = draw.fractions(3, 8, 6, 10) < 0.4, f32(draw, rays.level_boxes(BOX, 3))

    def march(cells, boxes, capacity, **given):
        grid = rays.occupancy_grid(cells, boxes)
        if capacity is None:
            return rays.march(grid=grid, **given)
        return rays.march_padded(grid=grid, capacity=capacity, **given)

    given = lines(draw, 37) | {"near": draw.fractions(37), "far": 2 + 6 * draw.fractions(37)}
    given |= {"step": step, "cone": cone, "max_per_ray": most, "capacity": capacity}
    Call(march, oracle.march, given | {"cells": cells, "boxes": boxes}).check()


@pytest.mark.parametrize(("step", "cone"), STEPS)
def test_many_rays_follow_one_another(device, step, cone):
    count, each = 20_011, 8 if step else 2
    origins, directions = (on(device, [row] * count) for row in ([-1, 0.3, 0.3], [1, 0, 0]))
    found = rays.march(origins, directions, full_grid(device), step, cone=cone)
    np.testing.assert_array_equal(found.offsets.numpy(), each * np.arange(count + 1))
    np.testing.assert_array_equal(found.ray_indices.numpy(), np.arange(count).repeat(each))


@pytest.mark.parametrize(("step", "cone"), STEPS)
def test_a_ray_in_a_face_skips_the_gap_between_boxes(device, step, cone):
    grid = full_grid(device, [*CUBE, [2, 0, 0, 3, 1, 1]])
    found = rays.march(*one_ray(device, [-1, 0, 1]), grid, step, cone=cone)
    want = np.concatenate([np.arange(t, t + 1, step or 0.5) for t in (1, 3)])
    np.testing.assert_array_equal(found.starts.numpy(), want)


def test_an_empty_cell_between_two_midpoints_ends_a_run(device):
    cells = np.arange(16).reshape(1, 16, 1, 1) != 8
    grid = rays.occupancy_grid(on(device, cells, bool), on(device, CUBE))
    found = rays.march(*one_ray(device, [-1, 0.3, 0.3]), grid, 0.25, mark_runs=True)
    assert found.starts.numpy().tolist() == [1, 1.25, 1.5, 1.75]
    assert found.begins_run.numpy().tolist() == [True, False, True, False]


@pytest.mark.parametrize(("step", "cone"), STEPS)
def test_a_march_resumes_at_its_stop(device, step, cone):
    given = *one_ray(device, [-1, 0.3, 0.3]), full_grid(device), step
    first = rays.march(*given, cone=cone, max_per_ray=1)
    rest = rays.march(*given, cone=cone, near=first.stops)
    whole = rays.march(*given, cone=cone)
    assert [*first.ends.numpy(), *rest.ends.numpy()] == whole.ends.numpy().tolist()


@pytest.mark.parametrize("cone", [0, 1e-12])
@pytest.mark.parametrize(("direction", "step"), [((1, 0, 0), 1e-9), ((0, 0, 0), 0.1)])
def test_a_ray_that_never_ends_is_reported(device, direction, step, cone):
    given = *one_ray(device, [0.5] * 3, direction), full_grid(device), step
    with pytest.raises(pv.ArgumentError, match="never ends"):
        rays.march(*given, cone=cone)
    found = rays.march_padded(*given, cone=cone, capacity=3)
    assert math.isnan(found.stops.numpy()[0])
    assert found.ray_indices.numpy().tolist() == [-1] * 3


def test_a_graph_holds_padded_marching_and_compositing(torch_cuda):
    def render():
        grid = rays.occupancy_grid(cells, boxes)
        found = rays.march_padded(origins, directions, grid, 0.02, capacity=4000)
        return rays.composite(found.ends, found.starts, found.ends, offsets=found.offsets).opacities

    draw = Draw(1, torch_cuda)
    origins, directions = lines(draw, 50).values()
    cells, boxes = draw.fractions(1, 8, 8, 8), f32(draw, [BOX])
    render()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = render()

    cells.copy_(draw.fractions(1, 8, 8, 8) < 0.3)
    graph.replay()

    assert replayed.any()
    assert torch.equal(replayed, render())
