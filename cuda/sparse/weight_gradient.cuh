// What the weight gradient's kernels share. Each writes partial sums [splits, inputs, outputs] into
// the scratch.
#pragma once

#include "convolution.cuh"

namespace pixvox::sparse {

bool suits_hopper(const WeightGradient& op, Gpu gpu);
Splits sum_splits_on_hopper(const WeightGradient& op, Gpu gpu, bool launches);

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

// Stores a warp's row of 16 x 16 accumulators, which starts at these channels of the block's tile.
template <int Count>
__device__ void store_partial(const WeightGradient& op, BlockTile block_tile,
                              const gpu::FloatTile (&sums)[Count], int input, int output) {
  const int outputs = op.out_gradient.channels;
  float* out = static_cast<float*>(op.scratch) + block_tile.split * op.matrix_size();
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) {
    const int64_t row = block_tile.input + input + gpu::quadrant_row(i % 4);
    const int column =
        block_tile.output + output + i / 4 * gpu::tile_size + gpu::quadrant_column(i % 4);
    const float first = sums[i / 4].values[i % 4 * 2], second = sums[i / 4].values[i % 4 * 2 + 1];
    if (row >= op.in.channels || column >= outputs) continue;
    if (outputs % 2 == 0) {
      pack_at<2>(out + row * outputs + column) = {first, second};
    } else {
      out[row * outputs + column] = first;
      if (column + 1 < outputs) out[row * outputs + column + 1] = second;
    }
  }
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
  const Splits splits = Splits::balance(op.pairs, waves * resident / block_tiles,
                                        std::max({512, 4 * lesser(height, width), affordable}));
  shape.blocks = splits.count * block_tiles;
  if (launches) gpu::launch_kernel(kernel, shape, gpu, op, splits);
  return splits;
}

}  // namespace pixvox::sparse
