// Marching is three launches: March counts each ray's samples, SumCounts finds where they go, and
// March writes them. None waits for the host.
#pragma once

#include "pixvox/rays/traversal.h"

namespace pixvox::rays {

// Both passes are the same code, so they find the same samples.
// Floor: 16 bytes written for each sample; in practice, the instructions that test empty space.
struct March {
  // Step numbers up to here are exact in f32.
  static constexpr int32_t most_steps = 1 << 24;
  static constexpr int cells_ahead = 8;

  Grid grid;
  const float *origins, *directions;
  const float *nears, *fars;  // optional, in place of `near` and `far`
  float near, far;
  float step, cone;  // an interval at t has the length max(step, t * cone); with no step, a cell's
  int32_t max_per_ray;
  int64_t ray_count;

  bool writes;
  int64_t* sums;         // [rays + 1]: 0 and the counts, and after SumCounts, their running sum
  int32_t* first_steps;  // [rays]: where the second pass can begin
  float* stops;          // [rays]; NaN where a step is too small to advance the distance
  int64_t* stalled;      // optional; set to 1 if there is such a ray

  // Rays are kept whole, in order, while they fit.
  int64_t capacity;
  PackedSamples samples;
  bool marks_runs;  // whether `begins_run` is written, which needs a walk through every cell
  uint8_t* begins_run;
  int64_t* offsets;            // [rays + 1]
  int64_t *n_fitted, *needed;  // the number of rays that fit, and of samples in all rays

  PIXVOX_SHARED int64_t n_rays() const { return ray_count; }
  PIXVOX_SHARED int64_t n_slots() const { return writes ? capacity : 0; }
  PIXVOX_SHARED bool is_for_lanes() const { return step > 0 && cone == 0 && !marks_runs; }
  PIXVOX_SHARED float length_at(float t) const { return greater(step, rounded_product(t, cone)); }
  PIXVOX_SHARED bool advances(float t) const {
    return fabsf(t) < INFINITY && (step == 0 || fabsf(t) <= length_at(t) * 0x1p23f);
  }

  // One ray's progress.
  struct Trip {
    int64_t ray, first_slot;
    float near, far;
    int32_t most, count;
    bool is_in_run = false;
  };

  // `most` is 0 if the ray has nothing to write.
  PIXVOX_SHARED Trip begin(int64_t ray) const {
    Trip trip{ray, 0, nears ? nears[ray] : near, fars ? fars[ray] : far, max_per_ray, 0};
    if (writes) {
      trip.first_slot = sums[ray];
      trip.most = sums[ray + 1] <= capacity ? sums[ray + 1] - sums[ray] : 0;
    }
    return trip;
  }

  PIXVOX_SHARED void finish(const Trip& trip, float stop, bool is_stalled) const {
    if (writes) return;
    is_stalled |= trip.count == most_steps;
    sums[trip.ray + 1] = is_stalled ? 0 : trip.count;
    stops[trip.ray] = is_stalled ? NAN : stop;
    if (is_stalled && stalled) *stalled = 1;
  }

  // Even steps: interval k is near + [k, k + 1] * step, so each lane can test its own.
  PIXVOX_SHARED void along(int64_t ray) const {
    Trip trip = begin(ray);
    if (trip.most == 0) return;
    const Line line(origins, directions, ray);
    const auto edge = [&](float k) { return fmaf(k, step, trip.near); };
    // The first step whose midpoint is at or past t.
    const auto step_at = [&](float t) {
      return saturate_to_int(ceilf(lesser<float>((t - trip.near) / step - 0.5f, most_steps)));
    };
    int32_t next = writes ? first_steps[ray] : 0, first_step = 0;
    bool is_stalled = false;
    Stretch stretch{trip.near, trip.near, -1};
    while (trip.count < trip.most && next_stretch(grid, line, trip.far, stretch)) {
      is_stalled = !advances(trip.near) || !advances(stretch.end);
      if (is_stalled) break;
      const GridLine local(grid, line, stretch.level);
      const int32_t end = step_at(stretch.end);
      int32_t base = greater(next, step_at(stretch.begin));
      next = greater(next, end);
      for (; base < end && trip.count < trip.most; base += lanes::count) {
        const int32_t k = base + lanes::index();
        int32_t cell[3];
        local.locate(grid, edge(k + 0.5f), cell);
        const bool is_sample = grid.is_occupied(grid.index_of(stretch.level, cell)) & (k < end);
        const uint32_t votes = lanes::ballot(is_sample);
        if (!votes) continue;
        if (trip.count == 0) first_step = base + lanes::first_voter(votes);
        const int32_t rank = trip.count + lanes::votes_below(votes);
        if (writes && is_sample && rank < trip.most)
          samples.put(trip.first_slot + rank, ray, edge(k), edge(k + 1));
        trip.count = lesser(trip.count + lanes::count_votes(votes), trip.most);
        if (trip.count == trip.most)
          next = base + lanes::first_voter(lanes::ballot(is_sample && rank == trip.most - 1)) + 1;
      }
    }
    if (writes || lanes::index()) return;
    first_steps[ray] = first_step;
    finish(trip, edge(next), is_stalled);
  }

