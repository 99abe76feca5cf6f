#pragma once

namespace pixvox::fields {

template <int Value>
struct Constant {
  static constexpr int value = Value;
  __device__ constexpr operator int() const { return Value; }
};

// visit(Constant<i>) for i from First down to Last. Unlike an unrolled loop's, each i is a constant
// from the start, which keeps the compiler from first expanding the body for any i.
template <int First, int Last, class Visit>
__device__ __forceinline__ void count_down(Visit&& visit) {
  if constexpr (First >= Last) {
    visit(Constant<First>{});
    count_down<First - 1, Last>(visit);
  }
}

}  // namespace pixvox::fields
