"""Occupancy grids, and keeping them up to date with a field."""

import math
from collections.abc import Sequence
from typing import Generic

import numpy as np
from numpy.typing import NDArray
from typing_extensions import NamedTuple

from pixvox import _core
from pixvox._arguments import (
    MAX_COUNT,
    counts,
    fraction,
    integer,
    items,
    not_negative,
    number,
    require_instance,
)
from pixvox._ops import Input, Operation, Results, Shape, Spec, apply, inspected, require_shape
from pixvox._typing import AnyArray, ArrayT
from pixvox.errors import ArgumentError
from pixvox.rays._layout import floats

GRID = Input("grid.bits"), Input("grid.boxes")
# Marching counts faces in float32.
_MAX_SIDE = 1 << 23
MAX_LEVELS = 32


class OccupancyGrid(NamedTuple, Generic[ArrayT]):
    """Which cells hold something, as `occupancy_grid` packs it.

    The smallest box that holds a point decides whether it is occupied.
    """

    bits: ArrayT
    """int32: cell ``i`` of the flattened `shape` is bit ``i % 32`` of word ``i // 32``."""
    boxes: AnyArray
    """``(levels, 6)``: each level's low and high corner, the smallest box first."""
    shape: tuple[int, ...]
    """The levels, and the cells along x, y and z."""


def _require_size(shape: Shape, name: str) -> None:
    if len(shape) != 4 or not 1 <= math.prod(shape) <= MAX_COUNT or shape[0] > MAX_LEVELS:
        expected = f"(levels, x, y, z), with 1 to 2**30 cells in at most {MAX_LEVELS} levels"
        raise ArgumentError(f"{name} has shape {shape}; expected {expected}")
    if max(shape) > _MAX_SIDE:
        raise ArgumentError(f"{name} has shape {shape}; expected sides of at most {_MAX_SIDE}")


def shape_of(grid: OccupancyGrid[ArrayT]) -> Shape:
    require_instance(grid, "grid", OccupancyGrid)
    shape = counts(grid.shape, "grid.shape")
    _require_size(shape, "grid")
    return shape


class PackGrid(Operation):
    threshold: float

    inputs = (Input("cells"),)
    ignores_gradients = True

    def results(self, cells: Spec) -> Results:
        _require_size(cells.shape, "cells")
        return ((((math.prod(cells.shape) + 31) // 32,), "int32"),)

    def forward(self, frame: _core.Frame) -> None:
        _core.pack_grid(frame, self.threshold)


class DrawCells(Operation):
    shape: Shape
    # Of any cells and of occupied ones, or empty for each cell once.
    counts: tuple[int, ...]
    seed: int

    inputs = *GRID, Input("step", optional=True)
    ignores_gradients = True

    def results(self, *inputs: object) -> Results:
        count = sum(self.counts) if self.counts else math.prod(self.shape)
        return ((count,), "int64"), floats((count, 3))

    def forward(self, frame: _core.Frame) -> None:
        _core.draw_cells(frame, self.shape, self.counts, self.seed)


class UpdateGrid(Operation):
    decay: float

    inputs = Input("densities"), Input("cells"), Input("measured")
    ignores_gradients = True

    def results(self, densities: Spec, cells: Spec, measured: Spec) -> Results:
        return (floats(densities.shape),)

    def forward(self, frame: _core.Frame) -> None:
        _core.update_grid(frame, self.decay)


def level_boxes(box: Sequence[float], levels: int = 1) -> NDArray[np.float32]:
    """Double a box about its centre, again and again.

    Args:
        box: Six numbers: the low corner, then the high one.

    Returns:
        A NumPy array, f32 ``(levels, 6)``, that begins with `box`.

    Example:
        >>> rays.level_boxes([0, 0, 0, 2, 2, 4], 2)[1].tolist()
        [-1.0, -1.0, -2.0, 3.0, 3.0, 6.0]
    """
    corners = np.array([number(each, "box") for each in items(box, "box")])
    if len(corners) != 6 or not (corners[:3] < corners[3:]).all():
        raise ArgumentError(f"box is {corners.tolist()}; expected a low corner, then a higher one")
    centre = np.tile(corners[:3] + corners[3:], 2) / 2
    scales = 2.0 ** np.arange(integer(levels, "levels", 1, MAX_LEVELS))
    return np.asarray(centre + scales[:, None] * (corners - centre), np.float32)


def occupancy_grid(
    cells: ArrayT, boxes: AnyArray, *, threshold: float = 0.01, out: ArrayT | None = None
) -> OccupancyGrid[ArrayT]:
    """Pack a grid into bits, without waiting for the GPU. Later changes to `cells` do not reach it.

    Args:
        cells: ``(levels, x, y, z)``: booleans, or densities as `update_densities` keeps them.
        boxes: ``(levels, 6)``, nested, the smallest first, such as `level_boxes` gives.
        threshold: A cell is occupied if its density is above this, or above the mean of the
            densities that are not negative, so that a faint field still gets samples.
        out: For the bits.

    Returns:
        The grid that `march` takes.
    """
    shape = inspected(cells, "cells").shape
    _require_size(shape, "cells")
    known = inspected(boxes, "boxes")
    require_shape(Spec(known.shape, known.dtype), "boxes", (shape[0], 6))
    (bits,) = apply(PackGrid(not_negative(threshold, "threshold")), cells, out=out)
    return OccupancyGrid(bits, boxes, shape)


def sample_cells(
    grid: OccupancyGrid[ArrayT],
    n_uniform: int | None = None,
    n_occupied: int = 0,
    *,
    seed: int,
    step: AnyArray | None = None,
    out: Sequence[ArrayT | None] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Choose cells whose density is to be measured, and a random point in each.

    Args:
        n_uniform: How many to draw from all cells. None takes each cell once, in order.
        n_occupied: How many more to draw from the occupied ones. A draw that finds none in 256
            attempts gives an empty cell.
        seed: Equal seeds and steps give equal draws, on every device.
        step: An integer array with no axes. Advancing it gives a captured graph new draws.

    Returns:
        Indices into the flattened grid, int64 ``(draws,)``, and points, f32 ``(draws, 3)``.
    """
    n_occupied = integer(n_occupied, "n_occupied")
    if n_uniform is None and n_occupied:
        raise ArgumentError("n_occupied is given without n_uniform; expected both or neither")
    sizes = () if n_uniform is None else (integer(n_uniform, "n_uniform"), n_occupied)
    operation = DrawCells(shape_of(grid), sizes, integer(seed, "seed", 0, 2**63 - 1))
    cells, points = apply(operation, grid.bits, grid.boxes, step, out=out)
    return cells, points


def update_densities(
    densities: ArrayT,
    cells: AnyArray,
    measured: AnyArray,
    *,
    decay: float = 0.95,
    out: ArrayT | None = None,
) -> ArrayT:
    """Blend new measurements into a grid's running densities. The result is a constant.

    Args:
        densities: One for each cell, in any shape. A negative one marks a cell as always empty.
        cells: ``(draws,)``, as `sample_cells` gives them. They may repeat.
        measured: ``(draws,)``: usually the field's density times the step. Negative values and NaN
            count as 0.

    Returns:
        The new densities, in f32. A measured cell gets the greater of `decay` times its density and
        its largest measurement. The others stay as they are.
    """
    operation = UpdateGrid(fraction(decay, "decay"))
    updated: ArrayT = apply(operation, densities, cells, measured, out=out)[0]
    return updated
