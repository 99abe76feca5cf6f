// A ray's way through a grid's levels and cells. Products that are added to are written as `fmaf`,
// so that both devices find the same cells.
#pragma once

#include "pixvox/rays/grid.h"

namespace pixvox::rays {

// A stretch of a ray over which one level decides what is occupied.
struct Stretch {
  float begin, end;
  int32_t level;
};

// Moves to the first stretch that begins at or after `stretch.end`; false if there is none before
// `far`. Each ends at a later face of some box, so there are at most two for each level.
PIXVOX_SHARED bool next_stretch(const Grid& grid, const Line& line, float far, Stretch& stretch) {
  const float from = stretch.end;
  Stretch found{far, far, -1};
  for (int32_t level = 0; level < grid.n_levels; ++level) {
    const Chord chord = line.chord(grid.boxes[level]);
    const float begin = greater(chord.enter, from);
    // A larger box decides only until a smaller one begins.
    if (begin < chord.leave && begin < found.begin)
      found = {begin, lesser(chord.leave, found.begin), level};
  }
  if (found.level >= 0) stretch = found;
  return found.level >= 0;
}

// A ray in the coordinates of one level, where a cell is a unit cube.
struct GridLine {
  float origin[3], direction[3];

  PIXVOX_SHARED GridLine(const Grid& grid, const Line& line, int32_t level) {
    const Box& box = grid.boxes[level];
    PIXVOX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const float scale = grid.resolution[axis] / (box.high[axis] - box.low[axis]);
      origin[axis] = rounded_product(line.origin[axis] - box.low[axis], scale);
      direction[axis] = rounded_product(line.direction[axis], scale);
    }
  }

  // The nearest cell, whatever the numbers are. NaN gives 0.
  PIXVOX_SHARED void locate(const Grid& grid, float t, int32_t (&cell)[3]) const {
    PIXVOX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const float x = fmaf(t, direction[axis], origin[axis]);
      cell[axis] = lesser(saturate_to_int(x > 0 ? x : 0.f), grid.resolution[axis] - 1);
    }
  }
};

// Visits a stretch's cells in order, after Amanatides and Woo. It never leaves the grid.
struct CellWalk {
  GridLine line;
  float inverse[3], crossing[3];
  int32_t cell[3];

  PIXVOX_SHARED CellWalk(const Grid& grid, const Line& ray, Stretch stretch)
      : line(grid, ray, stretch.level) {
    line.locate(grid, stretch.begin, cell);
    PIXVOX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      inverse[axis] = 1 / line.direction[axis];
      crossing[axis] = next_crossing(grid, axis);
    }
  }

  // Infinite at the grid's edge, and along an axis that the ray does not move on.
  PIXVOX_SHARED float next_crossing(const Grid& grid, int axis) const {
    const int32_t face = cell[axis] + (inverse[axis] > 0);
    const float t = rounded_product(face - line.origin[axis], inverse[axis]);
    return face > 0 && face < grid.resolution[axis] && fabsf(t) < INFINITY ? t : INFINITY;
  }

  PIXVOX_SHARED float leaves_at() const {
    return lesser(crossing[0], lesser(crossing[1], crossing[2]));
  }

  // Only if `leaves_at` is finite.
  PIXVOX_SHARED void advance(const Grid& grid) {
    const float t = leaves_at();
    PIXVOX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      cell[axis] += crossing[axis] != t ? 0 : inverse[axis] > 0 ? 1 : -1;
      crossing[axis] = next_crossing(grid, axis);
    }
  }
};

}  // namespace pixvox::rays
