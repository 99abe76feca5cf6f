// Barriers, bulk copies and wide warpgroup products on panels in shared memory, for sm_90a.
//
// A panel has rows of 128 bytes. Within every 8 rows, the 16-byte piece p of row r lies at p ^ r.
#pragma once

#include "../core/wgmma.cuh"
#include "convolution.cuh"

namespace pixvox::gpu::hopper {

inline constexpr int panel_row_bytes = 128, panel_channels = 64, group_rows = 64,
                     group_threads = 128;

__host__ __device__ inline int panel_offset(int row, int piece) {
  return row * panel_row_bytes + (piece ^ row % 8) * 16;
}

// `next_panel` is the distance to the next 64 channels, for a product that runs down the rows.
__device__ inline uint64_t describe_panel(uint32_t address, uint32_t next_panel = 16) {
  constexpr uint64_t swizzled = uint64_t{1} << 62,
                     next_8_rows = uint64_t{8 * panel_row_bytes / 16} << 32;
  return (address % (1 << 18) / 16 | next_panel / 16 << 16) | next_8_rows | swizzled;
}

struct Barrier {
  uint32_t address;

  __device__ void set_up(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // Arrives once this thread's earlier cp.async have landed.
  __device__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }
  // Arrives, and holds the phase open until the copy has landed.
  __device__ void arrive_with_bulk_copy(uint32_t to, const void* from, int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(address)
        : "memory");
  }
  // Until the phase of this parity has ended. At first, that of parity 1 counts as ended.
  __device__ void wait(int parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

#define PIXVOX_TILE(i)                                                           \
  "+f"(sums[i].values[0]), "+f"(sums[i].values[1]), "+f"(sums[i].values[2]),     \
      "+f"(sums[i].values[3]), "+f"(sums[i].values[4]), "+f"(sums[i].values[5]), \
      "+f"(sums[i].values[6]), "+f"(sums[i].values[7])
#define PIXVOX_TILES(i) PIXVOX_TILE(i), PIXVOX_TILE(i + 1), PIXVOX_TILE(i + 2), PIXVOX_TILE(i + 3)
#define PIXVOX_TEN(t) \
  ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define PIXVOX_FIRST_30 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" PIXVOX_TEN(1) PIXVOX_TEN(2)
#define PIXVOX_FIRST_60 PIXVOX_FIRST_30 PIXVOX_TEN(3) PIXVOX_TEN(4) PIXVOX_TEN(5)
#define PIXVOX_OPERANDS_64 "{" PIXVOX_FIRST_30 ",%30,%31}, %32, %33, 1, 1, 1, %34, %34;"
#define PIXVOX_OPERANDS_96        \
  "{" PIXVOX_FIRST_30 PIXVOX_TEN( \
      3) ",%40,%41,%42,%43,%44,%45,%46,%47}, %48, %49, 1, 1, 1, %50, %50;"
#define PIXVOX_OPERANDS_128 "{" PIXVOX_FIRST_60 ",%60,%61,%62,%63}, %64, %65, 1, 1, 1, %66, %66;"
#define PIXVOX_OPERANDS_256                                                                  \
  "{" PIXVOX_FIRST_60 PIXVOX_TEN(6) PIXVOX_TEN(7) PIXVOX_TEN(8) PIXVOX_TEN(9) PIXVOX_TEN(10) \
      PIXVOX_TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, 1, 1, 1, %130, %130;"
#define PIXVOX_PRODUCT(n, type, ...)                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " " PIXVOX_OPERANDS_##n                                         \
               : __VA_ARGS__                                                   \
               : "l"(left), "l"(right), "n"(int{SumsOverRows}))
#define PIXVOX_WIDTH(n, ...)                                          \
  if constexpr (Count * tile_size == n && std::is_same_v<T, __half>)  \
    PIXVOX_PRODUCT(n, "f16", __VA_ARGS__);                            \
  if constexpr (Count * tile_size == n && !std::is_same_v<T, __half>) \
  PIXVOX_PRODUCT(n, "bf16", __VA_ARGS__)

// sums += left * transpose(right), 16 deep, or with `SumsOverRows`, transpose(left) * right.
template <class T, bool SumsOverRows, int Count>
__device__ void multiply_panels(FloatTile (&sums)[Count], uint64_t left, uint64_t right) {
  PIXVOX_WIDTH(64, PIXVOX_TILES(0));
  PIXVOX_WIDTH(96, PIXVOX_TILES(0), PIXVOX_TILE(4), PIXVOX_TILE(5));
  PIXVOX_WIDTH(128, PIXVOX_TILES(0), PIXVOX_TILES(4));
  PIXVOX_WIDTH(256, PIXVOX_TILES(0), PIXVOX_TILES(4), PIXVOX_TILES(8), PIXVOX_TILES(12));
}

#undef PIXVOX_TILE
#undef PIXVOX_TILES
#undef PIXVOX_TEN
#undef PIXVOX_FIRST_30
#undef PIXVOX_FIRST_60
#undef PIXVOX_OPERANDS_64
#undef PIXVOX_OPERANDS_96
#undef PIXVOX_OPERANDS_128
#undef PIXVOX_OPERANDS_256
#undef PIXVOX_PRODUCT
#undef PIXVOX_WIDTH

// A ring of stages. `Fillers` warps take turns to fill one, and `Groups` warpgroups read them all.
template <int Groups, int Fillers, int Stages, int StageBytes>
struct Ring {
  static constexpr int fillers = Fillers, threads = Groups * group_threads + Fillers * warp_size;
  static constexpr int bytes = Stages * (StageBytes + 16);

