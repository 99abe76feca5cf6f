// The kernels that NVRTC compiles for one pass of one sequential network, in the order of their
// launches. sequential.cu passes them exactly these types.
#pragma once

#include "sequential_pass.cuh"

namespace pixvox::fields::sequential {

template <class T>
struct ForEachLayer {
  T of[n_layers];
};

// blockIdx.y is the layer, and blockIdx.z the direction.
extern "C" __global__ void pixvox_stage_weights(
    char* staged, const __grid_constant__ ForEachLayer<LayerArrays> parameters) {
  if (plan.stages_in_block) return;
  stage_layer(staged, parameters.of[blockIdx.y], blockIdx.y, blockIdx.z,
              blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

extern "C" __global__ void __launch_bounds__(plan.groups * group_warps * warp_size, 1)
    pixvox_pass(const __grid_constant__ SequentialArguments arguments,
                const __grid_constant__ ForEachLayer<float> constants,
                const __grid_constant__ ForEachLayer<LayerArrays> parameters) {
  run_pass(arguments, constants.of, parameters.of);
}

// blockIdx.x counts the jobs of all layers.
extern "C" __global__ void __launch_bounds__(job_output_tiles* warp_size, 1)
    pixvox_multiply_spilled(const __grid_constant__ SequentialArguments arguments) {
  int job = blockIdx.x;
  for_each_constant<plan.sums == WeightSums::spilled ? n_runs : 0>([&](auto run) {
    constexpr int Run = decltype(run)::value, jobs = n_jobs(layers[Run]);
    constexpr int all = layers[Run].repeats * jobs;
    if (job >= 0 && job < all) multiply_spilled<Run>(arguments, job / jobs, job % jobs);
    job -= all;
  });
}

extern "C" __global__ void __launch_bounds__(1024)
    pixvox_reduce_gradient(const float* partials, int n_partials, bool adds,
                           const __grid_constant__ ForEachLayer<LayerArrays> gradients) {
  if (saves) reduce_gradient(partials, n_partials, adds, gradients.of);
}

}  // namespace pixvox::fields::sequential
