// A sequential network's matrix products: a left operand in registers times a right one in shared
// memory, by wgmma on Hopper and by mma.sync elsewhere.
//
// In all sequential_*.cuh, `plan` and `layers` are constants that the generated source defines.
#pragma once

#include "../core/wgmma.cuh"

// A call would put its tiles in local memory, and make ptxas serialise the products around it.
#define PIXVOX_INLINE __device__ __forceinline__

namespace pixvox::fields::sequential {

using gpu::FloatTile;
using gpu::HalfTile;
using gpu::lane;
using gpu::warp_size;

constexpr int parts = n_parts(plan.precision);
constexpr bool is_half = plan.precision == Precision::f16;

template <int Value>
struct Constant {
  static constexpr int value = Value;
};

// Calls visit(Constant<i>{}) for each i from First up to End.
template <int End, int First = 0, class Visit>
PIXVOX_INLINE void for_each_constant(Visit&& visit) {
  if constexpr (First < End) {
    visit(Constant<First>{});
    for_each_constant<End, First + 1>(visit);
  }
}

// The value, which the compiler cannot know, since the pass's grid has one row. Padding is tested
// against this. ptxas 13.0 miscompiles a wgmma whose left operand holds a constant or the same
// value twice: it fills those registers after other instructions have read them.
PIXVOX_INLINE int unknown(int value) { return value + blockIdx.y; }

PIXVOX_INLINE uint32_t shared_address(int offset) {
  extern __shared__ __align__(128) char shared_memory[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory)) + offset;
}

template <class T>
PIXVOX_INLINE T* shared_pointer(int offset) {
  extern __shared__ __align__(128) char shared_memory[];
  return reinterpret_cast<T*>(shared_memory + offset);
}

