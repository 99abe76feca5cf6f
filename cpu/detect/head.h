#pragma once

#include "../core/parallel.h"
#include "../core/simd.h"
#include "pixvox/core/dtype.h"
#include "pixvox/detect/head.h"

namespace pixvox::detect {

// visit(T{}, anchor) for the anchors of an image, compiled for a CPU that has `fmaf`.
template <class Visit>
void for_each_anchor(const Head& head, Visit&& visit) {
  with_model_type(head.values.dtype, [&](auto value) {
    cpu::vectorised([&](auto) {
      for (int64_t anchor = 0; anchor < head.anchors; ++anchor) visit(value, anchor);
    });
  });
}

}  // namespace pixvox::detect
