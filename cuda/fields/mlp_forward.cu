#include "mlp.cuh"

namespace pixvox::fields {
namespace {

constexpr int warps = 8;
constexpr int threads = warps * gpu::warp_size;
constexpr int output_bytes = warps * OutputColumns::bytes_per_strip;

constexpr int blocks_per_multiprocessor(int hidden_strips) { return hidden_strips > 4 ? 1 : 2; }

__global__ void stage_weights_kernel(const MlpShape shape, const void* weights, void* tiles) {
  stage_weights(shape, weights, gpu::GlobalTiles(tiles), gpu::first_index() / gpu::warp_size,
                gpu::index_stride() / gpu::warp_size);
}

// Blocks stay resident with the weights, and each warp works through slabs on its own.
// Floor: 2 operations a weight and sample on tensor cores, and one read of the features.
template <int N, bool Relu, bool OnChip>
__global__ void __launch_bounds__(threads, blocks_per_multiprocessor(N))
    infer(const __grid_constant__ MlpForward op) {
  extern __shared__ uint4 shared[];
  const int warp = threadIdx.x / gpu::warp_size;
  const OutputColumns outputs(shared + warp * OutputColumns::bytes_per_strip / sizeof(uint4));
  const TilesIn<OnChip> weights(OnChip ? shared + output_bytes / sizeof(uint4) : op.scratch);
  const int64_t rows = op.inputs.rows, stride = gridDim.x * warps;
  int64_t index = warp * gridDim.x + blockIdx.x;
  Prefetched next(Slab(index, rows), op.inputs);
  if constexpr (OnChip) {
    stage_weights(op.shape, op.weights, weights, warp, warps);
    __syncthreads();
  }

  const Layers<N, Relu, TilesIn<OnChip>> layers(op.shape, weights);
  for (; index * Features::slab_rows < rows; index += stride) {
    const Slab slab(index, rows);
    const auto last = layers.forward(slab, op.inputs, next, [](int, const HalfStrip&) {});
    next = Prefetched(Slab(index + stride, rows), op.inputs);
    const int64_t row = index * Features::slab_rows + gpu::lane();
    for (int first = 0; first < op.shape.n_outputs; first += tile_size) {
      outputs.store(0, layers.output(last, first / tile_size));
      __syncwarp();
      float* out = op.out + row * op.shape.n_outputs + first;
      const int columns = row < rows ? lesser(tile_size, op.shape.n_outputs - first) : 0;
#pragma unroll 1
      for (int i = 0; i < columns; ++i)
        out[i] = activate(op.shape.output_activation, outputs[i]).value;
      __syncwarp();
    }
  }
}

int64_t weight_bytes(const MlpShape& shape) { return shape.n_params() * sizeof(__half); }

bool fits_on_chip(const MlpShape& shape, Gpu gpu) {
  return output_bytes + weight_bytes(shape) <= gpu.properties.shared_memory_per_block;
}

}  // namespace

void stage_weights_in_memory(const MlpShape& shape, const void* weights, void* tiles, Gpu gpu) {
  const unsigned blocks = gpu::blocks_for(shape.n_params() / tile_elements * gpu::warp_size);
  gpu::launch_kernel(stage_weights_kernel, {blocks}, gpu, shape, weights, tiles);
}

int64_t scratch_bytes(const MlpForward& op, Gpu gpu) {
  return fits_on_chip(op.shape, gpu) ? 0 : weight_bytes(op.shape);
}

void run(const MlpForward& op, Gpu gpu) {
  with_hidden_tiles(op.shape, [&](auto strips) {
    constexpr int N = strips;
    const bool relu = op.shape.activation == Activation::relu;
    const unsigned blocks =
        lesser<int64_t>(divide_up(op.inputs.rows, 4 * Features::slab_rows),
                        blocks_per_multiprocessor(N) * gpu.properties.multiprocessors);
    if (fits_on_chip(op.shape, gpu)) {
      gpu::launch_kernel(relu ? infer<N, true, true> : infer<N, false, true>,
                         {blocks, threads, output_bytes + weight_bytes(op.shape)}, gpu, op);
    } else {
      stage_weights_in_memory(op.shape, op.weights, op.scratch, gpu);
      gpu::launch_kernel(relu ? infer<N, true, false> : infer<N, false, false>,
                         {blocks, threads, output_bytes}, gpu, op);
    }
  });
}

}  // namespace pixvox::fields
