#include "pixvox/fields/adam.h"

#include "../core/launch.cuh"
#include "../core/pack.cuh"

namespace pixvox::fields {
namespace {

using gpu::pack_at;

template <int N>
__device__ void update(const AdamStep& op, const AdamRule& rule, int64_t at) {
  const auto gradient = pack_at<N>(op.gradient + at);
  bool touched = false, nonzero = false;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    touched |= rule.touches(gradient[i]);
    nonzero |= gradient[i] != 0;
  }
  if (nonzero) pack_at<N>(op.gradient + at) = {};
  if (!touched) return;

  auto weights = pack_at<N>(op.weights + at);
  auto first_moments = pack_at<N>(op.first_moments + at);
  auto second_moments = pack_at<N>(op.second_moments + at);
  auto step_counts = pack_at<N>(op.step_counts + at);
  gpu::Pack<__half, N> half_weights;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    rule.update(gradient[i], weights[i], first_moments[i], second_moments[i], step_counts[i]);
    half_weights[i] = convert<__half>(weights[i]);
  }
  pack_at<N>(op.weights + at) = weights;
  pack_at<N>(op.first_moments + at) = first_moments;
  pack_at<N>(op.second_moments + at) = second_moments;
  pack_at<N>(op.step_counts + at) = step_counts;
  pack_at<N>(op.half_weights + at) = half_weights;
}

// A thread takes four parameters at a time, and leaves their state unread if none was touched.
// Floor: 42 bytes for a touched parameter and 4 for any other.
__global__ void __launch_bounds__(gpu::default_block_size, 4) adam_step(const AdamStep op) {
  const float learning_rate = op.clock->learning_rate;
  const uint32_t steps_done = op.clock->steps;
  int64_t at = 4 * gpu::first_index();
  const int64_t stride = 4 * gpu::index_stride();

  const AdamRule matrix_rule(op, learning_rate, steps_done, true);
  for (; at < op.n_matrix_params; at += stride) update<4>(op, matrix_rule, at);
  const AdamRule rule(op, learning_rate, steps_done, false);
  for (; at + 4 <= op.n_params; at += stride) update<4>(op, rule, at);
  for (; at < op.n_params; ++at) update<1>(op, rule, at);

  __syncthreads();
  if (threadIdx.x == 0 && atomicInc(&op.clock->finished_blocks, gridDim.x - 1) == gridDim.x - 1) {
    op.clock->steps = steps_done + 1;
  }
}

}  // namespace

void run(const AdamStep& op, Gpu gpu) {
  const unsigned blocks = lesser<unsigned>(gpu::blocks_for(divide_up(op.n_params, 4)),
                                           8 * gpu.properties.multiprocessors);
  gpu::launch_kernel(adam_step, {blocks}, gpu, op);
}

}  // namespace pixvox::fields
