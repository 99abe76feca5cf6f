// A network without biases, whose layers all run in one pass over the samples.
#pragma once

#include "pixvox/core/launch.h"
#include "pixvox/fields/activation.h"
#include "pixvox/fields/features.h"
#include "pixvox/fields/loss.h"

namespace pixvox::fields {

struct MlpOptions {
  int n_neurons;
  int n_hidden_layers;
  Activation activation;
  Activation output_activation;
};

// Matrices 0 to n_hidden_layers lie back to back, each row-major with a row for each output.
struct MlpShape : MlpOptions {
  static constexpr int alignment = 16;

  int n_inputs;   // a multiple of the alignment
  int n_outputs;  // without padding

  PIXVOX_SHARED int padded_outputs() const { return (n_outputs + alignment - 1) & -alignment; }
  PIXVOX_SHARED int rows(int matrix) const {
    return matrix == n_hidden_layers ? padded_outputs() : n_neurons;
  }
  PIXVOX_SHARED int columns(int matrix) const { return matrix == 0 ? n_inputs : n_neurons; }
  PIXVOX_SHARED int offset(int matrix) const {
    return matrix == 0 ? 0 : n_neurons * (n_inputs + (matrix - 1) * n_neurons);
  }
  PIXVOX_SHARED int n_params() const {
    return offset(n_hidden_layers) + padded_outputs() * n_neurons;
  }
};

// Weights and features are f16 on the GPU and f32 on the CPU. Sums are f32 on both.

struct MlpForward {
  MlpShape shape;
  const void* weights;
  Features inputs;
  float* out;  // row-major, without padding
  void* scratch;
};
PIXVOX_OPERATION_WITH_SCRATCH(MlpForward);

// Forward pass, loss and backward pass in one.
struct MlpBackward {
  MlpShape shape;
  const void* weights;
  Features inputs;  // overwritten with their gradient
  Objective objective;
  float* weight_gradient;  // added to, unless null
  float* loss;             // overwritten, unless null
  void* scratch;
};
PIXVOX_OPERATION_WITH_SCRATCH(MlpBackward);

}  // namespace pixvox::fields
