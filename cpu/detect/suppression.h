#pragma once

#include <algorithm>

#include "pixvox/detect/box.h"

namespace pixvox::detect {

// The boxes that one class has kept so far, in room that the caller supplies.
struct Survivors {
  Box* boxes;
  int64_t count = 0;

  bool admit(const Box& box, float threshold) {
    const auto suppresses = [&](const Box& kept) { return overlap_exceeds(kept, box, threshold); };
    if (std::any_of(boxes, boxes + count, suppresses)) return false;
    boxes[count++] = box;
    return true;
  }
};

}  // namespace pixvox::detect
