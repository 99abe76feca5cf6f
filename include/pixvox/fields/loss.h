#pragma once

#include "pixvox/core/real.h"
#include "pixvox/fields/activation.h"

namespace pixvox::fields {

// `external` is a loss computed elsewhere: its targets are the gradient itself.
enum class LossType {
  l2,
  relative_l2,
  relative_l2_luminance,
  l1,
  relative_l1,
  mape,
  smape,
  cross_entropy,
  variance,
  huber,
  external
};

struct Objective {
  LossType type;
  Reals targets;           // row-major, as wide as the unpadded output
  const float* densities;  // null, or each target's sampling density, which divides its term
  float weight;            // of each term; one over their count gives the mean

  PIXVOX_SHARED Objective from(int64_t first) const {
    return {type, targets.from(first), densities ? densities + first : nullptr, weight};
  }

  // The predicted luminance of a sample, which RelativeL2Luminance's `term` needs; 0 for other
  // losses. prediction(column) returns the sample's outputs.
  template <class Prediction>
  PIXVOX_SHARED float luminance(int n_outputs, Prediction&& prediction) const {
    if (type != LossType::relative_l2_luminance) return 0;
    float sum = 0;
    PIXVOX_NO_UNROLL
    for (int column = 0; column < (n_outputs >= 6 ? 6 : 3); ++column) {
      sum += (column % 3 == 0 ? 0.299f : column % 3 == 1 ? 0.587f : 0.114f) * prediction(column);
    }
    return sum;
  }

  // One output's term of the loss, and its derivative with respect to the prediction. `index` is
  // the target's position in `targets`.
  PIXVOX_SHARED Dual term(float prediction, float target, float luminance, int64_t index) const {
    if (type == LossType::external) return {0, target};
    const float density = densities ? densities[index] : 1;
    const float error = prediction - target;
    Dual numerator(error * error, 2 * error);
    float denominator = 1;  // counts as a constant in the derivative
    if (type == LossType::relative_l2) {
      denominator = prediction * prediction + 0.01f;
    } else if (type == LossType::relative_l2_luminance) {
      denominator = luminance * luminance + 0.01f;
    } else if (type == LossType::cross_entropy) {
      numerator = {-target * logf(prediction), -target / prediction};
    } else if (type == LossType::variance) {
      numerator =
          target * target * Dual(1 / prediction - 1 / density, -1 / (prediction * prediction));
    } else if (type == LossType::huber) {
      const float limited = fminf(fmaxf(error, -0.1f), 0.1f);
      numerator = {limited * (2 * error - limited), 2 * limited};
    } else if (type != LossType::l2) {
      numerator = {fabsf(error), copysignf(1, error)};
      if (type == LossType::relative_l1) denominator = fabsf(prediction) + 0.01f;
      if (type == LossType::mape) denominator = fabsf(target) + 0.01f;
      if (type == LossType::smape) denominator = (fabsf(prediction) + fabsf(target)) / 2 + 0.01f;
    }
    const float factor = weight / (denominator * density);
    return {factor * numerator.value, factor * numerator.slope};
  }
};

// Overwrites one sample's output pre-activations with the loss's gradient with respect to them.
// Adds to `loss`, and returns the gradient's largest magnitude. target(column) is called once for
// each column, in order.
template <class Loss, class AnyActivation, class Outputs, class Target>
PIXVOX_SHARED float differentiate_loss(const Loss& objective, AnyActivation activation,
                                       int n_outputs, int64_t row, Outputs&& outputs,
                                       Target&& target, float& loss) {
  const auto predict = [&](int column) {
    // The test spares the common case the jump table in `activate`.
    return Nonlinearity(activation) ? activate(activation, outputs(column))
                                    : Dual(outputs(column), 1);
  };
  const float luminance =
      objective.luminance(n_outputs, [&](int column) { return predict(column).value; });
  float largest = 0;
  PIXVOX_UNROLL_IF_FIXED
  for (int column = 0; column < n_outputs; ++column) {
    const Dual prediction = predict(column);
    const Dual term =
        objective.term(prediction.value, target(column), luminance, row * n_outputs + column);
    outputs(column) = term.slope * prediction.slope;
    loss += term.value;
    largest = fmaxf(largest, fabsf(term.slope * prediction.slope));
  }
  return largest;
}

}  // namespace pixvox::fields
