// The network a layer at a time, for any width, depth and precision, with or without biases.
#pragma once

#include "pixvox/core/scratch.h"
#include "pixvox/fields/layer.h"
#include "pixvox/fields/mlp.h"
#include "pixvox/fields/mlp_second_order.h"

namespace pixvox::fields {

// `out` takes the activations after matrix `last_matrix`.
void layered_forward(const MlpForward& pass, int last_matrix, Scratch scratch);

// The input gradient has the dtype of the inputs, or is f32.
void layered_backward(const MlpBackward& pass, Scratch scratch);

void layered_second_order(const MlpSecondOrder& pass, Scratch scratch);

// MlpSecondOrder along one or two directions, in which the weights may move too. The slopes of the
// outputs and of their gradient are a jet's last part.
struct MlpHigherOrder {
  MlpShape shape;
  Reals weights;
  ParamDirections weight_directions;
  Jet features;  // f32; overwritten with their gradient, if that is wanted
  bool wants_feature_gradient;
  Rows output_gradient;
  // The rest may be null.
  Rows output_gradient_slopes;
  Rows output_slopes;
  float* weight_gradient;  // added to
};
void layered_higher_order(const MlpHigherOrder& pass, Scratch scratch);

}  // namespace pixvox::fields
