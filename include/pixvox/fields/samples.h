#pragma once

#include "pixvox/fields/jet.h"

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
// is a Dual, whose slope is its derivative as the inputs move that way. Given a second one
// too, it is of the third order, on HyperDuals.
struct Samples {
  int n_dims;
  const float* inputs;     // row-major
  const float* direction;  // like the inputs, or null
  LevelLimit level_limit;
  Features features;  // the output, or its gradient
  Features slopes;    // of the same, in a second-order pass
  // The rest is null except in a third-order pass, where all features are f32 of one layout.
  const float* second_direction;
  float* second_slopes;
  float* mixed_slopes;

  PIXVOX_SHARED int n_parts() const { return second_direction ? 4 : direction ? 2 : 1; }

  PIXVOX_SHARED Jet jet() const {
    return {features, n_parts(), {slopes.values.data, second_slopes, mixed_slopes}};
  }

  PIXVOX_SHARED Samples with_features(const Jet& jet) const {
    Samples samples = *this;
    samples.features = jet[0], samples.slopes = jet[1];
    samples.second_slopes = floats(jet[2]), samples.mixed_slopes = floats(jet[3]);
    return samples;
  }

  template <class Number>
  PIXVOX_SHARED Number input(int64_t row, int dim) const {
    const int64_t i = row * n_dims + dim;
    if constexpr (parts_in<Number> == 4) {
      return {Dual(inputs[i], direction[i]), Dual(second_direction[i])};
    } else if constexpr (parts_in<Number> == 2) {
      return {inputs[i], direction[i]};
    } else {
      return inputs[i];
    }
  }

  template <class Number>
  PIXVOX_SHARED Number feature(int64_t row, int column) const {
    if constexpr (parts_in<Number> == 4) {
      const int64_t i = features.offset(row, column);
      return {Dual(floats(features)[i], floats(slopes)[i]),
              Dual(second_slopes[i], mixed_slopes[i])};
    } else if constexpr (parts_in<Number> == 2) {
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
  PIXVOX_SHARED void put(int64_t row, int column, HyperDual number) const {
    const int64_t i = features.offset(row, column);
    floats(features)[i] = number.value.value, floats(slopes)[i] = number.value.slope;
    second_slopes[i] = number.slope.value, mixed_slopes[i] = number.slope.slope;
  }

  PIXVOX_SHARED Samples part(int begin, int count) const {
    Samples samples = *this;
    samples.features = features.part(begin, count), samples.slopes = slopes.part(begin, count);
    return samples;
  }

 private:
  PIXVOX_SHARED static float* floats(const Features& features) {
    return static_cast<float*>(features.values.data);
  }
};

// Calls `visit` with a value of the type that a pass computes in.
#ifndef __CUDACC_RTC__
template <class Visit>
void with_number_type(const Samples& samples, Visit&& visit) {
  with_number_type(samples.n_parts(), visit);
}
#endif

}  // namespace pixvox::fields
