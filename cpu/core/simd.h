// Compiles a piece of code once for each x86 vector width, and picks one at run time.
#pragma once

#include <type_traits>

namespace pixvox::cpu {

template <int Lanes, class Real>
struct VectorOf {
  typedef Real type
      __attribute__((vector_size(sizeof(Real) * Lanes), aligned(sizeof(Real)), may_alias));
};

// `Lanes` values, at any value's address.
template <int Lanes, class Real = float>
using Vector = typename VectorOf<Lanes, Real>::type;

template <int Lanes>
using LaneCount = std::integral_constant<int, Lanes>;

// `flatten` inlines the body and all it calls, so all of it is compiled for the target.
template <class Body>
__attribute__((flatten)) void with_baseline(const Body& body) {
  body(LaneCount<4>{});
}

#ifdef __x86_64__
template <class Body>
__attribute__((target("avx2,fma"), flatten)) void with_avx2(const Body& body) {
  body(LaneCount<8>{});
}

template <class Body>
__attribute__((target("avx512f,avx512vl,avx512dq,avx2,fma"), flatten)) void with_avx512(
    const Body& body) {
  body(LaneCount<16>{});
}
#endif

// Calls body(LaneCount<n>{}), compiled for the widest vectors that this CPU has.
template <class Body>
void vectorised(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
    return with_avx512(body);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2(body);
#endif
  with_baseline(body);
}

}  // namespace pixvox::cpu
