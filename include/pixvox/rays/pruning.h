// Dropping the samples that no light reaches, or that stop none.
#pragma once

#include "pixvox/rays/layout.h"
#include "pixvox/rays/medium.h"

namespace pixvox::rays {

// A hidden sample still dims those behind it.
struct FindVisible : AlongRays {
  Medium medium;
  float min_transmittance, min_alpha;
  uint8_t* visible;

  PIXVOX_SHARED void along(int64_t ray) const {
    const auto [begin, end] = layout.samples_of(ray);
    float carried = 1;
    for (int64_t base = begin; base < end; base += lanes::count) {
      const int64_t i = base + lanes::index();
      const Slab<float> slab = i < end ? medium.slab<float>(i) : Slab<float>{};
      const float reaching = lanes::exclusive_scan(slab.passed, carried, lanes::Multiply{});
      if (i < end)
        visible[i] = reaching >= min_transmittance && (min_alpha <= 0 || slab.alpha >= min_alpha);
    }
  }
  PIXVOX_SHARED void pad(int64_t first, int64_t stride) const {
    layout.for_padding(first, stride, [&](int64_t i) { visible[i] = 0; });
  }
};
PIXVOX_OPERATION(FindVisible);

// counts[ray + 1] = how many of its samples are kept, and counts[0] = 0, ready for SumCounts.
struct CountKept : AlongRays {
  const uint8_t* keep;
  int64_t* counts;

  PIXVOX_SHARED void along(int64_t ray) const {
    const auto [begin, end] = layout.samples_of(ray);
    int64_t count = 0;
    for (int64_t base = begin; base < end; base += lanes::count) {
      const int64_t i = base + lanes::index();
      count += lanes::count_votes(lanes::ballot(i < end && keep[i]));
    }
    if (lanes::index() == 0) counts[ray + 1] = count;
  }
  PIXVOX_SHARED void pad(int64_t first, int64_t) const {
    if (first == 0) counts[0] = 0;
  }
};
PIXVOX_OPERATION(CountKept);

// Moves the kept samples to the front of as many slots.
struct MoveKept : AlongRays {
  const uint8_t* keep;
  const float *starts, *ends;
  const int64_t* kept_offsets;
  PackedSamples kept;
  int64_t* sources;

  PIXVOX_SHARED void along(int64_t ray) const {
    const auto [begin, end] = layout.samples_of(ray);
    int64_t next = kept_offsets[ray];
    for (int64_t base = begin; base < end; base += lanes::count) {
      const int64_t i = base + lanes::index();
      const bool is_kept = i < end && keep[i];
      const uint32_t votes = lanes::ballot(is_kept);
      const int64_t slot = next + lanes::votes_below(votes);
      // Invalid offsets can make rays overlap, and so keep more samples than there are.
      if (is_kept && slot < n_slots()) kept.put(slot, ray, starts[i], ends[i]), sources[slot] = i;
      next += lanes::count_votes(votes);
    }
  }
  PIXVOX_SHARED void pad(int64_t first, int64_t stride) const {
    for (int64_t slot = kept_offsets[n_rays()] + first; slot < n_slots(); slot += stride)
      kept.put_padding(slot), sources[slot] = -1;
  }
};
PIXVOX_OPERATION(MoveKept);

}  // namespace pixvox::rays