// Two values as f16, or else as bf16.
template <bool IsHalf, bool Rectifies = false>
PIXVOX_INLINE uint32_t packed(float first, float second) {
  uint32_t bits;
  if constexpr (IsHalf && Rectifies) {
    asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  } else if constexpr (IsHalf) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  } else if constexpr (Rectifies) {
    asm("cvt.rn.relu.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  }
  return bits;
}

template <bool IsHalf>
PIXVOX_INLINE float2 unpacked(uint32_t bits) {
  return IsHalf ? __half22float2(gpu::pair_of(bits)) : widened_bf16_pair(bits);
}

// A tile as the sum of its parts, largest first.
struct Operand {
  HalfTile part[parts];
};

// Only an operand of one part can be rectified. All parts but the last saturate, or the largest f32
// would round to infinity and leave inf - inf for the next.
template <bool Rectifies = false>
PIXVOX_INLINE Operand operand_of(const FloatTile& tile) {
  Operand operand;
#pragma unroll
  for (int q = 0; q < 4; ++q) {
    float first = tile.values[2 * q], second = tile.values[2 * q + 1];
#pragma unroll
    for (int i = 0; i + 1 < parts; ++i) {
      uint32_t& bits = operand.part[i].quadrants[q];
      asm("cvt.rn.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
      first -= unpacked<false>(bits).x, second -= unpacked<false>(bits).y;
    }
    operand.part[parts - 1].quadrants[q] = packed<is_half, Rectifies>(first, second);
  }
  return operand;
}

// A right operand. With `SumsOverRows`, the results' columns are those of `first`; else its rows.
template <bool SumsOverRows>
struct Panel {
  gpu::SharedMatrix first;
  int step_bytes, part_bytes;  // to the next 16 terms of the sum, and to the next part

  PIXVOX_INLINE gpu::SharedMatrix at(int step, int part, int tile = 0) const {
    return {first.base + step * step_bytes + part * part_bytes + tile * tile_stride(),
            first.row_stride, first.column_stride};
  }

  PIXVOX_INLINE int tile_stride() const {
    return 2 * (SumsOverRows ? first.column_stride : first.row_stride);
  }

  template <gpu::Operand Side>
  PIXVOX_INLINE Operand load(int step, int tile) const {
    Operand operand;
#pragma unroll
    for (int i = 0; i < parts; ++i) {
      operand.part[i] = at(step, i, tile).template load<Side, SumsOverRows>(0, 0);
    }
    return operand;
  }

  // wgmma's descriptor. The offset is added last, so that one descriptor serves a whole product.
  PIXVOX_INLINE uint64_t describe(int step, int part, int tile) const {
    const uint64_t start = gpu::warpgroup::describe<SumsOverRows>(first, 0, 0);
    const uint32_t offset = (step * step_bytes + part * part_bytes + tile * tile_stride()) / 16;
    return start >> 32 << 32 | (static_cast<uint32_t>(start) + offset);
  }
};

// sums[0..3] += left * the 16 x 8 matrix whose fragment is (upper, lower).
PIXVOX_INLINE void multiply_narrow(float* sums, const HalfTile& left, uint32_t upper,
                                   uint32_t lower) {
  const uint32_t* a = left.quadrants;
#define PIXVOX_MMA(type)                                           \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(upper), "r"(lower))
  if constexpr (is_half) {
    PIXVOX_MMA("f16");
  } else {
    PIXVOX_MMA("bf16");
  }
#undef PIXVOX_MMA
}

// Starts adding left * right to the first Count tiles of sums, or to four if there are more.
template <int Count, bool SumsOverRows>
PIXVOX_INLINE void start_product(FloatTile* sums, const HalfTile& left, uint64_t right) {
  const uint32_t* a = left.quadrants;
  // clang-format off
#define PIXVOX_WGMMA(type, shape, operands, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64" shape "k16.f32." type "." type " " operands ";" \
               : __VA_ARGS__ \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(right), "n"(int{SumsOverRows}))
#define PIXVOX_EITHER_WGMMA(...) \
  if constexpr (is_half) { PIXVOX_WGMMA("f16", __VA_ARGS__); } else { PIXVOX_WGMMA("bf16", __VA_ARGS__); }
  if constexpr (Count >= 4) {
    PIXVOX_EITHER_WGMMA("n64", "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,"
        "%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, 1, %37",
        PIXVOX_TILE(sums[0]), PIXVOX_TILE(sums[1]), PIXVOX_TILE(sums[2]), PIXVOX_TILE(sums[3]))
  } else if constexpr (Count == 3) {
    PIXVOX_EITHER_WGMMA("n48", "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,"
        "%19,%20,%21,%22,%23}, {%24,%25,%26,%27}, %28, 1, 1, 1, %29",
        PIXVOX_TILE(sums[0]), PIXVOX_TILE(sums[1]), PIXVOX_TILE(sums[2]))
  } else if constexpr (Count == 2) {
    PIXVOX_EITHER_WGMMA("n32", "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, "
        "{%16,%17,%18,%19}, %20, 1, 1, 1, %21", PIXVOX_TILE(sums[0]), PIXVOX_TILE(sums[1]))
  } else {
    PIXVOX_EITHER_WGMMA("n16", "{%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9,%10,%11}, %12, 1, 1, 1, %13",
        PIXVOX_TILE(sums[0]))
  }
#undef PIXVOX_EITHER_WGMMA
#undef PIXVOX_WGMMA
  // clang-format on
}

// Keeps the compiler from writing these registers after the first product has started.
template <int Count, int Steps>
PIXVOX_INLINE void begin_products(FloatTile* sums, Operand (&left)[Steps]) {
#pragma unroll
  for (int i = 0; i < Steps * parts; ++i) {
    uint32_t* a = left[i / parts].part[i % parts].quadrants;
    asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) gpu::warpgroup::collect(sums[i]);
  gpu::warpgroup::begin();
}

template <int Count>
PIXVOX_INLINE void end_products(FloatTile* sums) {
  gpu::warpgroup::wait();
#pragma unroll
  for (int i = 0; i < Count; ++i) gpu::warpgroup::collect(sums[i]);
}

PIXVOX_INLINE void add_to(FloatTile& sums, const FloatTile& terms) {
#pragma unroll
  for (int i = 0; i < 8; ++i) sums.values[i] += terms.values[i];
}

// Of the products of parts i and j, only those with i + j < parts matter. The small ones go first.
// Tensor cores round towards zero, so at full precision their short sums are added up outside them.
template <int Count, int Steps, bool SumsOverRows>
PIXVOX_INLINE void multiply_by_group(FloatTile* sums, Operand (&left)[Steps],
                                     const Panel<SumsOverRows>& right) {
  // Adds tiles First to End of the product to `into`.
  const auto multiply = [&](FloatTile* into, auto first, auto end) {
    constexpr int First = decltype(first)::value, count = decltype(end)::value - First;
    begin_products<count>(into, left);
#pragma unroll
    for (int n = 0; n < parts * Steps * parts; ++n) {
      const int order = parts - 1 - n / (Steps * parts), step = n / parts % Steps, i = n % parts;
      if (i > order) continue;
      for_each_constant<(count + 3) / 4>([&](auto block) {
        constexpr int tile = 4 * decltype(block)::value;
        start_product<count - tile, SumsOverRows>(into + tile, left[step].part[i],
                                                  right.describe(step, order - i, First + tile));
      });
    }
    end_products<count>(into);
  };
  if constexpr (parts < 3) {
    multiply(sums, Constant<0>{}, Constant<Count>{});
  } else {
    for_each_constant<(Count + 3) / 4>([&](auto block) {
      constexpr int first = 4 * decltype(block)::value, count = lesser(Count - first, 4);
      // Each block has terms of its own: ptxas 13.0 loses results when products of different widths
      // overwrite the same ones.
      FloatTile terms[count] = {};
      multiply(terms, Constant<first>{}, Constant<first + count>{});
#pragma unroll
      for (int i = 0; i < count; ++i) add_to(sums[first + i], terms[i]);
    });
  }
}

template <int Count, int Steps, bool SumsOverRows>
PIXVOX_INLINE void multiply_by_warp(FloatTile* sums, Operand (&left)[Steps],
                                    const Panel<SumsOverRows>& right) {
#pragma unroll
  for (int index = 0; index < Steps * Count; ++index) {
    const int step = index / Count, tile = index % Count;
    const Operand other = right.template load<gpu::Operand::right>(step, tile);
    FloatTile terms = {};
    float* into = parts < 3 ? sums[tile].values : terms.values;
#pragma unroll
    for (int order = parts - 1; order >= 0; --order) {
#pragma unroll
      for (int i = 0; i <= order; ++i) {
        const uint32_t* b = other.part[order - i].quadrants;
        multiply_narrow(into, left[step].part[i], b[0], b[2]);
        multiply_narrow(into + 4, left[step].part[i], b[1], b[3]);
      }
    }
    if (parts == 3) add_to(sums[tile], terms);
  }
}

// sums[n] += Σ left[k] * right(k, n), for Count tiles. All warps of a group call it together.
template <int Count, int Steps, bool SumsOverRows>
PIXVOX_INLINE void multiply_add(FloatTile* sums, Operand (&left)[Steps],
                                const Panel<SumsOverRows>& right) {
  if constexpr (plan.uses_wgmma) {
    multiply_by_group<Count>(sums, left, right);
  } else {
    multiply_by_warp<Count>(sums, left, right);
  }
}

// Ordinary stores to shared memory need this before a product reads them.
template <bool UsesWgmma = plan.uses_wgmma>
PIXVOX_INLINE void publish_stores() {
  if constexpr (UsesWgmma) gpu::warpgroup::publish_stores();
}

}  // namespace pixvox::fields::sequential
