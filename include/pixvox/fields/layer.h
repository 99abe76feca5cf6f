// One layer of a network of any shape and precision. Features are padded to 16 columns.
#pragma once

#include <span>

#include "pixvox/fields/activation.h"
#include "pixvox/fields/jet.h"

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

// In the next two operations all features have one shape, so an index alone locates a value.

struct Activate {
  Nonlinearity activation;
  Jet pre_activations;
  Jet out;  // may alias the pre-activations

  template <class Number>
  PIXVOX_SHARED void element(int64_t i) const {
    out.set(i, activation_derivative<0>(activation, pre_activations.get<Number>(i)));
  }
};
PIXVOX_OPERATION(Activate);

// The activation's backward pass, in place: gradient *= f'(pre-activation).
struct ThroughActivation {
  Nonlinearity activation;
  Jet pre_activations;
  Jet gradient;

  template <class Number>
  PIXVOX_SHARED void element(int64_t i) const {
    const Number slope = activation_derivative<1>(activation, pre_activations.get<Number>(i));
    gradient.set(i, slope * gradient.get<Number>(i));
  }
};
PIXVOX_OPERATION(ThroughActivation);

}  // namespace pixvox::fields
