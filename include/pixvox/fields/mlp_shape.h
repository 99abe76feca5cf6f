#pragma once

#include "pixvox/fields/activation.h"

namespace pixvox::fields {

struct MlpOptions {
  int n_neurons;
  int n_hidden_layers;
  Activation activation;
  Activation output_activation;
  bool bias;
};

// Matrices 0 to n_hidden_layers lie back to back, each row-major with a row for each output. The
// biases, if any, follow in the same order.
struct MlpShape : MlpOptions {
  static constexpr int alignment = 16;

  int n_inputs;   // a multiple of the alignment
  int n_outputs;  // without padding
  // Last, since moving the fields above makes ptxas spill in the widest built-in kernels.
  float sharpness = default_sharpness;

  PIXVOX_SHARED constexpr Nonlinearity with_sharpness(Activation kind) const {
    return kind == Activation::leaky_relu ? Nonlinearity(kind) : Nonlinearity(kind, sharpness);
  }
  PIXVOX_SHARED constexpr Nonlinearity hidden() const { return with_sharpness(activation); }
  PIXVOX_SHARED constexpr Nonlinearity output() const { return with_sharpness(output_activation); }

  PIXVOX_SHARED constexpr int padded_outputs() const {
    return (n_outputs + alignment - 1) & -alignment;
  }
  PIXVOX_SHARED constexpr int rows(int matrix) const {
    return matrix == n_hidden_layers ? padded_outputs() : n_neurons;
  }
  PIXVOX_SHARED constexpr int columns(int matrix) const {
    return matrix == 0 ? n_inputs : n_neurons;
  }
  PIXVOX_SHARED constexpr int offset(int matrix) const {
    return matrix == 0 ? 0 : n_neurons * (n_inputs + (matrix - 1) * n_neurons);
  }
  PIXVOX_SHARED constexpr int n_matrix_params() const {
    return offset(n_hidden_layers) + padded_outputs() * columns(n_hidden_layers);
  }
  PIXVOX_SHARED constexpr int bias_offset(int matrix) const {
    return n_matrix_params() + matrix * n_neurons;
  }
  PIXVOX_SHARED constexpr int n_params() const {
    return bias ? bias_offset(n_hidden_layers) + padded_outputs() : n_matrix_params();
  }

  // Whether the built-in kernels can take a sample through all layers.
  PIXVOX_SHARED constexpr bool is_fusable() const {
    const bool is_listed = n_neurons >= 16 && n_neurons <= 256 && !(n_neurons & (n_neurons - 1));
    return is_listed && n_hidden_layers > 0 && !bias && n_outputs <= 256 &&
           sharpness == default_sharpness;
  }
};

}  // namespace pixvox::fields
