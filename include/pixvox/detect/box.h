// Boxes, their overlap, and their coding against anchors.
#pragma once

#include "pixvox/detect/exact.h"

namespace pixvox::detect {

// Corners, unless a `Form` says otherwise.
struct alignas(16) Box {
  float left, top, right, bottom;

  PIXVOX_SHARED float width() const { return right - left; }
  PIXVOX_SHARED float height() const { return bottom - top; }
  PIXVOX_SHARED float x() const { return 0.5f * (left + right); }
  PIXVOX_SHARED float y() const { return 0.5f * (top + bottom); }
  PIXVOX_SHARED bool is_finite() const {
    return fabsf(left) < infinity && fabsf(top) < infinity && fabsf(right) < infinity &&
           fabsf(bottom) < infinity;
  }
  PIXVOX_SHARED bool has_area() const { return width() > 0 && height() > 0 && is_finite(); }
  PIXVOX_SHARED float area() const { return rounded_product(width(), height()); }
};

// The length that two intervals share. What it makes of NaN differs between devices.
PIXVOX_SHARED float shared_length(float low, float high, float other_low, float other_high) {
#ifdef __CUDA_ARCH__
  return fmaxf(fminf(high, other_high) - fmaxf(low, other_low), 0);
#else
  return greater(lesser(high, other_high) - greater(low, other_low), 0.f);
#endif
}

// 0 unless both have a finite area. To spare the division, it may also be 0 if it is below `least`.
PIXVOX_SHARED float iou(const Box& a, const Box& b, float least = 0) {
  const float shared = rounded_product(shared_length(a.left, a.right, b.left, b.right),
                                       shared_length(a.top, a.bottom, b.top, b.bottom));
  const float joint = (a.area() + b.area()) - shared;
  if (!(shared > 0 && shared >= 0.999f * least * joint)) return 0;
  const float ratio = shared / joint;
  return ratio > 0 ? ratio : 0;
}

PIXVOX_SHARED bool overlap_exceeds(const Box& a, const Box& b, float threshold) {
  return iou(a, b, threshold) > threshold;
}

enum class Form { deltas, ltrb, xywh };

struct Coding {
  float centre_variance, size_variance;
  float max_log_scale;
  bool clips;
  float width, height;  // to clip to

  // Zeros unless both have an area.
  PIXVOX_SHARED Box encode(const Box& box, const Box& anchor) const {
    if (!box.has_area() || !anchor.has_area()) return {};
    return {(box.x() - anchor.x()) / (centre_variance * anchor.width()),
            (box.y() - anchor.y()) / (centre_variance * anchor.height()),
            logf(box.width() / anchor.width()) / size_variance,
            logf(box.height() / anchor.height()) / size_variance};
  }

  PIXVOX_SHARED Box decode(const Box& deltas, const Box& anchor) const {
    Box box;
    decode_axis(deltas.left, deltas.right, anchor.x(), anchor.width(), width, box.left, box.right);
    decode_axis(deltas.top, deltas.bottom, anchor.y(), anchor.height(), height, box.top,
                box.bottom);
    return box;
  }

  PIXVOX_SHARED void decode_axis(float shift, float growth, float centre, float size, float limit,
                                 float& low, float& high) const {
    centre = fmaf(shift * centre_variance, size, centre);
    size *= exact_exp(lesser(rounded_product(growth, size_variance), max_log_scale));
    low = fmaf(-0.5f, size, centre), high = fmaf(0.5f, size, centre);
    if (clips) low = clamp(low, 0, limit), high = clamp(high, 0, limit);
  }
};

}  // namespace pixvox::detect
