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

}  // namespace pixvox::fields
