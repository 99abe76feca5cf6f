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
  uint32_t cell;
  // Along each axis: the next face and its distance, the grid's last face, and a step's changes.
  float face[3], crossing[3], last_face[3], face_step[3], inverse[3];
  int32_t cell_step[3];

  PIXVOX_SHARED CellWalk(const Grid& grid, const Line& ray, Stretch stretch)
      : line(grid, ray, stretch.level) {
    int32_t at[3], stride = 1;
    line.locate(grid, stretch.begin, at);
    cell = grid.index_of(stretch.level, at);
    PIXVOX_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      inverse[axis] = 1 / line.direction[axis];
      const bool rises = inverse[axis] > 0;
      face[axis] = at[axis] + rises, last_face[axis] = rises ? grid.resolution[axis] : 0;
      face_step[axis] = rises ? 1 : -1, cell_step[axis] = rises ? stride : -stride;
      stride *= grid.resolution[axis];
      const float t = next_crossing(axis);
      crossing[axis] = fabsf(t) < INFINITY ? t : INFINITY;
    }
  }

  // Infinite at the grid's edge.
  PIXVOX_SHARED float next_crossing(int axis) const {
    const float t = rounded_product(face[axis] - line.origin[axis], inverse[axis]);
    return face[axis] == last_face[axis] ? INFINITY : t;
  }

  PIXVOX_SHARED float leaves_at() const {
    return lesser(crossing[0], lesser(crossing[1], crossing[2]));
  }

  // Crosses the faces at distance t, which is a finite `leaves_at`. With NaN it stays.
  PIXVOX_SHARED void advance(float t) {
    PIXVOX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const bool crosses = crossing[axis] == t;
      cell += crosses ? cell_step[axis] : 0, face[axis] += crosses ? face_step[axis] : 0;
      crossing[axis] = crosses ? next_crossing(axis) : crossing[axis];
    }
  }
};

}  // namespace pixvox::rays
