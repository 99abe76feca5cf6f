#pragma once

#include "pixvox/core/dual.h"

namespace pixvox::fields {

enum class Activation {
  none,
  relu,
  leaky_relu,
  exponential,
  sigmoid,
  tanh,
  softplus,
  squareplus,
  sine,
  silu
};

// NaN stays NaN, so that a diverged model shows in its loss.
PIXVOX_SHARED float relu(float x) { return x < 0 ? 0 : x; }

PIXVOX_SHARED float sigmoid(float x) { return quick_divide(1, 1 + quick_exp(-x)); }

// tiny-cuda-nn's constants.
inline constexpr float default_sharpness = 10, default_leak = 0.01f;

// An activation with its constant: LeakyReLU's slope below zero, or the sharpness s of Softplus and
// Squareplus, which are f(s * x) / s.
struct Nonlinearity {
  Activation kind;
  float constant;

  PIXVOX_SHARED constexpr Nonlinearity(Activation kind, float constant)
      : kind(kind), constant(constant) {}
  PIXVOX_SHARED constexpr Nonlinearity(Activation kind = Activation::none)
      : kind(kind), constant(kind == Activation::leaky_relu ? default_leak : default_sharpness) {}

  PIXVOX_SHARED constexpr explicit operator bool() const { return kind != Activation::none; }
};

// The value and the derivative at x.
PIXVOX_SHARED Dual activate(Activation kind, float x, float sharpness = default_sharpness,
                            float leak = default_leak) {
  switch (kind) {
    case Activation::relu: return {relu(x), x > 0 ? 1.f : 0.f};
    case Activation::leaky_relu: return x > 0 ? Dual(x, 1) : Dual(leak * x, leak);
    case Activation::exponential: return {quick_exp(x), quick_exp(x)};
    case Activation::sigmoid: return {sigmoid(x), sigmoid(x) * (1 - sigmoid(x))};
    case Activation::tanh: return {tanhf(x), 1 - tanhf(x) * tanhf(x)};
    case Activation::softplus: {
      const float tail = quick_exp(-fabsf(sharpness * x));
      return {relu(x) + quick_log1p(tail) * (1 / sharpness),
              quick_divide(x > 0 ? 1 : tail, 1 + tail)};
    }
    case Activation::squareplus: {
      const float s = sharpness * x, root = quick_sqrt(s * s + 4);
      // For negative s, s + root would cancel.
      const float sum = s < 0 ? quick_divide(4, root - s) : s + root;
      return {sum * (0.5f / sharpness), quick_divide(sum, 2 * root)};
    }
    case Activation::sine: {
      float sine, cosine;
      sin_cos_pi(1 / pi * x, sine, cosine);
      return {sine, cosine};
    }
    case Activation::silu: return {x * sigmoid(x), sigmoid(x) * (1 + x * (1 - sigmoid(x)))};
    default: return {x, 1};
  }
}

// With a kind known only at run time, this takes more registers than the default constants do.
PIXVOX_SHARED Dual activate(Nonlinearity activation, float x) {
  return activate(activation.kind, x, activation.constant, activation.constant);
}

// The second derivative at x.
PIXVOX_SHARED float curvature(Nonlinearity activation, float x) {
  const Dual y = activate(activation, x);
  const float sharpness = activation.constant;
  switch (activation.kind) {
    case Activation::exponential: return y.value;
    case Activation::sigmoid: return y.slope * (1 - 2 * y.value);
    case Activation::tanh: return -2 * y.value * y.slope;
    case Activation::softplus: {
      const float tail = quick_exp(-fabsf(sharpness * x)), larger = quick_divide(1, 1 + tail);
      return sharpness * tail * larger * larger;
    }
    case Activation::squareplus: {
      const float square = sharpness * sharpness * x * x + 4;
      return 2 * sharpness / (square * sqrtf(square));
    }
    case Activation::sine: return -y.value;
    case Activation::silu: return sigmoid(x) * sigmoid(-x) * (2 + x * (1 - 2 * sigmoid(x)));
    default: return 0;
  }
}

PIXVOX_SHARED float third_derivative(Nonlinearity activation, float x) {
  const Dual y = activate(activation, x);
  const float sharpness = activation.constant, second = curvature(activation, x);
  switch (activation.kind) {
    case Activation::exponential: return y.value;
    case Activation::sigmoid: return y.slope * (1 - 6 * y.slope);
    case Activation::tanh: return y.slope * (4 - 6 * y.slope);
    case Activation::softplus: return sharpness * second * (1 - 2 * y.slope);
    case Activation::squareplus: {
      const float s = sharpness * x;
      return -3 * sharpness * second * s / (s * s + 4);
    }
    case Activation::sine: return -y.slope;
    case Activation::silu: {
      const float bell = sigmoid(x) * sigmoid(-x);
      return bell * (3 - 6 * sigmoid(x) + x * (1 - 6 * bell));
    }
    default: return 0;
  }
}

// The activation for Order 0 and its derivative for Order 1, of any number up to a HyperDual.
template <int Order, class Number>
PIXVOX_SHARED Number activation_derivative(Nonlinearity activation, Number x) {
  constexpr int highest = Order + parts_in<Number> / 2;
  static_assert(highest <= 3);
  const float at = value_of(x);
  const Dual y = activate(activation, at);
  float derivatives[4] = {y.value, y.slope};
  if constexpr (highest >= 2) derivatives[2] = curvature(activation, at);
  if constexpr (highest >= 3) derivatives[3] = third_derivative(activation, at);
  return chain(derivatives + Order, x);
}

}  // namespace pixvox::fields
