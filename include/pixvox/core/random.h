#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox {

// PCG32 (XSH-RR) on stream 1, the generator behind every initial parameter.
class Pcg32 {
 public:
  PIXVOX_SHARED explicit Pcg32(uint64_t seed)
      : state_((increment + seed) * multiplier + increment) {}

  PIXVOX_SHARED uint32_t next() {
    const uint32_t mixed = static_cast<uint32_t>(((state_ >> 18) ^ state_) >> 27);
    const uint32_t rotation = static_cast<uint32_t>(state_ >> 59);
    state_ = state_ * multiplier + increment;
    return (mixed >> rotation) | (mixed << (-rotation & 31));
  }

  // Uniform in [0, 1), on a lattice of 2^23 points.
  PIXVOX_SHARED float next_float() { return static_cast<float>(next() >> 9) * 0x1p-23f; }

  // Composes the step with itself by squaring, so it takes O(log count).
  PIXVOX_SHARED void skip(uint64_t count) {
    for (uint64_t a = multiplier, c = increment; count; count >>= 1, c *= a + 1, a *= a) {
      if (count & 1) state_ = state_ * a + c;
    }
  }

 private:
  static constexpr uint64_t multiplier = 6364136223846793005u;
  static constexpr uint64_t increment = 3;
  uint64_t state_;
};

// SplitMix64: 64 random bits for each counter, with no state to carry between threads.
PIXVOX_SHARED uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t z = key + (counter + 1) * 0x9e3779b97f4a7c15u;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
  return z ^ (z >> 31);
}

}  // namespace pixvox
