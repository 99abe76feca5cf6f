// The multiresolution grid encoding: its layout, its formulas and its three passes.
#pragma once

#include <vector>

#include "pixvox/core/launch.h"
#include "pixvox/fields/features.h"

namespace pixvox::fields {

enum class GridType { hash, dense, tiled };

struct GridOptions {
  GridType type;
  int n_levels;
  int n_features_per_level;
  int log2_hashmap_size;
  int base_resolution;
  float per_level_scale;
};

struct GridLevel {
  int64_t offset;  // entries before this level
  uint32_t size;   // entries; a power of two if hashed
  uint32_t resolution;
  float scale;
  uint16_t column;  // of its first feature
  bool hashed;
};

struct GridLayout {
  GridLayout(int n_dims, const GridOptions& options);

  int n_dims;
  int n_features;
  int64_t n_entries = 0;
  std::vector<GridLevel> levels;
};

// Calls visit(D, F) with both as constants. This is the table of the grid's instantiations.
template <class Visit>
void with_grid_shape(const GridLayout& layout, Visit&& visit) {
  with_constant<2, 3>(layout.n_dims, [&](auto dims) {
    with_constant<1, 2, 4, 8>(layout.n_features, [&](auto features) { visit(dims, features); });
  });
}

// The cell of one level that holds a position. Bit d of a corner's number is its step along axis d.
template <int D>
struct GridCell {
  static constexpr int n_corners = 1 << D;

  uint32_t vertex[D];
  float fraction[D];

  PIXVOX_SHARED GridCell(const float* position, float scale) {
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) {
      const float scaled = fmaf(scale, position[d], 0.5f);
      const float floor = floorf(scaled);
      vertex[d] = static_cast<uint32_t>(saturate_to_int(floor));
      fraction[d] = scaled - floor;
    }
  }

  // The product of the blend weights on every axis but `skipped`.
  PIXVOX_SHARED float weight(int corner, int skipped = -1) const {
    float product = 1;
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) {
      if (d != skipped) product *= corner >> d & 1 ? fraction[d] : 1 - fraction[d];
    }
    return product;
  }

  // The derivative of the corner's weight with respect to the scaled position.
  PIXVOX_SHARED float slope(int corner, int axis) const {
    return corner >> axis & 1 ? weight(corner, axis) : -weight(corner, axis);
  }

  PIXVOX_SHARED uint32_t hashed_index(const GridLevel& level, int corner) const {
    constexpr uint32_t factors[] = {1u, 2654435761u, 805459861u};
    uint32_t hash = 0;
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) hash ^= vertex[d] * factors[d] + (corner >> d & 1) * factors[d];
    return hash & (level.size - 1);
  }

  // Wraps once, which is all that the unit cube needs. Beyond that, see `wrap`.
  PIXVOX_SHARED uint32_t linear_index(const GridLevel& level, int corner) const {
    uint32_t first = 0, step = 0, stride = 1;
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) {
      first += vertex[d] * stride;
      step += (corner >> d & 1) * stride;
      stride *= level.resolution;
    }
    return lesser(first + step, first + step - level.size);
  }

  // Keeps every access in the level, whatever the position was.
  PIXVOX_SHARED static uint32_t wrap(const GridLevel& level, uint32_t index) {
    return __builtin_expect(index < level.size, 1) ? index : index % level.size;
  }

  // The entries of the corners first, first + step, ...
  template <int N>
  PIXVOX_SHARED void entries(const GridLevel& level, uint32_t (&out)[N], int first = 0) const {
    constexpr int step = n_corners / N;
    if (level.hashed) {
      PIXVOX_UNROLL
      for (int i = 0; i < N; ++i) out[i] = hashed_index(level, first | i * step);
      return;
    }
    uint32_t highest = 0;
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      out[i] = linear_index(level, first | i * step);
      highest = greater(highest, out[i]);
    }
    if (highest < level.size) return;
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) out[i] = wrap(level, out[i]);
  }
};

// Adds one level's share of a sample's input gradient to `sum`.
template <int D, int F, class T>
PIXVOX_SHARED void add_input_gradient(const GridLevel& level, const float* position, const T* table,
                                      const Features& gradient, int64_t row, float* sum) {
  const GridCell<D> cell(position, level.scale);
  uint32_t entries[cell.n_corners];
  cell.entries(level, entries);
  const float factor = level.scale * gradient.scale(row);
  PIXVOX_UNROLL
  for (int corner = 0; corner < cell.n_corners; ++corner) {
    float dot = 0;
    PIXVOX_UNROLL
    for (int f = 0; f < F; ++f) {
      dot += convert<float>(table[(level.offset + entries[corner]) * F + f]) *
             convert<float>(gradient.column<T>(level.column + f)[2 * row]);
    }
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) sum[d] += factor * dot * cell.slope(corner, d);
  }
}

// In all three, positions are row-major and the table has the dtype of the features.

struct GridForward {
  const GridLayout& layout;
  const float* positions;
  const void* table;
  Features out;
};
PIXVOX_OPERATION(GridForward);

// Adds to `table_gradient`.
struct GridBackward {
  const GridLayout& layout;
  const float* positions;
  Features gradient;
  float* table_gradient;
};
PIXVOX_OPERATION(GridBackward);

struct GridInputGradient {
  const GridLayout& layout;
  const float* positions;
  const void* table;
  Features gradient;
  float* out;
};
PIXVOX_OPERATION(GridInputGradient);

}  // namespace pixvox::fields
