// What each sample stops of the light that reaches it, and what it lets pass.
#pragma once

#include "pixvox/core/dual.h"

namespace pixvox::rays {

// An input, with its slopes in a pass on dual numbers. An absent array reads as 0.
struct Varying {
  const float *values, *slopes;

  template <class Number>
  PIXVOX_SHARED Number at(int64_t i) const {
    const float value = values ? values[i] : 0.f;
    if constexpr (parts_in<Number> == 1) {
      return value;
    } else {
      return {value, slopes ? slopes[i] : 0.f};
    }
  }
};

// Writes the value of a float, or the slope of a dual number, if the result is wanted.
template <class Number>
PIXVOX_SHARED void store(float* results, int64_t i, Number x) {
  if (results) results[i] = result_of(x);
}

// What a sample's value v means.
enum class Kind {
  density,  // alpha = 1 - exp(-v * length), and the rest passes
  alpha,    // alpha = v, and the rest passes
  factor,   // both are v, so transmittances are exclusive products and weights inclusive ones
};

// By default it is empty space, which is what a lane without a sample holds.
template <class Number>
struct Slab {
  Number alpha = 0.f, passed = 1.f;
  Number value = 0.f, length = 0.f, middle = 0.f;
};

struct Medium {
  Kind kind;
  Varying values, starts, ends;

  template <class Number>
  PIXVOX_SHARED Slab<Number> slab(int64_t i) const {
    const Number value = values.at<Number>(i), start = starts.at<Number>(i),
                 end = ends.at<Number>(i);
    Slab<Number> slab{value, value, value, end - start, 0.5f * (start + end)};
    if (kind == Kind::alpha) slab.passed = Number(1.f) - value;
    if (kind == Kind::density) {
      const Number thickness = value * slab.length;
      const float passed = expf(-value_of(thickness));
      const float of_passed[] = {passed, -passed};
      const float of_alpha[] = {-expm1f(-value_of(thickness)), passed};
      slab.passed = chain(of_passed, thickness), slab.alpha = chain(of_alpha, thickness);
    }
    return slab;
  }
};

}  // namespace pixvox::rays
