// Rows of channels, moved a pack at a time where their size and address allow.
#pragma once

#include "pixvox/core/dtype.h"
#include "pixvox/core/pack.h"

namespace pixvox {

inline constexpr int pack_bytes = 16;

template <class... Pointers>
bool are_packed(int64_t row_bytes, Pointers... pointers) {
  return (row_bytes | ... | reinterpret_cast<uintptr_t>(pointers)) % pack_bytes == 0;
}

// Calls visit(the widest word, up to a pack, whose size divides all of these sizes and addresses).
template <class Visit, class... Sizes>
void with_widest_word(Visit&& visit, Sizes... sizes) {
  const uintptr_t bits = (pack_bytes | ... | uintptr_t(sizes));
  with_constant<1, 2, 4, 8, 16>(bits & -bits, [&](auto bytes) {
    if constexpr (bytes < 4) {
      visit(Pack<uint8_t, bytes>{});
    } else {
      visit(Pack<uint32_t, bytes / 4>{});
    }
  });
}

// Calls visit(T{}, the number of channels that a thread takes).
template <class Visit, class... Pointers>
void with_packs(DType dtype, int64_t channels, Visit&& visit, Pointers... pointers) {
  with_real_type(dtype, [&]<class T>(T) {
    constexpr int most = pack_bytes / sizeof(T);
    with_constant<1, most>(are_packed(channels * sizeof(T), pointers...) ? most : 1,
                           [&](auto width) { visit(T{}, width); });
  });
}

template <int N, class T>
PIXVOX_SHARED Pack<Arithmetic<T>, N> load_widened(const void* data, int64_t at) {
  const Pack<T, N> stored = pack_at<N>(static_cast<const T*>(data) + at);
  Pack<Arithmetic<T>, N> values;
  PIXVOX_UNROLL
  for (int i = 0; i < N; ++i) values[i] = widened(stored[i]);
  return values;
}

template <class T, int N>
PIXVOX_SHARED void store_rounded(void* data, int64_t at, const Pack<Arithmetic<T>, N>& values) {
  Pack<T, N> stored;
  PIXVOX_UNROLL
  for (int i = 0; i < N; ++i) stored[i] = convert<T>(values[i]);
  pack_at<N>(static_cast<T*>(data) + at) = stored;
}

}  // namespace pixvox
