// A thread takes a sample, so a warp takes a slab. Floor: one pass over the outputs.
#include "pixvox/fields/scoring.h"

#include "../core/launch.cuh"
#include "../core/reduce.cuh"

namespace pixvox::fields {
namespace {

__device__ void store_slab_loss(float loss, int64_t row, int64_t rows, float* slab_losses) {
  loss = gpu::warp_sum(loss);
  if (gpu::lane() == 0 && row < rows) slab_losses[row / Features::slab_rows] = loss;
}

template <class Loss>
__global__ void score(const __grid_constant__ Score<Loss> op) {
  const int64_t row = gpu::first_index(), rows = op.outputs.rows;
  float loss = 0;
  const float largest = gpu::warp_max_magnitude(row < rows ? op.sample(row, loss) : 0);
  store_slab_loss(loss, row, rows, op.slab_losses);
  if (!op.narrowed || row >= rows) return;
  const int exponent = op.narrowed.slab_scales ? gradient_exponent(largest) : 0;
  if (op.narrowed.slab_scales && gpu::lane() == 0)
    op.narrowed.slab_scales[row / Features::slab_rows] = power_of_two(-exponent);
  for (int column = 0; column < op.narrowed.columns; ++column) {
    const float gradient =
        column < op.outputs.columns ? op.outputs.template at<float>(row, column) : 0;
    op.narrowed.set(row, column, gradient * power_of_two(exponent));
  }
}

__global__ void score_eikonal(const ScoreEikonal op) {
  const int64_t row = gpu::first_index();
  store_slab_loss(row < op.rows ? op.sample(row) : 0, row, op.rows, op.slab_losses);
}

__global__ void sum_in_one_block(const Sum op) {
  __shared__ float scratch[gpu::warp_size];
  float total = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < op.count; i += blockDim.x) total += op.values[i];
  total = gpu::block_sum(total, scratch);
  if (threadIdx.x == 0) *op.total = total;
}

gpu::LaunchShape over_rows(int64_t rows) {
  return {dim3(divide_up(rows, gpu::default_block_size))};
}

}  // namespace

void run(const Score<Objective>& op, Gpu gpu) {
  gpu::launch_kernel(score<Objective>, over_rows(op.outputs.rows), gpu, op);
}

void run(const Score<FormulaObjective>& op, Gpu gpu) {
  gpu::launch_kernel(score<FormulaObjective>, over_rows(op.outputs.rows), gpu, op);
}

void run(const Sum& op, Gpu gpu) { gpu::launch_kernel(sum_in_one_block, {1, 1024}, gpu, op); }

void run(const Advance& op, Gpu gpu) {
  gpu::launch_linear(1, gpu, [op] __device__(int64_t) { *op.counter += op.count; });
}

void run(const ScoreEikonal& op, Gpu gpu) {
  gpu::launch_kernel(score_eikonal, over_rows(op.rows), gpu, op);
}

}  // namespace pixvox::fields
