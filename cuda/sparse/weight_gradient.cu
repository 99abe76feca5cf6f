// The weight gradient, as a split-K product over pair lists, which have no padding.
#include "weight_gradient.cuh"

namespace pixvox::sparse {
namespace {

using namespace gpu;

constexpr int stages = 3;

// A block's tile has `Side` x `Side` channels, which its warps divide `Down` by `Across`. There are
// `Slices` such sets of warps, each of which takes its own pairs of every stage (sliced-K).
template <class Product, int Side, int Down, int Across, int Slices, int BlocksPerSm>
struct Policy {
  using T = Stored<Product>;
  static constexpr int side = Side, down = Down, across = Across, slices = Slices,
                       blocks_per_sm = BlocksPerSm;
  static constexpr int threads = Down * Across * Slices * warp_size;
  static constexpr int warp_pairs = 64 / sizeof(T), pairs = warp_pairs * Slices;
  static constexpr int pieces = Side * sizeof(T) / pack_bytes, copies = pairs * pieces / threads;
  // One piece of padding keeps transposed reads free of bank conflicts.
  static constexpr int pitch = (pieces + 1) * pack_bytes, panel_bytes = pairs * pitch;
  static constexpr int bytes = stages * 2 * panel_bytes;
  static constexpr int left_tiles = Side / Down / tile_size,
                       right_tiles = Side / Across / tile_size;
};

template <class Product, class Visit>
void with_policy(const WeightGradient& op, Visit&& visit) {
  const auto cost = [&](int side) {
    return divide_up(op.in.channels, side) * divide_up(op.out_gradient.channels, side) * side *
           (side + 64);
  };
  switch (std::min({128, 96, 64, 32}, [&](int a, int b) { return cost(a) < cost(b); })) {
    case 32: return visit(Policy<Product, 32, 1, 1, 4, 3>{});
    case 64: return visit(Policy<Product, 64, 1, 2, 2, 4>{});
    case 96: return visit(Policy<Product, 96, 2, 3, 1, 3 - (sizeof(Stored<Product>) == 4)>{});
    default: return visit(Policy<Product, 128, 2, 4, 1, 2>{});
  }
}

// Channels [channel, channel + 16) of pairs [pair, pair + 16), with the channels as its rows.
template <class Product, int Pitch>
__device__ TypedTile<Product> load_transposed(const char* panel, int pair, int channel) {
  TypedTile<Product> tile;
  if constexpr (sizeof(Stored<Product>) == 2) {
    const char* row_address =
        panel + (pair + lane() % 8 + lane() / 16 * 8) * Pitch + (channel + lane() / 8 % 2 * 8) * 2;
    uint32_t* q = tile.parts[0].quadrants;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3])
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row_address)))
                 : "memory");
  } else {
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const float* first =
          reinterpret_cast<const float*>(panel + (pair + quadrant_column(q)) * Pitch) + channel +
          quadrant_row(q);
      tile.set(q, first[0], first[Pitch / sizeof(float)]);
    }
  }
  return tile;
}

// Gathers one operand's rows into shared memory. Row numbers are fetched a stage before their rows.
template <class P>
struct Gatherer {
  const FeatureRows& from;
  const int32_t* list;
  int first_channel;
  int32_t rows[P::copies];

  __device__ void fetch_rows(int64_t first, int32_t end) {
#pragma unroll
    for (int i = 0; i < P::copies; ++i) {
      const int64_t pair = first + (threadIdx.x + i * P::threads) / P::pieces;
      rows[i] = pair < end ? __ldg(list + pair) : -1;
    }
  }

  __device__ void copy_to(const char* panel) const {
    using T = P::T;
#pragma unroll
    for (int i = 0; i < P::copies; ++i) {
      const int index = threadIdx.x + i * P::threads, piece = index % P::pieces;
      const int channel = first_channel + piece * (pack_bytes / sizeof(T));
      const bool is_present = rows[i] >= 0 && channel < from.pitch;
      copy_async(
          __cvta_generic_to_shared(panel + index / P::pieces * P::pitch + piece * pack_bytes),
          static_cast<const T*>(from.data) +
              (is_present ? int64_t{rows[i]} * from.pitch + channel : 0),
          is_present);
    }
  }
};

