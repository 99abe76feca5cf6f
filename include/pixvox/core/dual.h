// Forward-mode differentiation. A formula written for any Number gives its value for float, its
// derivative too for Dual, and its second derivative for DualOf<Dual>.
#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox {

template <class T>
struct DualOf {
  T value;
  T slope;

  PIXVOX_SHARED DualOf(float constant = 0) : value(constant), slope(0.f) {}
  PIXVOX_SHARED DualOf(T value, T slope) : value(value), slope(slope) {}

  PIXVOX_SHARED friend DualOf operator+(DualOf a, DualOf b) {
    return {a.value + b.value, a.slope + b.slope};
  }
  PIXVOX_SHARED friend DualOf operator-(DualOf a, DualOf b) {
    return {a.value - b.value, a.slope - b.slope};
  }
  PIXVOX_SHARED friend DualOf operator*(DualOf a, DualOf b) {
    return {a.value * b.value, a.slope * b.value + a.value * b.slope};
  }
  PIXVOX_SHARED friend DualOf operator*(float a, DualOf b) { return {a * b.value, a * b.slope}; }
  PIXVOX_SHARED friend DualOf operator/(DualOf a, DualOf b) {
    const T quotient = a.value / b.value;
    return {quotient, (a.slope - quotient * b.slope) / b.value};
  }
};

using Dual = DualOf<float>;
// The slopes along two directions, and the mixed second derivative.
using HyperDual = DualOf<Dual>;

template <class Number>
inline constexpr int parts_in = sizeof(Number) / sizeof(float);

PIXVOX_SHARED float value_of(float x) { return x; }
template <class T>
PIXVOX_SHARED float value_of(DualOf<T> x) {
  return value_of(x.value);
}

PIXVOX_SHARED bool is_zero(float x) { return x == 0; }
template <class T>
PIXVOX_SHARED bool is_zero(DualOf<T> x) {
  return is_zero(x.value) && is_zero(x.slope);
}

// x with its value replaced, and its derivatives kept.
PIXVOX_SHARED float with_value(float, float value) { return value; }
template <class T>
PIXVOX_SHARED DualOf<T> with_value(DualOf<T> x, float value) {
  return {with_value(x.value, value), x.slope};
}

// A pass of a higher order is a first-order one on dual numbers, whose results are the slopes.
PIXVOX_SHARED float result_of(float x) { return x; }
template <class T>
PIXVOX_SHARED float result_of(DualOf<T> x) {
  return result_of(x.slope);
}

// f(x) by the chain rule, given f, f', f'', ... at the value of x.
PIXVOX_SHARED float chain(const float* derivatives, float) { return derivatives[0]; }
template <class T>
PIXVOX_SHARED DualOf<T> chain(const float* derivatives, DualOf<T> x) {
  return {chain(derivatives, x.value), chain(derivatives + 1, x.value) * x.slope};
}

template <class T>
PIXVOX_SHARED void sin_cos_pi(DualOf<T> x, DualOf<T>& sine, DualOf<T>& cosine) {
  sin_cos_pi(x.value, sine.value, cosine.value);
  sine.slope = pi * cosine.value * x.slope;
  cosine.slope = -pi * sine.value * x.slope;
}

}  // namespace pixvox
