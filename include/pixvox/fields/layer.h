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
  Features relu_mask;  // if given, the result is zero wherever this is not positive
  Features in;
  Features out;  // in the dtype of `in`, or f32
  void* scratch;

  PIXVOX_SHARED int n_inputs() const { return backwards ? rows : columns; }
  PIXVOX_SHARED int n_outputs() const { return backwards ? columns : rows; }
};
PIXVOX_OPERATION_WITH_SCRATCH(Linear);

// gradient += transpose(delta) * input, where delta is the gradient of the layer's pre-activations.
// Its warp-tile scales are applied.
struct WeightProduct {
  Features delta;
  Features input;
  float* gradient;  // row-major
  int rows, columns;
};

// The products share a dtype and a batch size, and write separate results. The order of summation
// is fixed.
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
  Nonlinearity activation;
  DualFeatures pre_activations;
  DualFeatures out;  // may alias the pre-activations

  PIXVOX_SHARED void element(int64_t i) const {
    const Dual y = activate(activation, pre_activations.values.values[i]);
    if (pre_activations.slopes)
      out.slopes.values.set(i, y.slope * pre_activations.slopes.values[i]);
    out.values.values.set(i, y.value);
  }
};
PIXVOX_OPERATION(Activate);

// The activation's backward pass, in place: gradient *= f'(pre-activation), and the derivative of
// that product in a second-order pass.
struct ThroughActivation {
  Nonlinearity activation;
  DualFeatures pre_activations;
  DualFeatures gradient;

  PIXVOX_SHARED void element(int64_t i) const {
    const float sum = pre_activations.values.values[i], upstream = gradient.values.values[i];
    const float slope = activate(activation, sum).slope;
    gradient.values.values.set(i, slope * upstream);
    if (!pre_activations.slopes) return;
    const float slope_tangent = curvature(activation, sum) * pre_activations.slopes.values[i];
    gradient.slopes.values.set(i, slope * gradient.slopes.values[i] + slope_tangent * upstream);
  }
};
PIXVOX_OPERATION(ThroughActivation);

}  // namespace pixvox::fields
