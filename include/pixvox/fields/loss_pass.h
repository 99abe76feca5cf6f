// The loss as a separate pass, for the cases that the fused network's kernel does not cover.
#pragma once

#include "pixvox/core/random.h"
#include "pixvox/core/view.h"
#include "pixvox/fields/features.h"
#include "pixvox/fields/formula.h"
#include "pixvox/fields/loss.h"

namespace pixvox::fields {

// A user's loss: a formula of the prediction and the target.
struct FormulaObjective : Objective {
  PlacedFormula formula;

  PIXVOX_SHARED Dual term(float prediction, float target, float, int64_t index) const {
    Dual result;
    formula.expand(
        0, [&](int input) { return input ? Dual(target) : Dual(prediction, 1); },
        [&](int, Dual value) { result = value; });
    return weight / (densities ? densities[index] : 1) * result;
  }
};

// Overwrites the f32 output pre-activations with the loss's gradient, and writes each warp tile's
// partial loss.
template <class Loss>
struct EvaluateLoss {
  Loss objective;
  Nonlinearity activation;
  Matrix outputs;
  // Optional, on a GPU: a second copy of the gradient in the network's dtype, padded, and scaled if
  // it has warp-tile scales.
  Features rounded_gradient;
  float* warp_tile_losses;

  PIXVOX_SHARED float sample(int64_t row, float& loss) const {
    return differentiate_loss(
        objective, activation, outputs.columns, row,
        [&](int column) -> float& { return outputs.at<float>(row, column); },
        [&](int column) { return objective.targets[row * outputs.columns + column]; }, loss);
  }
};
PIXVOX_OPERATION(EvaluateLoss<Objective>);
PIXVOX_OPERATION(EvaluateLoss<FormulaObjective>);

// *total = the sum of the values, added in a fixed order.
struct Sum {
  const float* values;
  int64_t count;
  float* total;
};
PIXVOX_OPERATION(Sum);

// Adds logistic noise to row-major outputs, drawn as tiny-cuda-nn draws it.
struct Perturb {
  Pcg32 generator;
  const uint64_t* draws_so_far;
  float deviation;
  int64_t rows;
  int columns;
  float* outputs;

  PIXVOX_SHARED int64_t n_draws() const { return round_up(rows, 256) * round_up(columns, 16); }

  PIXVOX_SHARED void element(int64_t row, int column) const {
    const int64_t index = row * round_up(columns, 16) + column, groups = n_draws() / 4;
    Pcg32 local = generator;
    local.skip(*draws_so_far + 4 * (index % groups) + index / groups);
    const float u = greater(local.next_float(), 0x1p-24f);
    constexpr float to_unit_variance = 0.551328895f;  // sqrt(3) / pi
    outputs[row * columns + column] += to_unit_variance * deviation * logf(u / (1 - u));
  }
};
PIXVOX_OPERATION(Perturb);

// *counter += count on the device, so that a replayed graph draws new noise.
struct Advance {
  uint64_t* counter;
  uint64_t count;
};
PIXVOX_OPERATION(Advance);

// Overwrites each row n of the input gradients with the derivative of weight * (|n| - 1)^2, and
// writes each warp tile's partial loss.
struct EvaluateEikonal {
  float weight;
  int64_t rows;
  int n_dims;
  float* gradients;
  float* warp_tile_losses;

  PIXVOX_SHARED float sample(int64_t row) const {
    float* gradient = gradients + row * n_dims;
    float square = 0;
    for (int d = 0; d < n_dims; ++d) square += gradient[d] * gradient[d];
    const float length = sqrtf(square), excess = length - 1;
    for (int d = 0; d < n_dims; ++d)
      gradient[d] = length == 0 ? 0 : 2 * weight * excess * (gradient[d] / length);
    return weight * excess * excess;
  }
};
PIXVOX_OPERATION(EvaluateEikonal);

}  // namespace pixvox::fields
