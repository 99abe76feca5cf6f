#pragma once

#include "mlp.cuh"

namespace pixvox::fields {

// Writes one strip of a slab's outputs, with neighbouring lanes on neighbouring values.
__device__ inline void write_outputs(const OutputColumns& outputs, const MlpShape& shape, int strip,
                                     Reals out, int rows) {
  const int columns = lesser(tile_size, shape.n_outputs - strip * tile_size);
  const float per_column = quick_divide(1, columns);
  PIXVOX_UNROLL_IF_FIXED
  for (int pass = 0; pass < columns; ++pass) {
    const int i = pass * gpu::warp_size + gpu::lane();
    const int row = (i + 0.5f) * per_column, column = i - row * columns;
    if (row < rows)
      out.set(row * shape.n_outputs + strip * tile_size + column,
              activate(shape.output_activation, outputs.at(row, column)).value);
  }
}

// Blocks stay resident with the weights, and their warps work through slabs on their own.
// Floor: 2 operations a weight and sample on tensor cores, and one read of the features.
template <class Model>
__device__ __forceinline__ void infer(const MlpForward& op) {
  extern __shared__ __align__(128) char shared[];
  const MlpShape& shape = Model::shape(op);
  const MlpPlan& plan = Model::plan(op);
  const int warp = gpu::warp_in_block(), together = plan.together(), member = warp & (together - 1);
  char* const own = shared + plan.strips_offset + warp * plan.output_bytes_per_warp;
  constexpr int quadrant = gpu::SharedMatrix::quadrant_bytes;
  const SharedStrips strips{static_cast<uint32_t>(__cvta_generic_to_shared(own)), quadrant,
                            4 * quadrant};
  const OutputColumns outputs(own);

  const int64_t rows = op.inputs.rows, stride = gridDim.x * plan.warps;
  int64_t index = (warp - member) * gridDim.x + blockIdx.x * together + member;
  auto input = first_input<Model>(op, shape, index);
  const auto weights = place_weights<Model>(op, shape, shared, op.scratch, false);
  __syncthreads();

  const auto layers = layers_of<Model>(shape, Slots(shape, plan, false), weights, strips);
  for (; (index - member) * Features::slab_rows < rows; index += stride) {
    input.begin(index, strips);
    if (Model::encodes) input.fetch(index + stride);
    const auto last = layers.forward([&](auto&& visit) { input.for_each(strips, visit); });
    if (!Model::encodes) input.fetch(index + stride);
    const int64_t first_row = index * Features::slab_rows;
#pragma unroll 1
    for (int strip = 0; strip * tile_size < shape.n_outputs; ++strip) {
      const FloatStrip sums = layers.output(last, strip);
      __syncwarp();
      outputs.store(0, sums, shape.n_outputs - strip * tile_size);
      __syncwarp();
      write_outputs(outputs, shape, strip, op.out.values.from(first_row * shape.n_outputs),
                    lesser<int64_t>(rows - first_row, Features::slab_rows));
    }
    __syncwarp();
  }
  if constexpr (Model::streams) weights.wait();
}

}  // namespace pixvox::fields
