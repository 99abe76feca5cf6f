// The grid with every option as a run-time argument, for the configurations that have no tuned
// kernels. The operations are those of grid.h, one sample and level at a time.
#pragma once

#include "pixvox/core/random.h"
#include "pixvox/fields/grid.h"

namespace pixvox::fields {

template <class Visit>
void with_grid_dims(int n_dims, Visit&& visit) {
  static_assert(most_grid_dims == 7);
  with_constant<1, 2, 3, 4, 5, 6, 7>(n_dims, visit);
}

template <int D>
class GeneralCell {
 public:
  PIXVOX_SHARED GeneralCell(const GridRules& rules, const GridLevel& level, const float* position)
      : rules_(rules), level_(level), cell_(position, level.scale) {
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) {
      const float t = cell_.fraction[d];
      const bool smooth = rules.interpolation == Interpolation::smoothstep;
      // Multiplying by zero keeps a NaN.
      cell_.fraction[d] = is_nearest() ? 0 * t : smooth ? t * t * (3 - 2 * t) : t;
      rate_[d] = level.scale * (is_nearest() ? 0 : smooth ? 6 * t * (1 - t) : 1);
    }
  }

  PIXVOX_SHARED int n_corners() const { return is_nearest() ? 1 : cell_.n_corners; }
  PIXVOX_SHARED float weight(int corner) const { return cell_.weight(corner); }
  PIXVOX_SHARED float slope(int corner, int axis) const {
    return rate_[axis] * cell_.slope(corner, axis);
  }

  // The corner that is upper on exactly those axes whose weight exceeds `threshold`.
  PIXVOX_SHARED int corner_above(float threshold) const {
    int corner = 0;
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) corner |= (threshold < cell_.fraction[d]) << d;
    return corner;
  }

  // Where the corner's first feature lies in the table.
  PIXVOX_SHARED int64_t first_param(int corner) const {
    const uint32_t index = level_.hashed ? hash(corner) & (level_.size - 1)
                                         : cell_.wrap(level_, cell_.linear_index(level_, corner));
    return (level_.offset + index) * rules_.n_features;
  }

 private:
  PIXVOX_SHARED bool is_nearest() const { return rules_.interpolation == Interpolation::nearest; }

  PIXVOX_SHARED uint32_t hash(int corner) const {
    uint32_t hash = 0;
    uint64_t draw = 0;
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) {
      const uint32_t vertex = cell_.vertex[d] + (corner >> d & 1);
      switch (rules_.hash) {
        case GridHash::coherent_prime: hash ^= vertex * coherent_factor(d); break;
        case GridHash::prime: hash ^= vertex * prime_factor(d); break;
        case GridHash::reversed_prime: hash ^= vertex * prime_factor(most_grid_dims - 1 - d); break;
        case GridHash::base_convert: hash = (hash + vertex) * 2531011u; break;
        case GridHash::rng: draw ^= uint64_t{vertex} << d * (64 / D); break;
      }
    }
    return rules_.hash == GridHash::rng ? grid_generator(draw).next() : hash;
  }

  const GridRules rules_;
  const GridLevel level_;
  GridCell<D> cell_;
  float rate_[D];  // of each blend weight, with respect to the position
};

struct GeneralGridPass {
  GridRules rules;
  const float* positions;
  Features features;  // the output, or its gradient

  template <int D, class T>
  PIXVOX_SHARED void interpolate(const GridLevel& level, int64_t row, const T* table) const {
    const GeneralCell<D> cell(rules, level, positions + row * D);
    float sums[most_grid_features] = {};
    for (int corner = 0; corner < cell.n_corners(); ++corner) {
      const T* entry = table + cell.first_param(corner);
      const float weight = cell.weight(corner);
      for_each_feature([&](int f) { sums[f] += weight * convert<float>(entry[f]); });
    }
    for_each_feature([&](int f) { at<T>(level, row, f) = convert<T>(sums[f]); });
  }

  // add(index of a parameter, its share of the gradient)
  template <int D, class T, class Add>
  PIXVOX_SHARED void scatter(const GridLevel& level, int64_t row, Add&& add) const {
    const GeneralCell<D> cell(rules, level, positions + row * D);
    const auto add_corner = [&](int corner, float weight) {
      const int64_t first = cell.first_param(corner);
      const float factor = weight * features.scale(row);
      for_each_feature(
          [&](int f) { add(first + f, factor * convert<float>(at<T>(level, row, f))); });
    };
    if (!rules.stochastic) {
      for (int corner = 0; corner < cell.n_corners(); ++corner)
        add_corner(corner, cell.weight(corner));
      return;
    }
    // tiny-cuda-nn numbers its draws by a batch padded to 256.
    const int64_t draw = row + level.column / rules.n_features * round_up(features.rows, 256);
    add_corner(cell.corner_above(grid_generator(draw).next_float()), 1 + 0 * cell.weight(0));
  }

  template <int D, class T>
  PIXVOX_SHARED void add_input_gradient(const GridLevel& level, int64_t row, const T* table,
                                        float* out) const {
    const GeneralCell<D> cell(rules, level, positions + row * D);
    float sums[D] = {};
    for (int corner = 0; corner < cell.n_corners(); ++corner) {
      const T* entry = table + cell.first_param(corner);
      float dot = 0;
      for_each_feature(
          [&](int f) { dot += convert<float>(entry[f]) * convert<float>(at<T>(level, row, f)); });
      PIXVOX_UNROLL
      for (int d = 0; d < D; ++d) sums[d] += dot * cell.slope(corner, d);
    }
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) out[row * D + d] += sums[d] * features.scale(row);
  }

 private:
  template <class T>
  PIXVOX_SHARED T& at(const GridLevel& level, int64_t row, int feature) const {
    return features.column<T>(level.column + feature)[2 * row];
  }

  // Unrolled to the largest count, so that arrays indexed by the feature stay in registers.
  template <class Visit>
  PIXVOX_SHARED void for_each_feature(Visit&& visit) const {
    PIXVOX_UNROLL
    for (int f = 0; f < most_grid_features; ++f) {
      if (f < rules.n_features) visit(f);
    }
  }
};

struct GeneralGridForward : GridForward {};
PIXVOX_OPERATION(GeneralGridForward);

struct GeneralGridBackward : GridBackward {};
PIXVOX_OPERATION(GeneralGridBackward);

// Adds to `out`.
struct GridInputGradient {
  const GridLayout& layout;
  const float* positions;
  const void* table;
  Features gradient;
  float* out;
};
PIXVOX_OPERATION(GridInputGradient);

}  // namespace pixvox::fields
