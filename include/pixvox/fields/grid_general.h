// The grid's formulas with every option as an argument, one sample and level at a time. They serve
// the configurations that have no tuned kernels, higher derivatives, and compiled models.
#pragma once

#include "pixvox/fields/grid_cell.h"
#include "pixvox/fields/samples.h"

namespace pixvox::fields {

// Which levels a sample uses. As in tiny-cuda-nn, a level exactly at the cutoff is trained but not
// read.
struct LevelCutoff {
  float last;

  PIXVOX_SHARED static LevelCutoff of(const LevelLimit& limit, int64_t row, float n_levels) {
    return {limit.fractions ? limit.fractions[row * limit.stride] * n_levels + 0.001f : n_levels};
  }
  PIXVOX_SHARED bool reads(int level_index) const { return level_index < last; }
  PIXVOX_SHARED bool trains(int level_index) const { return level_index <= last; }
};

template <class Number>
PIXVOX_SHARED Number smoothstep(Number t) {
  return t * t * (3.f - 2.f * t);
}

template <class Number>
PIXVOX_SHARED Number smoothstep_slope(Number t) {
  return 6.f * t * (1.f - t);
}

template <int D, class Number>
class GeneralCell {
 public:
  // input(dim) gives the sample's position.
  template <class Input>
  PIXVOX_SHARED GeneralCell(const GridRules& rules, const GridLevel& level, const LevelLimit& limit,
                            int64_t row, Input&& input)
      : rules_(rules), level_(level), row_(row) {
    Number x[D];
    float position[D];
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) position[d] = value_of(x[d] = input(d));
    cell_ = rules.fixed_point ? fixed_point_cell(position) : GridCell<D>(position, level.scale);
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) {
      const Number t = with_value(level.scale * x[d], cell_.fraction[d]);
      const bool smooth = rules.interpolation == Interpolation::smoothstep;
      // Multiplying by zero keeps a NaN.
      blend_[d] = is_nearest() ? 0.f * t : smooth ? smoothstep(t) : t;
      rate_[d] = level.scale * (is_nearest() ? Number(0.f)
                                : smooth     ? smoothstep_slope(t)
                                             : Number(1.f));
    }
    const LevelCutoff cutoff = LevelCutoff::of(limit, row, rules.n_levels);
    is_read_ = !limit.fractions || cutoff.reads(index());
    is_trained_ = !limit.fractions || cutoff.trains(index());
  }

  // emit(column, value) for each of the level's features.
  template <class Emit>
  PIXVOX_SHARED void interpolate(const Reals& table, Emit&& emit) const {
    Number sums[max_grid_features] = {};
    if (is_read_) {
      for_each_corner(0, 1, [&](int corner) {
        const Number factor = weight(corner);
        read_entry(table, corner, [&](int f, float value) { sums[f] = sums[f] + value * factor; });
      });
    }
    for_each_feature([&](int f) { emit(level_.column + f, sums[f]); });
  }

  // The parameters' gradient: calls visit(index of an entry's first parameter, its weight) for the
  // corners first, first + step, ... With stochastic interpolation only one random corner is
  // visited, with weight 1, and `batch_rows` determines which random number is drawn.
  template <class Visit>
  PIXVOX_SHARED void for_each_contribution(int first, int step, int64_t batch_rows,
                                           Visit&& visit) const {
    if (!is_trained_) return;
    if (!rules_.stochastic || sizeof(Number) > sizeof(float)) {
      return for_each_corner(first, step,
                             [&](int corner) { visit(first_param(corner), weight(corner)); });
    }
    if (first) return;
    // tiny-cuda-nn numbers its draws by a batch padded to 256.
    const float threshold = grid_generator(row_ + index() * round_up(batch_rows, 256)).next_float();
    int corner = 0;
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) corner |= (threshold < value_of(blend_[d])) << d;
    visit(first_param(corner), 1.f + 0.f * weight(0));
  }

  // Adds this level's term of dL/dx to `sums`. gradient(column) returns dL/d feature[column].
  template <class Gradient>
  PIXVOX_SHARED void add_input_gradient(const Reals& table, Gradient&& gradient,
                                        Number (&sums)[D]) const {
    if (!is_read_) return;
    Number upstream[max_grid_features] = {};
    for_each_feature([&](int f) { upstream[f] = gradient(level_.column + f); });
    for_each_corner(0, 1, [&](int corner) {
      Number dot = 0.f;
      read_entry(table, corner, [&](int f, float value) { dot = dot + value * upstream[f]; });
      PIXVOX_UNROLL
      for (int d = 0; d < D; ++d) {
        const Number contribution = dot * rate_[d] * weight(corner, d);
        sums[d] = corner >> d & 1 ? sums[d] + contribution : sums[d] - contribution;
      }
    });
  }

  // Unrolled to the largest count, so that arrays indexed by the feature stay in registers.
  template <class Visit>
  PIXVOX_SHARED void for_each_feature(Visit&& visit) const {
    PIXVOX_UNROLL
    for (int f = 0; f < max_grid_features; ++f) {
      if (f < rules_.n_features) visit(f);
    }
  }

 private:
  PIXVOX_SHARED bool is_nearest() const { return rules_.interpolation == Interpolation::nearest; }
  PIXVOX_SHARED int index() const { return level_.column / rules_.n_features; }

  PIXVOX_SHARED GridCell<D> fixed_point_cell(const float* position) const {
    constexpr float whole = 0x1p32f;
    const float cells = floorf(whole / level_.scale);
    const uint32_t width = cells < whole ? greater(static_cast<uint32_t>(cells), 1u) : ~0u;
    GridCell<D> cell;
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) {
      const uint32_t shifted = bits_of(position[d]) + width / 2;
      cell.vertex[d] =
          shifted / width + (shifted < width / 2 ? static_cast<uint32_t>(level_.scale) : 0);
      cell.fraction[d] =
          level_.scale / whole * static_cast<float>(shifted - cell.vertex[d] * width);
    }
    return cell;
  }

  template <class Visit>
  PIXVOX_SHARED void for_each_corner(int first, int step, Visit&& visit) const {
    const int count = is_nearest() ? 1 : cell_.n_corners;
    if constexpr (D <= 4) {
      PIXVOX_UNROLL_IF_FIXED
      for (int corner = first; corner < count; corner += step) visit(corner);
    } else {
      PIXVOX_NO_UNROLL
      for (int corner = first; corner < count; corner += step) visit(corner);
    }
  }

  // The product of the blend weights on every axis but `skipped`.
  PIXVOX_SHARED Number weight(int corner, int skipped = -1) const {
    Number product = 1.f;
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) {
      if (d != skipped) product = product * (corner >> d & 1 ? blend_[d] : 1.f - blend_[d]);
    }
    return product;
  }

  // visit(feature, value)
  template <class Visit>
  PIXVOX_SHARED void read_entry(const Reals& table, int corner, Visit&& visit) const {
    const int64_t first = first_param(corner);
    if (rules_.n_features == 1) return visit(0, table[first]);
    for_each_feature([&](int f) {
      if (f % 2) return;
      float values[2];
      table.get_pair(first + f, values[0], values[1]);
      visit(f, values[0]);
      visit(f + 1, values[1]);
    });
  }

  PIXVOX_SHARED int64_t first_param(int corner) const {
    const uint32_t entry =
        level_.hashed ? hash(corner) & (level_.size - 1)
                      : cell_.wrap(level_, cell_.linear_index(level_, corner, level_.n_axes));
    return (level_.offset + entry) * rules_.n_features;
  }

  PIXVOX_SHARED uint32_t hash(int corner) const {
    if (rules_.hash == GridHash::coherent_prime) return cell_.hashed_index(level_, corner);
    uint32_t hash = 0;
    uint64_t draw = 0;
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) {
      const uint32_t vertex = cell_.vertex[d] + (corner >> d & 1);
      switch (rules_.hash) {
        case GridHash::prime: hash ^= vertex * prime_factor(d); break;
        case GridHash::reversed_prime: hash ^= vertex * prime_factor(max_grid_dims - 1 - d); break;
        case GridHash::base_convert: hash = (hash + vertex) * 2531011u; break;
        default: draw ^= uint64_t{vertex} << d * (64 / D); break;
      }
    }
    return rules_.hash == GridHash::rng ? grid_generator(draw).next() : hash;
  }

  const GridRules rules_;
  const GridLevel level_;
  const int64_t row_;
  GridCell<D> cell_;
  Number blend_[D];
  Number rate_[D];  // derivative of each blend weight with respect to the position
  bool is_read_, is_trained_;
};

// A grid and a batch.
struct GridView {
  GridRules rules;
  Samples samples;
  Reals table;

  template <int D, class Number>
  PIXVOX_SHARED GeneralCell<D, Number> cell(const GridLevel& level, int64_t row) const {
    return {rules, level, samples.level_limit, row,
            [&](int dim) { return samples.input<Number>(row, dim); }};
  }

  template <int D, class Number>
  PIXVOX_SHARED void interpolate(const GridLevel& level, int64_t row) const {
    cell<D, Number>(level, row).interpolate(table, [&](int column, Number value) {
      samples.put(row, column, value);
    });
  }

  template <int D, class Number>
  PIXVOX_SHARED void add_input_gradient(const GridLevel* levels, int n_levels, int64_t row,
                                        float* out) const {
    Number sums[D] = {};
    for (int i = 0; i < n_levels; ++i) {
      cell<D, Number>(levels[i], row)
          .add_input_gradient(
              table, [&](int column) { return samples.feature<Number>(row, column); }, sums);
    }
    PIXVOX_UNROLL
    for (int d = 0; d < D; ++d) out[row * D + d] += result_of(sums[d]);
  }
};

}  // namespace pixvox::fields
