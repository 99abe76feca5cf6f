// What the weight gradient's kernels share. Each writes [shares, inputs, outputs] into the scratch.
#pragma once

#include "convolution.cuh"

namespace pixvox::sparse {

bool suits_hopper(const WeightGradient& op, Gpu gpu);
Shares sum_shares_on_hopper(const WeightGradient& op, Gpu gpu, bool launches);

// A block's first channels and its share. The blocks of a share are neighbours, and run together.
struct Square {
  int input, output, share;
};

__device__ inline Square square_of_block(const WeightGradient& op, int height, int width) {
  const int down = divide_up(op.in.channels, height),
            across = divide_up(op.out_gradient.channels, width);
  const int block = blockIdx.x;
  return {block / across % down * height, block % across * width, block / (across * down)};
}

// A row of tiles, from these channels of the square on.
template <int Count>
__device__ void store_share(const WeightGradient& op, Square square,
                            const gpu::FloatTile (&sums)[Count], int input, int output) {
  const int outputs = op.out_gradient.channels;
  float* out = static_cast<float*>(op.scratch) + square.share * op.matrix_size();
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) {
    const int64_t row = square.input + input + gpu::quadrant_row(i % 4);
    const int column =
        square.output + output + i / 4 * gpu::tile_size + gpu::quadrant_column(i % 4);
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

// `shape.blocks` is how many blocks fit on a multiprocessor.
inline Shares launch_shares(void (*kernel)(WeightGradient, Shares), const WeightGradient& op,
                            int height, int width, gpu::LaunchShape shape, Gpu gpu, bool launches) {
  const int squares =
      divide_up(op.in.channels, height) * divide_up(op.out_gradient.channels, width);
  const int resident = shape.blocks.x * gpu.properties.multiprocessors;
  // Whole waves, and enough shares for each offset that rounding their number wastes little.
  constexpr int per_offset = 4;
  const int64_t waves = divide_up(int64_t{per_offset} * op.pairs.lines * squares, resident);
  // A share that writes more than it reads is not worth having.
  const Shares shares =
      Shares::deal(op.pairs, waves * resident / squares, greater(512, 4 * lesser(height, width)));
  shape.blocks = shares.count * squares;
  if (launches) gpu::launch_kernel(kernel, shape, gpu, op, shares);
  return shares;
}

}  // namespace pixvox::sparse
