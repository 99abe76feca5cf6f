// Which samples belong to which ray.
//
// An operation that works along rays has `n_rays()`, `along(ray)`, which all of a ray's lanes call,
// and perhaps `pad(first, stride)`, which all threads share, for the `n_slots()` that no ray owns.
#pragma once

#include "pixvox/core/operation.h"
#include "pixvox/core/ragged.h"
#include "pixvox/rays/lanes.h"

namespace pixvox::rays {

// Packed rays have offsets, and may leave padding at both ends. Batched ones are equally long.
struct Layout {
  Integers offsets;
  int64_t n_rays, n_slots;
  int64_t per_ray;  // without offsets

  PIXVOX_SHARED RowRange samples_of(int64_t ray) const {
    if (!offsets.data) return {ray * per_ray, (ray + 1) * per_ray};
    return Ragged{offsets, n_rays, n_slots}.rows_of(ray);
  }

  template <class Visit>
  PIXVOX_SHARED void for_padding(int64_t first, int64_t stride, Visit visit) const {
    if (!offsets.data) return;
    const int64_t begin = offsets[0], end = offsets[n_rays];
    if (begin < 0 || begin > end || end > n_slots) return;
    for (int64_t i = first; i < begin; i += stride) visit(i);
    for (int64_t i = end + first; i < n_slots; i += stride) visit(i);
  }
};

// The base of an operation whose samples are laid out already.
struct AlongRays {
  Layout layout;

  PIXVOX_SHARED int64_t n_rays() const { return layout.n_rays; }
  PIXVOX_SHARED int64_t n_slots() const { return layout.n_slots; }
};

// Packed samples, as marching and pruning write them.
struct PackedSamples {
  int64_t* ray_indices;
  float *starts, *ends;

  PIXVOX_SHARED void put(int64_t slot, int64_t ray, float start, float end) const {
    ray_indices[slot] = ray, starts[slot] = start, ends[slot] = end;
  }
  PIXVOX_SHARED void put_padding(int64_t slot) const { put(slot, -1, 0, 0); }
};

// offsets[r] = the first sample whose ray is r or later. Negative indices are trailing padding.
struct FindOffsets {
  Integers ray_indices;
  int64_t n_samples, n_rays;
  int64_t* offsets;  // [n_rays + 1]

  PIXVOX_SHARED void element(int64_t ray) const {
    offsets[ray] = partition_point(
        n_samples, [&](int64_t i) { return uint64_t(ray_indices[i]) < uint64_t(ray); });
  }
};
PIXVOX_OPERATION(FindOffsets);
void loop(const FindOffsets& op, auto loops) { loops.linear(op.n_rays + 1, op); }

// Replaces counts with their inclusive prefix sum.
struct SumCounts {
  int64_t* counts;
  int64_t length;
  void* scratch;
};
PIXVOX_OPERATION_WITH_SCRATCH(SumCounts);

}  // namespace pixvox::rays