  uint32_t base;

  __device__ uint32_t stage(int slot) const { return base + slot * StageBytes; }
  __device__ Barrier filled(int slot) const { return {stage(Stages) + 16 * slot}; }
  __device__ Barrier emptied(int slot) const { return {stage(Stages) + 16 * slot + 8}; }

  __device__ static Ring set_up(int bulk_copies) {
    extern __shared__ __align__(1024) char memory[];
    const Ring ring{static_cast<uint32_t>(__cvta_generic_to_shared(memory))};
    if (threadIdx.x < Stages) {
      ring.filled(threadIdx.x).set_up(warp_size + bulk_copies);
      ring.emptied(threadIdx.x).set_up(Groups * group_threads / warp_size);
      warpgroup::publish_stores();
    }
    __syncthreads();
    return ring;
  }

  // This warp's place.
  int slot = 0, parity = 0;

  __device__ void advance(int steps) {
    slot += steps;
    if (slot >= Stages) slot -= Stages, parity ^= 1;
  }

  // Waits for the filler's next stage to be free, and calls copy(its address, its barrier).
  template <class Copy>
  __device__ void fill(Copy copy) {
    emptied(slot).wait(parity ^ 1);
    copy(stage(slot), filled(slot));
    filled(slot).arrive_after_copies();
    advance(Fillers);
  }

  // Waits for the next stage, calls multiply(its address), and frees it.
  template <int Count, class Multiply>
  __device__ void read(FloatTile (&sums)[Count], bool is_needed, Multiply multiply) {
    filled(slot).wait(parity);
    if (is_needed) {
      warpgroup::publish_stores();
      warpgroup::begin();
      multiply(stage(slot));
      warpgroup::wait();
#pragma unroll
      for (FloatTile& tile : sums) warpgroup::collect(tile);
    }
    __syncwarp();
    if (lane() == 0) emptied(slot).arrive();
    advance(1);
  }
};

// A warp copies 32 rows of 64 channels into a panel. Each lane names one row, or -1 for zeros.
template <class T>
__device__ void gather_panel(uint32_t panel, const sparse::FeatureRows& from, int32_t own_row,
                             int first_channel) {
  const int piece = lane() % 8, channel = first_channel + 8 * piece;
  const bool is_inside = channel < from.pitch;
  const char* column = static_cast<const char*>(from.data) + (is_inside ? channel * sizeof(T) : 0);
  const uint32_t pitch = from.pitch * sizeof(T);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int place = 4 * i + lane() / 8;
    const int32_t row = __shfl_sync(whole_warp, own_row, place);
    sparse::copy_async(panel + panel_offset(place, piece),
                       column + uint64_t{pitch} * static_cast<uint32_t>(max(row, 0)),
                       is_inside && row >= 0);
  }
}

}  // namespace pixvox::gpu::hopper
