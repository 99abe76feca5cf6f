// The multiresolution grid encoding: its options and its passes.
#pragma once

#include <algorithm>
#include <span>

#include "pixvox/core/dtype.h"
#include "pixvox/core/launch.h"
#include "pixvox/fields/grid_general.h"

namespace pixvox::fields {

enum class GridType { hash, dense, tiled };

struct GridOptions {
  GridType type;
  int n_levels;
  int n_features_per_level;
  int log2_hashmap_size;
  int base_resolution;
  float per_level_scale;
  GridHash hash;
  Interpolation interpolation;
  bool stochastic_interpolation;
  bool fixed_point_pos;
  bool legacy_index;
  bool exact_resolutions;
};

// The options that tuned kernels take at run time, so that they add no instantiations.
struct TunedOptions {
  LevelLimit limit;
  float n_levels;
  bool is_smooth;

  PIXVOX_SHARED bool limits_each_row() const { return limit.fractions && limit.stride; }
  PIXVOX_SHARED LevelCutoff cutoff(int64_t row) const {
    return LevelCutoff::of(limit, row, n_levels);
  }
  // No row uses a level beyond this.
  PIXVOX_SHARED LevelCutoff batch_cutoff() const {
    return limits_each_row() ? LevelCutoff{n_levels} : cutoff(0);
  }
};

// The same cell, with weights that blend by Smoothstep.
template <int D>
PIXVOX_SHARED GridCell<D> smoothed(GridCell<D> cell) {
  PIXVOX_UNROLL
  for (int d = 0; d < D; ++d) cell.fraction[d] = smoothstep(cell.fraction[d]);
  return cell;
}

struct GridPass : GridView {
  std::span<const GridLevel> levels;

  // In a Composite, an earlier child's parameters can leave the table or its gradient misaligned.
  bool has_tuned_kernels(const Reals& entries) const {
    return rules.n_dims >= 2 && rules.n_dims <= 4 && rules.hash == GridHash::coherent_prime &&
           rules.interpolation != Interpolation::nearest && !rules.fixed_point &&
           !samples.direction &&
           entries.is_aligned_to(lesser(16, rules.n_features * entries.value_bytes())) &&
           std::ranges::all_of(levels, [&](const GridLevel& level) {
             return level.hashed || level.n_axes == rules.n_dims;
           });
  }

  TunedOptions tuned_options() const {
    return {samples.level_limit, static_cast<float>(rules.n_levels),
            rules.interpolation == Interpolation::smoothstep};
  }

  // Calls visit(D, F) with both as constants. This is the table of the tuned instantiations.
  template <class Visit>
  void with_tuned_shape(Visit&& visit) const {
    with_constant<2, 3, 4>(rules.n_dims, [&](auto dims) {
      with_constant<1, 2, 4, 8>(rules.n_features, [&](auto features) { visit(dims, features); });
    });
  }

  // Calls visit(D, a value of the pass's number type).
  template <class Visit>
  void with_general_shape(Visit&& visit) const {
    static_assert(max_grid_dims == 7);
    with_constant<1, 2, 3, 4, 5, 6, 7>(rules.n_dims, [&](auto dims) {
      with_number_type(samples, [&](auto number) { visit(dims, number); });
    });
  }
};

struct GridForward : GridPass {
  bool is_tuned() const {
    return has_tuned_kernels(table) && table.dtype == samples.features.values.dtype;
  }
};
PIXVOX_OPERATION(GridForward);

// Adds to `table_gradient`. The features are f16 or f32.
struct GridBackward : GridPass {
  float* table_gradient;
  bool deterministic;
  // The preceding kernel writes nothing that this reads, so the two may run concurrently.
  bool overlaps_previous;
  void* scratch;

  bool is_tuned() const {
    return has_tuned_kernels({table_gradient, DType::f32}) && !rules.stochastic;
  }
};
PIXVOX_OPERATION_WITH_SCRATCH(GridBackward);

// Adds to `out`, unless it `overwrites` it.
struct GridInputGradient : GridPass {
  float* out;

  // Only the GPU has a tuned kernel, and that needs no zeros to add to.
  bool overwrites(Device device) const { return device.is_gpu() && has_tuned_kernels(table); }
};
PIXVOX_OPERATION(GridInputGradient);

}  // namespace pixvox::fields
