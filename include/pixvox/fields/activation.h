#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox::fields {

enum class Activation { none, relu, exponential, sigmoid };

// NaN stays NaN, so that a diverged model shows in its loss.
PIXVOX_SHARED float relu(float x) { return x < 0 ? 0 : x; }

PIXVOX_SHARED float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::relu: return relu(x);
    case Activation::exponential: return expf(x);
    case Activation::sigmoid: return 1 / (1 + expf(-x));
    default: return x;
  }
}

// The derivative, in terms of the activation's output.
PIXVOX_SHARED float activation_slope(Activation activation, float y) {
  switch (activation) {
    case Activation::relu: return y > 0 ? 1 : 0;
    case Activation::exponential: return y;
    case Activation::sigmoid: return y * (1 - y);
    default: return 1;
  }
}

}  // namespace pixvox::fields
