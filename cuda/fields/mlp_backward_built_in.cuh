#pragma once

#include "mlp_backward.cuh"
#include "mlp_launch.cuh"

namespace pixvox::fields {

template <int Strips, bool Relu, bool OnChip>
__global__ void __launch_bounds__(most_mlp_warps* gpu::warp_size, OnChip&& Strips <= 2 ? 2 : 1)
    backpropagate_any(const __grid_constant__ MlpBackward op,
                      const __grid_constant__ BackwardLaunch launch) {
  backpropagate<AnyModel<Strips, Relu, OnChip>>(op, launch);
}

template <bool Relu>
void launch_built_in(const MlpBackward& op, const BackwardLaunch& launch, gpu::LaunchShape shape,
                     Gpu gpu) {
  with_built_in_model(op, [&](auto strips, auto on_chip) {
    gpu::launch_kernel(backpropagate_any<strips.value, Relu, on_chip.value>, shape, gpu, op,
                       launch);
  });
}

// Compiled in a file of its own, beside ReLU's.
extern template void launch_built_in<false>(const MlpBackward&, const BackwardLaunch&,
                                            gpu::LaunchShape, Gpu);

}  // namespace pixvox::fields
