// Searching each ray's sorted values, and sampling from a distribution along it.
#pragma once

#include "pixvox/rays/layout.h"

namespace pixvox::rays {

struct Bracket {
  int64_t left, right;
};

// `right` is the first key above the value, and `left` the one before; both stay within `rows`,
// which is not empty.
PIXVOX_SHARED Bracket bracket(const float* keys, RowRange rows, float value) {
  const int64_t right = rows.begin + partition_point(rows.end - rows.begin - 1, [&](int64_t k) {
                          return keys[rows.begin + k] <= value;
                        });
  return {greater(right - 1, rows.begin), right};
}

// `layout` is that of the values. Indices count within the ray if those are batched.
struct FindBrackets : AlongRays {
  Layout key_layout;
  const float *keys, *values;
  int64_t *lefts, *rights;

  PIXVOX_SHARED void along(int64_t ray) const {
    const RowRange rows = layout.samples_of(ray), key_rows = key_layout.samples_of(ray);
    const int64_t origin = layout.offsets.data ? 0 : key_rows.begin;
    for (int64_t i = rows.begin + lanes::index(); i < rows.end; i += lanes::count) {
      if (key_rows.begin == key_rows.end) {
        lefts[i] = rights[i] = -1;
      } else {
        const Bracket found = bracket(keys, key_rows, values[i]);
        lefts[i] = found.left - origin, rights[i] = found.right - origin;
      }
    }
  }
  PIXVOX_SHARED void pad(int64_t first, int64_t stride) const {
    layout.for_padding(first, stride, [&](int64_t i) { lefts[i] = rights[i] = -1; });
  }
};
PIXVOX_OPERATION(FindBrackets);

// Inverts a piecewise linear distribution at evenly spaced levels. An element is one new edge, with
// the sample that follows it.
struct Resample {
  Layout layout;
  const float *edges, *cdfs;
  const float* jitter;  // [rays]; optional
  Integers counts;      // [rays]; optional
  int64_t n_intervals;
  float *new_edges, *samples;

  PIXVOX_SHARED float sample(int64_t ray, RowRange rows, int64_t k, int64_t count) const {
    const float first = cdfs[rows.begin], rise = (cdfs[rows.end - 1] - first) / count;
    const float level = fmaf(k + (jitter ? jitter[ray] : 0.5f), rise, first);
    const auto [left, right] = bracket(cdfs, rows, level);
    const float height = cdfs[right] - cdfs[left];
    const float fraction = height < 1e-10f ? 0.5f : (level - cdfs[left]) / height;
    return fmaf(fraction, edges[right] - edges[left], edges[left]);
  }

  PIXVOX_SHARED void element(int64_t ray, int64_t k) const {
    const RowRange rows = layout.samples_of(ray);
    const int64_t count = counts.data ? lesser(counts[ray], n_intervals) : n_intervals;
    float edge = 0, middle = 0;
    if (rows.begin < rows.end && count > 0) {
      const float low = edges[rows.begin], high = edges[rows.end - 1];
      if (count == 1) {
        edge = k ? high : low, middle = k ? high : sample(ray, rows, 0, 1);
      } else {
        // The two samples around the edge, or for an outer edge, the two nearest.
        const int64_t second = greater<int64_t>(1, lesser(k, count - 1));
        const float a = sample(ray, rows, second - 1, count), b = sample(ray, rows, second, count);
        const float half = 0.5f * (b - a);
        edge = k == 0 ? greater(a - half, low) : k < count ? a + half : lesser(b + half, high);
        middle = k == 0 ? a : k < count ? b : edge;
      }
    }
    new_edges[ray * (n_intervals + 1) + k] = edge;
    if (k < n_intervals) samples[ray * n_intervals + k] = middle;
  }
};
PIXVOX_OPERATION(Resample);
void loop(const Resample& op, auto loops) { loops.aos(op.layout.n_rays, op.n_intervals + 1, op); }

}  // namespace pixvox::rays
