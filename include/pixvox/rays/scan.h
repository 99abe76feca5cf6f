#pragma once

#include "pixvox/rays/layout.h"

namespace pixvox::rays {

// Running sums along each ray. Their gradient is the same sum from the other end.
struct RunningSum : AlongRays {
  const float* values;
  bool is_exclusive, is_reversed;
  float* sums;

  PIXVOX_SHARED void along(int64_t ray) const {
    const auto [begin, end] = layout.samples_of(ray);
    float carried = 0;
    for (int64_t done = 0; done < end - begin; done += lanes::count) {
      const int64_t k = done + lanes::index(), i = is_reversed ? end - 1 - k : begin + k;
      const bool is_sample = k < end - begin;
      const float value = is_sample ? values[i] : 0;
      const float before = lanes::exclusive_scan(value, carried, lanes::Add{});
      if (is_sample) sums[i] = is_exclusive ? before : before + value;
    }
  }
  PIXVOX_SHARED void pad(int64_t first, int64_t stride) const {
    layout.for_padding(first, stride, [&](int64_t i) { sums[i] = 0; });
  }
};
PIXVOX_OPERATION(RunningSum);

}  // namespace pixvox::rays
