// Relaxed atomics that both back ends can call.
#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox::sparse {

PIXVOX_SHARED int32_t atomic_load(const int32_t* address) {
#ifdef __CUDA_ARCH__
  return __ldcg(address);
#else
  return __atomic_load_n(address, __ATOMIC_RELAXED);
#endif
}

// Returns what was there.
PIXVOX_SHARED int32_t compare_and_swap(int32_t* address, int32_t expected, int32_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(address, expected, value);
#else
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

PIXVOX_SHARED void atomic_min(int32_t* address, int32_t value) {
#ifdef __CUDA_ARCH__
  atomicMin(address, value);
#else
  for (int32_t seen = atomic_load(address); value < seen;)
    seen = compare_and_swap(address, seen, value);
#endif
}

PIXVOX_SHARED void atomic_or(uint32_t* address, uint32_t bits) {
#ifdef __CUDA_ARCH__
  atomicOr(address, bits);
#else
  __atomic_fetch_or(address, bits, __ATOMIC_RELAXED);
#endif
}

// For a word that only ever changes from 0 to 1. Reading first keeps its cache line shared.
PIXVOX_SHARED void raise_flag(int32_t* flag) {
#ifdef __CUDA_ARCH__
  if (!*flag) *flag = 1;
#else
  if (!atomic_load(flag)) __atomic_store_n(flag, 1, __ATOMIC_RELAXED);
#endif
}

}  // namespace pixvox::sparse
