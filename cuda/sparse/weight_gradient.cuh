// What the weight gradient's kernels share. Each writes partial sums [splits, inputs, outputs] into
// the scratch, unless `skips_partials`.
#pragma once

#include "convolution.cuh"

namespace pixvox::sparse {

bool suits_hopper(const WeightGradient& op, Gpu gpu);
Splits sum_splits_on_hopper(const WeightGradient& op, Gpu gpu, bool launches);
void add_partial_sums(const WeightGradient& op, Splits splits, Gpu gpu);

// A block's tile of dW: its first input and output channels, and its split. The blocks of a split
// are consecutive, so they run together and read the same rows.
struct BlockTile {
  int input, output, split;
};

__device__ inline BlockTile tile_of_block(const WeightGradient& op, int height, int width) {
  const int down = divide_up(op.in.channels, height),
            across = divide_up(op.out_gradient.channels, width);
  const int block = blockIdx.x;
  return {block / across % down * height, block % across * width, block / (across * down)};
}

// `Splits::find`, with a lane for each offset.
__device__ inline Splits::Split find_split(const Splits& splits, const Pairs& pairs, int split) {
  using namespace gpu;
  for (int first = 0;; first += warp_size) {
    const int offset = lesser(first + lane(), pairs.n_offsets - 1);
    const int begin = pairs.starts[offset], end = pairs.starts[offset + 1];
    const int own = first + lane() == offset ? splits.of_offset(pairs.starts, offset) : 0;
    int through = own;
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const int earlier = __shfl_up_sync(whole_warp, through, distance);
      through += lane() >= distance ? earlier : 0;
    }
    if (const uint32_t beyond = __ballot_sync(whole_warp, through > split)) {
      const int holder = __ffs(beyond) - 1;
      const auto held = [&](int value) { return __shfl_sync(whole_warp, value, holder); };
      return {first + holder, held(begin), held(end), split - held(through - own), held(own)};
    }
    split -= __shfl_sync(whole_warp, through, warp_size - 1);
  }
}

// Whether an offset's sums go straight into the gradient. Those of f32 have to be checked first.
__host__ __device__ inline bool skips_partials(const WeightGradient& op, int n_splits) {
  const bool is_16_bit = op.dtype == DType::f16 || op.dtype == DType::bf16;
  return n_splits == 1 && is_16_bit && op.out_gradient.channels % 2 == 0;
}

// Stores a warp's row of 16 x 16 accumulators, which starts at these channels of the block's tile.
// `T` is the features' type.
template <class T, int Count>
__device__ void store_sums(const WeightGradient& op, BlockTile block_tile,
                           const Splits::Split& split, const gpu::FloatTile (&sums)[Count],
                           int input, int output) {
  const int outputs = op.out_gradient.channels;
  const auto store = [&]<class Stored>(Stored* out, int64_t pitch) {
#pragma unroll
    for (int i = 0; i < 4 * Count; ++i) {
      const int row = block_tile.input + input + gpu::quadrant_row(i % 4);
      const int column =
          block_tile.output + output + i / 4 * gpu::tile_size + gpu::quadrant_column(i % 4);
      const float first = sums[i / 4].values[i % 4 * 2], second = sums[i / 4].values[i % 4 * 2 + 1];
      if (row >= op.in.channels || column >= outputs) continue;
      if (sizeof(Stored) == 2 || outputs % 2 == 0) {
        store_rounded<Stored>(out, row * pitch + column, Pack<float, 2>{first, second});
      } else {
        out[row * pitch + column] = first;
        if (column + 1 < outputs) out[row * pitch + column + 1] = second;
      }
    }
  };
  float* out = static_cast<float*>(op.scratch) + block_tile.split * op.matrix_size();
  int64_t pitch = outputs;
  if (sizeof(T) == 2 && skips_partials(op, split.n_splits)) {
    const int64_t first = op.index_of(split.offset, 0, 0);
    pitch = op.index_of(0, 1, 0);
    if (op.gradient_dtype != DType::f32) return store(static_cast<T*>(op.gradient) + first, pitch);
    out = static_cast<float*>(op.gradient) + first;
  }
  store(out, pitch);
}

// Chooses the splits, and if `launches`, launches a block for each tile of each. `shape.blocks` is
// how many blocks fit on a multiprocessor.
inline Splits launch_splits(void (*kernel)(WeightGradient, Splits), const WeightGradient& op,
                            int height, int width, gpu::LaunchShape shape, Gpu gpu, bool launches) {
  const int block_tiles =
      divide_up(op.in.channels, height) * divide_up(op.out_gradient.channels, width);
  const int resident = shape.blocks.x * gpu.properties.multiprocessors;
  // Whole waves, and enough splits for each offset that rounding their number wastes little.
  constexpr int per_offset = 4;
  const int64_t waves = divide_up(int64_t{per_offset} * op.pairs.n_offsets * block_tiles, resident);
  // A split that writes more than it reads is not worth having. Its partial sums cost as much as
  // several hundred pairs, so it is longer still if that leaves enough waves.
  constexpr int enough_waves = 6, long_enough = 4096;
  const int64_t n_pairs = op.pairs.starts_on_host[op.pairs.n_offsets];
  const int affordable =
      lesser<int64_t>(n_pairs * block_tiles / (enough_waves * resident), long_enough);
  // The widest layers fill the GPU three times over with whole offsets, and need no partial sums.
  // Longer offsets would gain little by that, and their sums would lose accuracy.
  int longest = 0;
  for (const int32_t* start = op.pairs.starts_on_host; *start < n_pairs; ++start)
    longest = greater(longest, start[1] - start[0]);
  const bool is_whole =
      longest <= 4 * long_enough && n_pairs * block_tiles >= int64_t{3} * longest * resident;
  const Splits splits =
      Splits::balance(op.pairs, waves * resident / block_tiles,
                      std::max({512, 4 * lesser(height, width), is_whole ? longest : affordable}));
  shape.blocks = splits.count * block_tiles;
  if (launches) gpu::launch_kernel(kernel, shape, gpu, op, splits);
  return splits;
}

}  // namespace pixvox::sparse