// Commits a group of cp.async, and waits until at most `Pending` groups are in flight.
template <int Pending>
__device__ void commit_and_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// partial[split] = the sum over the split's pairs (p, q) of transpose(in[p]) * out_gradient[q].
// A block takes one tile of that matrix for one split. All its threads gather both operands into a
// three-stage cp.async pipeline, and its warps multiply them by mma.sync as `Policy` says.
// Floor: both feature rows of every pair, read from L2 once for each tile in a row of tiles.
template <class Product, class P>
__global__ void __launch_bounds__(P::threads, P::blocks_per_sm)
    sum_split(const __grid_constant__ WeightGradient op, Splits splits) {
  if constexpr (is_compiled_here<Product>) {
    extern __shared__ __align__(16) char memory[];
    const BlockTile block_tile = tile_of_block(op, P::side, P::side);
    const Splits::Split split = find_split(splits, op.pairs, block_tile.split);
    const int warp = warp_in_block(), slice = warp / (P::down * P::across);
    const int left_channel = warp % P::down * P::left_tiles * tile_size;
    const int right_channel = warp / P::down % P::across * P::right_tiles * tile_size;
    Gatherer<P> left{op.in, op.pairs.inputs, block_tile.input},
        right{op.out_gradient, op.pairs.outputs, block_tile.output};
    const int64_t stride = int64_t{split.n_splits} * P::pairs;
    int64_t fetched = split.begin + int64_t{split.index} * P::pairs;
    const int runs = divide_up(greater<int64_t>(split.end - fetched, 0), stride);
    const auto fetch_rows = [&] {
      left.fetch_rows(fetched, split.end), right.fetch_rows(fetched, split.end);
      fetched += stride;
    };
    const auto fill = [&](int slot) {
      left.copy_to(memory + 2 * slot * P::panel_bytes),
          right.copy_to(memory + (2 * slot + 1) * P::panel_bytes);
      fetch_rows();
    };

    FloatTile sums[P::left_tiles][P::right_tiles] = {};
    fetch_rows();
    fill(0), commit_and_wait<1>(), fill(1);
    for (int run = 0, slot = 0; run < runs; ++run, slot = (slot + 1) % stages) {
      commit_and_wait<1>();
      __syncthreads();
      fill((slot + 2) % stages);
      const char* panel = memory + 2 * slot * P::panel_bytes;
#pragma unroll
      for (int i = 0; i < P::warp_pairs; i += tile_size) {
        const int pair = slice * P::warp_pairs + i;
        TypedTile<Product> rights[P::right_tiles];
#pragma unroll
        for (int n = 0; n < P::right_tiles; ++n)
          rights[n] = load_transposed<Product, P::pitch>(panel + P::panel_bytes, pair,
                                                         right_channel + n * tile_size);
#pragma unroll
        for (int m = 0; m < P::left_tiles; ++m) {
          const auto tile =
              load_transposed<Product, P::pitch>(panel, pair, left_channel + m * tile_size);
#pragma unroll
          for (int n = 0; n < P::right_tiles; ++n) multiply_add(sums[m][n], tile, rights[n]);
        }
      }
    }
    commit_and_wait<0>();

    // The other slices add their sums to the first, one after the other, through shared memory.
    constexpr int slice_threads = P::threads / P::slices, count = sizeof(sums) / sizeof(float);
    const auto own = [&](int i) -> float& {
      return sums[i / 8 / P::right_tiles][i / 8 % P::right_tiles].values[i % 8];
    };
    float* exchange = reinterpret_cast<float*>(memory) + threadIdx.x % slice_threads;
    for (int sender = 1; sender < P::slices; ++sender) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < count; ++i)
        if (slice == sender) exchange[i * slice_threads] = own(i);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < count; ++i)
        if (slice == 0) own(i) += exchange[i * slice_threads];
    }
#pragma unroll
    for (int m = 0; m < P::left_tiles; ++m)
      if (slice == 0)
        store_sums<typename P::T>(op, block_tile, split, sums[m], left_channel + m * tile_size,
                                  right_channel);
  }
}

// The side of a block's tile, for types that have no tensor cores.
constexpr int simt_side = 64;

// The same partial sums on CUDA cores. A block takes one tile for one split, and a thread 4 x 4
// channels of it.
template <class T>
__global__ void sum_split_simt(const __grid_constant__ WeightGradient op, Splits splits) {
  using Real = Arithmetic<T>;
  const BlockTile block_tile = tile_of_block(op, simt_side, simt_side);
  const Splits::Split split = find_split(splits, op.pairs, block_tile.split);
  const int input = block_tile.input + threadIdx.x / 16 * 4,
            output = block_tile.output + threadIdx.x % 16 * 4;
  const int inputs = op.in.channels, outputs = op.out_gradient.channels;
  if (input >= inputs || output >= outputs) return;
  const auto load = [](const FeatureRows& from, int64_t row, int channel) {
    Pack<Real, 4> values;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values[i] = channel + i < from.channels
                      ? widened(static_cast<const T*>(from.data)[row * from.pitch + channel + i])
                      : 0;
    return values;
  };
  Real sums[16] = {};
#pragma unroll 4
  for (int64_t pair = split.begin + split.index; pair < split.end; pair += split.n_splits) {
    const auto left = load(op.in, op.pairs.inputs[pair], input),
               right = load(op.out_gradient, op.pairs.outputs[pair], output);
#pragma unroll
    for (int i = 0; i < 16; ++i) sums[i] += left[i / 4] * right[i % 4];
  }
  Real* out = static_cast<Real*>(op.scratch) + block_tile.split * op.matrix_size();
#pragma unroll
  for (int i = 0; i < 16; ++i)
    if (input + i / 4 < inputs && output + i % 4 < outputs)
      out[int64_t{input + i / 4} * outputs + output + i % 4] = sums[i];
}

Splits sum_splits(const WeightGradient& op, Gpu gpu, bool launches) {
  if (suits_hopper(op, gpu)) return sum_splits_on_hopper(op, gpu, launches);
  Splits splits;
  if (!has_tensor_cores(op.dtype, gpu)) {
    with_real_type(op.dtype, [&]<class T>(T) {
      splits = launch_splits(sum_split_simt<T>, op, simt_side, simt_side, {4}, gpu, launches);
    });
    return splits;
  }
  with_product_type(op.dtype, op.allows_tf32, [&]<class Product>(Product) {
    with_policy<Product>(op, [&]<class P>(P) {
      splits = launch_splits(sum_split<Product, P>, op, P::side, P::side,
                             {P::blocks_per_sm, P::threads, P::bytes}, gpu, launches);
    });
  });
  return splits;
}

}  // namespace

int64_t scratch_bytes(const WeightGradient& op, Gpu gpu) {
  return sum_splits(op, gpu, false).count * op.matrix_size() * arithmetic_size(op.dtype);
}

void run(const WeightGradient& op, Gpu gpu) {
  add_partial_sums(op, sum_splits(op, gpu, true), gpu);
}

}  // namespace pixvox::sparse
