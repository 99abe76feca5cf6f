// Spreads a head's anchors over threads so that reading its channels coalesces.
#pragma once

#include "../core/launch.cuh"
#include "pixvox/core/dtype.h"
#include "pixvox/detect/head.h"

namespace pixvox::detect {

// Neighbouring lanes, each with one of the softmax's sums.
struct LaneTeam {
  static constexpr int size = softmax_sums;

  __device__ int rank() const { return threadIdx.x % size; }
  __device__ float max(float value) const { return fold(value, greater<float>); }
  __device__ float sum(float value) const {
    return fold(value, [](float a, float b) { return a + b; });
  }

  template <class Combine>
  __device__ float fold(float value, Combine combine) const {
    const unsigned members = ((1u << size) - 1) << (gpu::lane() - rank());
#pragma unroll
    for (int distance = 1; distance < size; distance *= 2)
      value = combine(value, __shfl_xor_sync(members, value, distance));
    return value;
  }
};

template <class T, class Team, class Operation>
__global__ void anchors_kernel(const __grid_constant__ Operation op) {
  const int64_t anchor = gpu::first_index() / Team::size;
  if (anchor >= op.logits.anchors) return;
  for (int64_t image = blockIdx.y; image < op.logits.images; image += gridDim.y)
    op.template element<T>(image, anchor, Team{});
}

// op.element<T>(image, anchor, team) for each anchor of `op.logits`.
template <class Operation>
void for_each_anchor(const Operation& op, Gpu gpu) {
  const Head& head = op.logits;
  with_model_type(head.values.dtype, [&]<class T>(T) {
    const auto launch = [&]<class Team>(Team) {
      const dim3 blocks(divide_up(head.anchors * Team::size, gpu::default_block_size),
                        lesser<int64_t>(head.images, 65535));
      gpu::launch_kernel(anchors_kernel<T, Team, Operation>, {blocks}, gpu, op);
    };
    head.anchors_last || head.channels <= 2 * LaneTeam::size ? launch(Alone{}) : launch(LaneTeam{});
  });
}

}  // namespace pixvox::detect
