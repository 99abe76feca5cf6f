#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox::fields {

// `external` is a loss computed elsewhere: its targets are the gradient itself.
enum class LossType { l2, relative_l2, external };

struct LossTerm {
  float value;
  float slope;
};

struct Objective {
  LossType type;
  const float* targets;  // row-major, as wide as the unpadded output
  float weight;          // of each element; one over their count gives the mean

  PIXVOX_SHARED LossTerm term(float prediction, float target) const {
    if (type == LossType::external) return {0, target};
    const float error = prediction - target;
    // The denominator counts as a constant in the slope.
    const float factor =
        type == LossType::relative_l2 ? weight / (prediction * prediction + 0.01f) : weight;
    return {factor * error * error, 2 * factor * error};
  }
};

}  // namespace pixvox::fields
