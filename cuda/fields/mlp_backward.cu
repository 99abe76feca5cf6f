#include "mlp_backward.cuh"

namespace pixvox::fields {
namespace {

constexpr int gather_warps = 16;

// Adds up the blocks' results in a fixed order. A block takes half a tile, and the last the loss.
// Floor: one read of every block's sums, from L2.
__global__ void __launch_bounds__(gather_warps* gpu::warp_size)
    gather_results(const __grid_constant__ MlpBackward op, const __grid_constant__ Plan plan) {
  __shared__ float4 partial[gather_warps][gpu::warp_size];
  const char* scratch = static_cast<const char*>(op.scratch);
  if (blockIdx.x == gridDim.x - 1) {
    const auto* losses = reinterpret_cast<const float*>(scratch + plan.losses_offset());
    float loss = 0;
    for (int i = threadIdx.x; i < plan.blocks; i += blockDim.x) loss += losses[i];
    loss = gpu::block_sum(loss, &partial[0][0].x);
    if (threadIdx.x == 0 && op.loss) *op.loss = loss;
    return;
  }

  const int warp = threadIdx.x / gpu::warp_size;
  const auto* sums = reinterpret_cast<const float4*>(scratch) + blockIdx.x * gpu::warp_size;
  const auto add = [](float4& a, float4 b) { a = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; };
  float4 total = {};
#pragma unroll 9
  for (int block = warp; block < plan.blocks; block += gather_warps) {
    add(total, sums[int64_t{block} * (plan.n_params / 4) + gpu::lane()]);
  }
  partial[warp][gpu::lane()] = total;
  __syncthreads();
  if (warp != 0) return;
  for (int other = 1; other < gather_warps; ++other) add(total, partial[other][gpu::lane()]);
  const int tile = blockIdx.x / 2, quadrant = blockIdx.x % 2 * 2;
  gpu::atomic_add(op.weight_gradient + parameter_index(op.shape, tile, quadrant),
                  {total.x, total.y});
  gpu::atomic_add(op.weight_gradient + parameter_index(op.shape, tile, quadrant + 1),
                  {total.z, total.w});
}

}  // namespace

int64_t scratch_bytes(const MlpBackward& op, Gpu gpu) {
  return Plan(op.shape, op.inputs.rows, gpu).scratch_bytes();
}

void run(const MlpBackward& op, Gpu gpu) {
  const Plan plan(op.shape, op.inputs.rows, gpu);
  if (!plan.tiles_on_chip) {
    stage_weights_in_memory(op.shape, op.weights,
                            static_cast<char*>(op.scratch) + plan.weights_offset(), gpu);
  }
  op.shape.activation == Activation::relu ? launch_backpropagate<true>(op, plan, gpu)
                                          : launch_backpropagate<false>(op, plan, gpu);
  const unsigned half_tiles = op.weight_gradient ? 2 * plan.n_params / tile_elements : 0;
  gpu::launch_kernel(gather_results, {half_tiles + 1, gather_warps * gpu::warp_size}, gpu, op,
                     plan);
}

}  // namespace pixvox::fields
