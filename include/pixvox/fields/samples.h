#pragma once

#include "pixvox/fields/features.h"

namespace pixvox::fields {

// The fraction of a grid's levels that is in use.
struct LevelLimit {
  const float* fractions;  // or null for all levels
  int stride;              // 0 if all samples share one

  PIXVOX_SHARED LevelLimit from(int64_t row) const {
    return {fractions ? fractions + row * stride : nullptr, stride};
  }
};

// A batch as an encoding sees it. Given a direction, the pass is of the second order: every number
// is a Dual, whose slope is its derivative as the inputs move that way.
struct Samples {
  int n_dims;
  const float* inputs;     // row-major
  const float* direction;  // like the inputs, or null
  LevelLimit level_limit;
  Features features;  // the output, or its gradient
  Features slopes;    // of the same, in a second-order pass

  template <class Number>
  PIXVOX_SHARED Number input(int64_t row, int dim) const {
    if constexpr (is_dual<Number>) {
      return {inputs[row * n_dims + dim], direction[row * n_dims + dim]};
    } else {
      return inputs[row * n_dims + dim];
    }
  }

  template <class Number>
  PIXVOX_SHARED Number feature(int64_t row, int column) const {
    if constexpr (is_dual<Number>) {
      return {features.get(row, column), slopes.get(row, column)};
    } else {
      return features.get(row, column) * features.scale(row);
    }
  }

  PIXVOX_SHARED void put(int64_t row, int column, float value) const {
    features.set(row, column, value);
  }
  PIXVOX_SHARED void put(int64_t row, int column, Dual number) const {
    features.set(row, column, number.value);
    slopes.set(row, column, number.slope);
  }

  PIXVOX_SHARED Samples part(int begin, int count) const {
    return {n_dims,
            inputs,
            direction,
            level_limit,
            features.part(begin, count),
            slopes.part(begin, count)};
  }

 private:
  template <class Number>
  static constexpr bool is_dual = sizeof(Number) > sizeof(float);
};

// Calls `visit` with a value of the type that a pass computes in.
#ifndef __CUDACC_RTC__
template <class Visit>
void with_number_type(const Samples& samples, Visit&& visit) {
  samples.direction ? visit(Dual{}) : visit(float{});
}
#endif

}  // namespace pixvox::fields
