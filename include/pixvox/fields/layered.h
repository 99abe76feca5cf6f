// The network a layer at a time, for any width, depth and precision, with or without biases.
#pragma once

#include "pixvox/core/scratch.h"
#include "pixvox/fields/layer.h"
#include "pixvox/fields/mlp.h"

namespace pixvox::fields {

// `out` takes the activations after matrix `last_matrix`.
void layered_forward(const MlpForward& pass, int last_matrix, Scratch scratch);

// The input gradient has the dtype of the inputs, or is f32.
void layered_backward(const MlpBackward& pass, Scratch scratch);

// The backward pass on dual numbers, in f32.
struct LayeredSecondOrder {
  MlpShape shape;
  Reals weights;
  DualFeatures features;  // overwritten with their gradient, if that is wanted
  bool wants_feature_gradient;
  Rows output_gradient;
  // The rest may be null.
  Rows output_gradient_slopes;
  Rows output_slopes;
  float* weight_gradient;  // added to
};
void layered_second_order(const LayeredSecondOrder& pass, Scratch scratch);

}  // namespace pixvox::fields