  // Passes over empty space in steps of one length, until their midpoint reaches `end`.
  PIXVOX_SHARED float skipped(float t, float end) const {
    const float length = length_at(t), gap = end - fmaf(0.5f, length, t);
    // An exact division would branch. The remainders correct the quick one, alike on both devices.
    const float guess = ceilf(quick_divide(gap, length));
    const float count = fmaf(-guess, length, gap) > 0       ? guess + 1
                        : fmaf(1 - guess, length, gap) <= 0 ? guess - 1
                                                            : guess;
    return gap > 0 ? fmaf(count, length, t) : t;
  }

  PIXVOX_SHARED void emit(Trip& trip, float start, float end) const {
    if (writes) samples.put(trip.first_slot + trip.count, trip.ray, start, end);
    if (writes && marks_runs) begins_run[trip.first_slot + trip.count] = !trip.is_in_run;
    ++trip.count, trip.is_in_run = true;
  }

  // Returns where the march stands after an occupied cell that ends at `end`.
  PIXVOX_SHARED float fill_cell(Trip& trip, float t, float end) const {
    if (step == 0) return emit(trip, t, end), end;
    for (float length; fmaf(0.5f, length = length_at(t), t) < end && trip.count < trip.most;) {
      emit(trip, t, t + length);
      t += length;
    }
    return t;
  }

  // With a cone, whole cells or runs, an interval depends on the cells before it, so one thread
  // walks the ray.
  PIXVOX_SHARED void element(int64_t ray) const {
    Trip trip = begin(ray);
    if (trip.most == 0) return;
    const Line line(origins, directions, ray);
    float t = trip.near, reached = t;
    bool is_stalled = false;
    Stretch stretch{t, t, -1};
    while (trip.count < trip.most && next_stretch(grid, line, trip.far, stretch)) {
      is_stalled = !advances(step > 0 ? t : stretch.begin) || !advances(stretch.end);
      if (is_stalled) break;
      t = step > 0 ? skipped(t, stretch.begin) : stretch.begin;
      trip.is_in_run &= stretch.begin == reached;
      reached = stretch.begin;
      // Rounding leaves slivers where faces coincide. They join a neighbouring cell.
      const float sliver =
          rounded_product(0x1p-21f, greater(fabsf(stretch.begin), fabsf(stretch.end)));
      CellWalk walk(grid, line, stretch);
      for (bool is_last = false; !is_last && trip.count < trip.most;) {
        // The walk runs ahead, so that several cells' bits are on their way at once. Past the
        // stretch's end it repeats the last cell, which then has no length.
        float ends[cells_ahead];
        uint32_t cells[cells_ahead], occupied = 0;
        PIXVOX_UNROLL
        for (int i = 0; i < cells_ahead; ++i) {
          cells[i] = walk.cell;
          is_last = !(walk.leaves_at() < stretch.end - sliver);
          ends[i] = is_last ? stretch.end : walk.leaves_at();
          walk.advance(is_last ? NAN : ends[i]);
        }
        PIXVOX_UNROLL
        for (int i = 0; i < cells_ahead; ++i) occupied |= grid.is_occupied(cells[i]) << i;
        PIXVOX_UNROLL
        for (int i = 0; i < cells_ahead; ++i) {
          const bool enters = (ends[i] - reached > sliver) & (trip.count < trip.most);
          const bool is_occupied = occupied >> i & 1, skips = enters & !is_occupied;
          const float beyond = skipped(t, ends[i]);
          if (enters & is_occupied) t = fill_cell(trip, t, ends[i]);
          t = !skips ? t : step > 0 ? beyond : ends[i];
          reached = enters ? ends[i] : reached, trip.is_in_run &= !skips;
        }
      }
      reached = stretch.end;
    }
    finish(trip, t, is_stalled);
  }

  PIXVOX_SHARED void pad(int64_t first, int64_t stride) const {
    if (!writes) {
      if (first == 0) sums[0] = 0;
      return;
    }
    int64_t fitted = ray_count;
    if (sums[ray_count] > capacity)
      fitted = partition_point(ray_count, [&](int64_t ray) { return sums[ray + 1] <= capacity; });
    const int64_t used = sums[fitted];
    for (int64_t i = first; i <= ray_count; i += stride) offsets[i] = lesser(sums[i], used);
    for (int64_t slot = used + first; slot < capacity; slot += stride) samples.put_padding(slot);
    if (first == 0) *n_fitted = fitted, *needed = sums[ray_count];
  }
};
PIXVOX_OPERATION(March);

}  // namespace pixvox::rays
