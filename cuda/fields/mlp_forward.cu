#include "mlp_forward.cuh"

#include "mlp_launch.cuh"

namespace pixvox::fields {
namespace {

// A warp takes a tile.
__global__ void stage_tiles(const MlpShape shape, const uint32_t* weights, uint4* tiles) {
  const int n_tiles = shape.n_matrix_params() / tile_elements,
            index = gpu::first_index() / gpu::warp_size;
  if (index >= n_tiles) return;
  HalfTile tile;
#pragma unroll
  for (int q = 0; q < 4; ++q) tile.quadrants[q] = weights[parameter_index(shape, index, q) / 2];
  gpu::store_staged(tiles, index, tile);
  gpu::store_staged(tiles, n_tiles + index, gpu::transposed(tile));
}

template <class Model>
__global__ void __launch_bounds__(most_mlp_warps* gpu::warp_size, Model::strips <= 4 ? 2 : 1)
    infer_any(const __grid_constant__ MlpForward op) {
  infer<Model>(op);
}

template <int Strips, bool Relu, bool OnChip>
auto built_in_kernel(const MlpForward& op) {
  if constexpr (OnChip) {
    if (op.unpacked) return infer_any<UnpackedModel<Strips, Relu>>;
  }
  return infer_any<AnyModel<Strips, Relu, OnChip>>;
}

}  // namespace

void stage_weights(const MlpPass& op, void* tiles, Gpu gpu) {
  if (op.kernel.plan.weights_on_chip) return;
  const unsigned blocks =
      gpu::blocks_for(op.shape.n_matrix_params() / tile_elements * gpu::warp_size);
  gpu::launch_kernel(stage_tiles, {blocks}, gpu, op.shape,
                     static_cast<const uint32_t*>(op.weights.data), static_cast<uint4*>(tiles));
}

int64_t scratch_bytes(const MlpForward& op, Gpu) { return staged_weight_bytes(op); }

void run(const MlpForward& op, Gpu gpu) {
  const MlpPlan& plan = op.kernel.plan;
  const gpu::LaunchShape shape =
      launch_shape(plan, divide_up(op.inputs.n_slabs(), plan.together()), gpu);
  stage_weights(op, op.scratch, gpu);
  if (op.kernel.compiled) return gpu::launch_kernel(op.kernel.compiled, shape, gpu, op);
  with_built_in_model(op, [&](auto strips, auto on_chip) {
    gpu::launch_kernel(op.shape.activation == Activation::relu
                           ? built_in_kernel<strips.value, true, on_chip.value>(op)
                           : built_in_kernel<strips.value, false, on_chip.value>(op),
                       shape, gpu, op);
  });
}

}  // namespace pixvox::fields
