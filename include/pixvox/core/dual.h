// Forward-mode differentiation. A formula written for any Number gives its value for float, and its
// derivative too for Dual.
#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox {

struct Dual {
  float value;
  float slope;

  PIXVOX_SHARED Dual(float value = 0, float slope = 0) : value(value), slope(slope) {}

  PIXVOX_SHARED friend Dual operator+(Dual a, Dual b) {
    return {a.value + b.value, a.slope + b.slope};
  }
  PIXVOX_SHARED friend Dual operator-(Dual a, Dual b) {
    return {a.value - b.value, a.slope - b.slope};
  }
  PIXVOX_SHARED friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.slope * b.value + a.value * b.slope};
  }
};

PIXVOX_SHARED float value_of(float x) { return x; }
PIXVOX_SHARED float value_of(Dual x) { return x.value; }

// f(x), given f and its derivative at the value of x.
PIXVOX_SHARED float chain(float, float value, float) { return value; }
PIXVOX_SHARED Dual chain(Dual x, float value, float slope) { return {value, slope * x.slope}; }

}  // namespace pixvox
