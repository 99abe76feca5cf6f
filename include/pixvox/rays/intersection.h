#pragma once

#include "pixvox/core/operation.h"

namespace pixvox::rays {

struct Box {
  float low[3], high[3];
};

// A stretch of a line, by its distances.
struct Chord {
  float enter, leave;
};

struct Line {
  float origin[3], direction[3], inverse[3];
  bool is_finite = true;

  PIXVOX_SHARED Line(const float* origins, const float* directions, int64_t ray) {
    PIXVOX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      origin[axis] = origins[3 * ray + axis], direction[axis] = directions[3 * ray + axis];
      inverse[axis] = 1 / direction[axis];
      is_finite &= fabsf(origin[axis]) < INFINITY && fabsf(direction[axis]) < INFINITY;
    }
  }

  // A miss has enter > leave. A box includes its faces.
  PIXVOX_SHARED Chord chord(const Box& box) const {
    Chord chord{-INFINITY, INFINITY};
    bool may_hit = is_finite;
    PIXVOX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const float below = box.low[axis] - origin[axis], above = box.high[axis] - origin[axis];
      may_hit &= below <= above;
      if (fabsf(inverse[axis]) == INFINITY) {
        may_hit &= below <= 0 && above >= 0;
      } else {
        const float a = below * inverse[axis], b = above * inverse[axis];
        chord = {greater(chord.enter, lesser(a, b)), lesser(chord.leave, greater(a, b))};
      }
    }
    return may_hit ? chord : Chord{INFINITY, -INFINITY};
  }
};

struct IntersectBoxes {
  const float *origins, *directions;
  const Box* boxes;
  int64_t n_rays, n_boxes;
  float near, far, miss;
  float *entries, *exits;
  uint8_t* hits;

  PIXVOX_SHARED void element(int64_t ray, int64_t box) const {
    const auto [enter, leave] = Line(origins, directions, ray).chord(boxes[box]);
    const bool is_hit = enter <= leave && leave > 0;
    const int64_t i = ray * n_boxes + box;
    entries[i] = is_hit ? greater(enter, near) : miss;
    exits[i] = is_hit ? lesser(leave, far) : miss;
    hits[i] = is_hit;
  }
};
PIXVOX_OPERATION(IntersectBoxes);
void loop(const IntersectBoxes& op, auto loops) { loops.aos(op.n_rays, op.n_boxes, op); }

}  // namespace pixvox::rays
