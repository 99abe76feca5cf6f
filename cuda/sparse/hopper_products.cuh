// wgmma with 64 rows and 64 to 256 columns in one instruction, for sm_90a.
#pragma once

#include <type_traits>

#include "../core/mma_typed.cuh"
#include "../core/wgmma.cuh"

namespace pixvox::gpu::hopper {

// clang-format off
#define PIXVOX_TWO(i) PIXVOX_TILE(sums[i]), PIXVOX_TILE(sums[i + 1])
#define PIXVOX_FOUR(i) PIXVOX_TWO(i), PIXVOX_TWO(i + 2)
#define PIXVOX_SUMS_64 PIXVOX_FOUR(0)
#define PIXVOX_SUMS_96 PIXVOX_FOUR(0), PIXVOX_TWO(4)
#define PIXVOX_SUMS_128 PIXVOX_FOUR(0), PIXVOX_FOUR(4)
#define PIXVOX_SUMS_256 PIXVOX_SUMS_128, PIXVOX_FOUR(8), PIXVOX_FOUR(12)

#define PIXVOX_TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4" \
                      ",%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define PIXVOX_30 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" PIXVOX_TEN(1) PIXVOX_TEN(2)
#define PIXVOX_60 PIXVOX_30 PIXVOX_TEN(3) PIXVOX_TEN(4) PIXVOX_TEN(5)
#define PIXVOX_LIST_64 PIXVOX_30 ",%30,%31"
#define PIXVOX_LIST_96 PIXVOX_30 PIXVOX_TEN(3) ",%40,%41,%42,%43,%44,%45,%46,%47"
#define PIXVOX_LIST_128 PIXVOX_60 ",%60,%61,%62,%63"
#define PIXVOX_LIST_256 PIXVOX_60 PIXVOX_TEN(6) PIXVOX_TEN(7) PIXVOX_TEN(8) PIXVOX_TEN(9) \
                        PIXVOX_TEN(10) PIXVOX_TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"

#define PIXVOX_PRODUCT(n, type, operands, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" PIXVOX_LIST_##n "}, " operands ";" : PIXVOX_SUMS_##n : __VA_ARGS__)
#define PIXVOX_FROM_PANELS(n, operands) \
  if constexpr (Count * tile_size == n && std::is_same_v<T, __half>) \
    PIXVOX_PRODUCT(n, "f16", operands, "l"(left), "l"(right), "n"(int{SumsOverRows})); \
  if constexpr (Count * tile_size == n && !std::is_same_v<T, __half>) \
    PIXVOX_PRODUCT(n, "bf16", operands, "l"(left), "l"(right), "n"(int{SumsOverRows}))
#define PIXVOX_FROM_REGISTERS(n, operands) \
  if constexpr (Count * tile_size == n) \
    PIXVOX_PRODUCT(n, "bf16", operands, "r"(q[0]), "r"(q[1]), "r"(q[2]), "r"(q[3]), "l"(right), \
                   "n"(int{Adds}), "n"(int{SumsOverRows}))
// clang-format on

// sums += left * transpose(right), 16 deep, or with `SumsOverRows`, transpose(left) * right.
template <class T, bool SumsOverRows, int Count>
__device__ void multiply_panels(FloatTile (&sums)[Count], uint64_t left, uint64_t right) {
  PIXVOX_FROM_PANELS(64, "%32, %33, 1, 1, 1, %34, %34");
  PIXVOX_FROM_PANELS(96, "%48, %49, 1, 1, 1, %50, %50");
  PIXVOX_FROM_PANELS(128, "%64, %65, 1, 1, 1, %66, %66");
  PIXVOX_FROM_PANELS(256, "%128, %129, 1, 1, 1, %130, %130");
}

// left * transpose(right) in bf16, or with `SumsOverRows`, left * right. It replaces the sums
// unless `Adds`.
template <bool Adds, bool SumsOverRows, int Count>
__device__ void multiply_tile(FloatTile (&sums)[Count], const HalfTile& left, uint64_t right) {
  const uint32_t* q = left.quadrants;
  PIXVOX_FROM_REGISTERS(64, "{%32,%33,%34,%35}, %36, %37, 1, 1, %38");
  PIXVOX_FROM_REGISTERS(96, "{%48,%49,%50,%51}, %52, %53, 1, 1, %54");
  PIXVOX_FROM_REGISTERS(128, "{%64,%65,%66,%67}, %68, %69, 1, 1, %70");
}

// A left operand in f32, 32 deep, as `Parts` bf16 values: three hold all of an f32, and two hold
// more than TF32 does.
template <int Parts>
struct LeftParts {
  TypedTile<float> tiles[2];

  __device__ void set(int depth, int quadrant, float first, float second) {
    tiles[depth].template set<Parts - 1>(quadrant, first, second);
  }
};

// Starts product = left * right, from the products of their parts, the smallest first.
// right(part, depth) is a descriptor.
template <bool SumsOverRows, int Count, int Parts, class Right>
__device__ void multiply_parts(FloatTile (&product)[Count], LeftParts<Parts> left, Right right) {
  // All parts must be in their registers before the first product starts.
#pragma unroll
  for (int i = 0; i < 8 * Parts; ++i)
    asm volatile("" : "+r"(left.tiles[i % 2].parts[i / 8].quadrants[i / 2 % 4])::"memory");
  warpgroup::begin();
  multiply_tile<false, SumsOverRows>(product, left.tiles[0].parts[0], right(Parts - 1, 0));
#pragma unroll
  for (int order = Parts - 1; order >= 0; --order) {
#pragma unroll
    for (int i = order == Parts - 1; i < 2 * (order + 1); ++i)
      multiply_tile<true, SumsOverRows>(product, left.tiles[i % 2].parts[i / 2],
                                        right(order - i / 2, i % 2));
  }
}

// Tensor cores round towards zero, so a long sum would drift if it stayed in them.
template <int Count>
__device__ void add_product(FloatTile (&sums)[Count], const FloatTile (&product)[Count]) {
#pragma unroll
  for (int i = 0; i < 8 * Count; ++i) sums[i / 8].values[i % 8] += product[i / 8].values[i % 8];
}

}  // namespace pixvox::gpu::hopper
