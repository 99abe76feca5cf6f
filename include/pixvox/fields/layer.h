// One layer of a network of any shape and precision. Features are padded to 16 columns.
#pragma once

#include <span>

#include "pixvox/fields/activation.h"
#include "pixvox/fields/features.h"

namespace pixvox::fields {

// out = in * transpose(weights) + bias, or in * weights if `backwards`.
struct Linear {
  Reals weights;  // row-major
  int rows, columns;
  bool backwards;
  Reals bias;  // or null
  bool applies_relu;
  Features gate;  // if given, the result is zero wherever this is not positive
  Features in;
  Features out;  // in the dtype of `in`, or f32
  void* scratch;

  PIXVOX_SHARED int n_inputs() const { return backwards ? rows : columns; }
  PIXVOX_SHARED int n_outputs() const { return backwards ? columns : rows; }
};
PIXVOX_OPERATION_WITH_SCRATCH(Linear);

// gradient += transpose(delta) * input, with the scales of `delta`.
struct WeightProduct {
  Features delta;
  Features input;
  float* gradient;  // row-major
  int rows, columns;
};

// The products have one dtype and batch, and separate results. The order of the sums is fixed.
struct WeightGradient {
  std::span<const WeightProduct> products;
  void* scratch;
};
PIXVOX_OPERATION_WITH_SCRATCH(WeightGradient);

// Features, and in a second-order pass their slopes, which have the same shape.
struct DualFeatures {
  Features values;
  Features slopes;
};

// In the next two operations all features have one shape, so an index alone locates a value.

struct Activate {
  Activation activation;
  DualFeatures sums;
  DualFeatures out;  // may be the sums

  PIXVOX_SHARED void element(int64_t i) const {
    const Dual y = activate(activation, sums.values.values[i]);
    if (sums.slopes) out.slopes.values.set(i, y.slope * sums.slopes.values[i]);
    out.values.values.set(i, y.value);
  }
};
PIXVOX_OPERATION(Activate);

// Turns the gradient of activations into that of their sums.
struct ThroughActivation {
  Activation activation;
  DualFeatures sums;
  DualFeatures gradient;

  PIXVOX_SHARED void element(int64_t i) const {
    const float sum = sums.values.values[i], above = gradient.values.values[i];
    const float slope = activate(activation, sum).slope;
    gradient.values.values.set(i, slope * above);
    if (!sums.slopes) return;
    const float bend = curvature(activation, sum) * sums.slopes.values[i];
    gradient.slopes.values.set(i, slope * gradient.slopes.values[i] + bend * above);
  }
};
PIXVOX_OPERATION(ThroughActivation);

}  // namespace pixvox::fields
