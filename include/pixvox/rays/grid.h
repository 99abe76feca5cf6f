// Occupancy grids: a bit for each cell of each level, and the running densities that set them.
#pragma once

#include "pixvox/core/random.h"
#include "pixvox/rays/intersection.h"
#include "pixvox/rays/layout.h"

namespace pixvox::rays {

// Cell ((level * X + x) * Y + y) * Z + z is bit cell % 32 of word cell / 32. There are at most
// 2^30.
struct Grid {
  const uint32_t* bits;
  const Box* boxes;  // [n_levels], smallest first
  int32_t n_levels, resolution[3];

  PIXVOX_SHARED int32_t n_cells() const {
    return n_levels * resolution[0] * resolution[1] * resolution[2];
  }
  PIXVOX_SHARED bool is_occupied(uint32_t cell) const { return bits[cell / 32] >> cell % 32 & 1; }
  PIXVOX_SHARED uint32_t index_of(int32_t level, const int32_t (&at)[3]) const {
    return ((level * resolution[0] + at[0]) * resolution[1] + at[1]) * resolution[2] + at[2];
  }
};

// The sum and the number of the densities that are not negative.
struct Tally {
  double sum, count;

  PIXVOX_SHARED friend Tally operator+(Tally a, Tally b) {
    return {a.sum + b.sum, a.count + b.count};
  }
};

// Each chunk of cells takes the place of a ray, so the sums have a fixed order.
struct TallyChunks {
  static constexpr int chunk_length = 2048;

  const float* densities;
  int64_t n_cells;
  Tally* tallies;

  PIXVOX_SHARED int64_t n_rays() const { return divide_up(n_cells, chunk_length); }
  PIXVOX_SHARED void along(int64_t chunk) const {
    const int64_t end = lesser(n_cells, (chunk + 1) * chunk_length);
    Tally tally{};
    for (int64_t i = chunk * chunk_length + lanes::index(); i < end; i += lanes::count) {
      const bool counts = densities[i] >= 0;
      tally = tally + Tally{counts ? densities[i] : 0.f, double(counts)};
    }
    tally = lanes::sum(tally);
    if (lanes::index() == 0) tallies[chunk] = tally;
  }
};
PIXVOX_OPERATION(TallyChunks);

// threshold = min(most, the mean of the tallied densities).
struct FindThreshold {
  const Tally* tallies;
  int64_t n_tallies;
  float most;
  float* threshold;

  PIXVOX_SHARED int64_t n_rays() const { return 1; }
  PIXVOX_SHARED void along(int64_t) const {
    Tally tally{};
    for (int64_t i = lanes::index(); i < n_tallies; i += lanes::count) tally = tally + tallies[i];
    tally = lanes::sum(tally);
    if (lanes::index() == 0)
      *threshold = tally.count ? lesser<double>(most, tally.sum / tally.count) : most;
  }
};
PIXVOX_OPERATION(FindThreshold);

// A cell is occupied if its flag is set, or without flags, if its density is above the threshold.
struct PackGrid {
  const uint8_t* flags;
  const float *densities, *threshold;
  int64_t n_cells;
  uint32_t* bits;

  PIXVOX_SHARED void element(int64_t word) const {
    uint32_t packed = 0;
    PIXVOX_UNROLL
    for (int bit = 0; bit < 32; ++bit) {
      // Reading the last cell again leaves no branch between the loads.
      const int64_t cell = lesser(32 * word + bit, n_cells - 1);
      packed |= uint32_t(flags ? flags[cell] != 0 : densities[cell] > *threshold) << bit;
    }
    const int64_t left = n_cells - 32 * word;
    bits[word] = left < 32 ? packed & ((1u << left) - 1) : packed;
  }
};
PIXVOX_OPERATION(PackGrid);
void loop(const PackGrid& op, auto loops) { loops.linear(divide_up(op.n_cells, 32), op); }

// Cells whose density is to be measured, and a random point in each. The first `n_uniform` are any
// cells, and the rest are occupied ones, found by rejection.
struct DrawCells {
  static constexpr int most_attempts = 256;

  Grid grid;
  bool takes_all;  // each cell once, in order
  int64_t n_uniform, n_draws;
  uint64_t seed;
  Integers step;  // optional; on the device, so that a graph draws anew
  int64_t* cells;
  float* points;

  PIXVOX_SHARED void element(int64_t i) const {
    const uint64_t key = random_bits(random_bits(seed, step.data ? step[0] : 0), i);
    uint32_t cell = i;
    for (int attempt = 0; attempt < most_attempts && !takes_all; ++attempt) {
      cell = (random_bits(key, 3 + attempt) >> 32) * grid.n_cells() >> 32;
      if (i < n_uniform || grid.is_occupied(cell)) break;
    }
    cells[i] = cell;
    const Box& box = grid.boxes[cell / (grid.n_cells() / grid.n_levels)];
    PIXVOX_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      const uint32_t side = grid.resolution[axis];
      const float within = fmaf(float(random_bits(key, axis) >> 40), 0x1p-24f, float(cell % side));
      points[3 * i + axis] = fmaf(within / side, box.high[axis] - box.low[axis], box.low[axis]);
      cell /= side;
    }
  }
};
PIXVOX_OPERATION(DrawCells);
void loop(const DrawCells& op, auto loops) { loops.linear(op.n_draws, op); }

// updated = max(decay * density, the largest measurement) where a cell is measured and is not
// negative. In between, `updated` holds the bits of those largest measurements, or -1: floats that
// are not negative are ordered as their bits are, so an integer atomic finds them in any order.
struct UpdateGrid {
  struct Clear {};
  struct Measure {};
  struct Merge {};

  const float* densities;
  Integers cells;  // one that is out of range is skipped
  const float* measured;
  int64_t n_cells, n_measured;
  float decay;
  int32_t* updated;

  template <class Step>
  PIXVOX_SHARED void element(int64_t i) const {
    take(Step{}, i);
  }
  PIXVOX_SHARED void take(Clear, int64_t cell) const { updated[cell] = -1; }
  PIXVOX_SHARED void take(Measure, int64_t i) const {
    if (cells[i] < 0 || cells[i] >= n_cells) return;
    int32_t* peak = updated + cells[i];
    const int32_t bits = measured[i] > 0 ? bits_of(measured[i]) : 0;
#ifdef __CUDA_ARCH__
    atomicMax(peak, bits);
#else
    for (int32_t seen = -1; seen < bits;) {
      if (__atomic_compare_exchange_n(peak, &seen, bits, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        break;
    }
#endif
  }
  PIXVOX_SHARED void take(Merge, int64_t cell) const {
    const float old = densities[cell];
    const bool stays = updated[cell] < 0 || old < 0;
    updated[cell] = bits_of(stays ? old : greater(float_of(updated[cell]), decay * old));
  }
};
PIXVOX_OPERATION(UpdateGrid);
void loop(const UpdateGrid& op, auto loops) {
  loops.linear(op.n_cells, op, UpdateGrid::Clear{});
  loops.linear(op.n_measured, op, UpdateGrid::Measure{});
  loops.linear(op.n_cells, op, UpdateGrid::Merge{});
}

}  // namespace pixvox::rays
