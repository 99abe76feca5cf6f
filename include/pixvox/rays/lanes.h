// The threads that share a ray: a warp on the GPU, and a single thread on the CPU. Work along a ray
// is written once over these functions, which all of the ray's lanes must call together.
#pragma once

#include <cstring>

#include "pixvox/core/scalar.h"

namespace pixvox::rays::lanes {

#ifdef __CUDA_ARCH__
inline constexpr int count = 32;
PIXVOX_SHARED int index() { return threadIdx.x % count; }
PIXVOX_SHARED uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
PIXVOX_SHARED uint32_t word_from(int lane, uint32_t word) { return __shfl_sync(~0u, word, lane); }
PIXVOX_SHARED int count_votes(uint32_t votes) { return __popc(votes); }
#else
inline constexpr int count = 1;
PIXVOX_SHARED int index() { return 0; }
PIXVOX_SHARED uint32_t ballot(bool vote) { return vote; }
PIXVOX_SHARED uint32_t word_from(int, uint32_t word) { return word; }
PIXVOX_SHARED int count_votes(uint32_t votes) { return votes; }
#endif

PIXVOX_SHARED int votes_below(uint32_t votes) { return count_votes(votes & ((1u << index()) - 1)); }

// The lowest lane that voted. At least one did.
PIXVOX_SHARED int first_voter(uint32_t votes) { return count_votes((votes - 1) & ~votes); }

// Another lane's value. The lane's number is taken modulo `count`.
template <class T>
PIXVOX_SHARED T from(int lane, T value) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
  PIXVOX_UNROLL
  for (uint32_t& word : words) word = word_from(lane & (count - 1), word);
  memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

// Every lane gets the result, and the order of the additions is fixed.
template <class T>
PIXVOX_SHARED T sum(T value) {
  PIXVOX_UNROLL
  for (int distance = count / 2; distance; distance /= 2)
    value = value + from(index() ^ distance, value);
  return value;
}

// Joins `carried` with the values of all lower lanes, in order, and then moves `carried` past the
// last lane. A lane without a sample gives the identity.
template <class T, class Join>
PIXVOX_SHARED T exclusive_scan(T value, T& carried, Join join) {
  PIXVOX_UNROLL
  for (int distance = 1; distance < count; distance *= 2) {
    const T lower = from(index() - distance, value);
    if (index() >= distance) value = join(lower, value);
  }
  value = join(carried, value);
  const T lower = from(index() - 1, value), before = index() ? lower : carried;
  carried = from(count - 1, value);
  return before;
}

struct Add {
  template <class T>
  PIXVOX_SHARED T operator()(T a, T b) const {
    return a + b;
  }
};

struct Multiply {
  template <class T>
  PIXVOX_SHARED T operator()(T a, T b) const {
    return a * b;
  }
};

}  // namespace pixvox::rays::lanes
