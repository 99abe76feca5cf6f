// Forward pass, loss and backward pass of the network in one kernel.
#pragma once

#include "../core/reduce.cuh"
#include "mlp.cuh"

namespace pixvox::fields {

constexpr int most_warps = 8;
constexpr int reduction_bytes = 128;

// Where a block keeps its weights, its samples' strips and its sum of the weight gradient: in
// shared memory as far as they fit, and otherwise in scratch, which stays mostly in cache.
struct Plan {
  int warps;
  int blocks;
  bool tiles_on_chip;
  bool sums_on_chip;
  int n_params;
  int strips_per_slab;  // the inputs of all matrices, then the gradients of their outputs
  int output_bytes_per_slab;

  Plan(const MlpShape& shape, int64_t rows, Gpu gpu)
      : n_params(shape.n_params()),
        strips_per_slab((shape.n_inputs + 2 * shape.n_hidden_layers * shape.n_neurons +
                         shape.padded_outputs()) /
                        tile_size),
        output_bytes_per_slab(shape.padded_outputs() / tile_size * OutputColumns::bytes_per_strip) {
    const int limit = gpu.properties.shared_memory_per_block;
    const int multiprocessors = gpu.properties.multiprocessors;
    tiles_on_chip = true;
    sums_on_chip = false;
    warps =
        rows >= multiprocessors * most_warps * Features::slab_rows ? most_warps : most_warps / 2;
    const int wanted_warps = warps;
    if (shared_bytes() > limit) warps = most_warps / 2;
    if (shared_bytes() > limit) {
      warps = wanted_warps;
      tiles_on_chip = false;
    }
    sums_on_chip = tiles_on_chip && shared_bytes() + sum_bytes() <= limit;
    const int resident =
        shape.n_neurons <= 32 && tiles_on_chip && 2 * shared_bytes() < limit ? 2 : 1;
    blocks =
        lesser<int64_t>(divide_up(rows, warps * Features::slab_rows), resident * multiprocessors);
  }

  PIXVOX_SHARED int64_t weight_bytes() const { return n_params * sizeof(__half); }
  PIXVOX_SHARED int64_t sum_bytes() const { return n_params * sizeof(float); }
  PIXVOX_SHARED int64_t sample_bytes() const {
    return stash_bytes() + warps * output_bytes_per_slab;
  }
  PIXVOX_SHARED int64_t stash_bytes() const {
    return warps * strips_per_slab * Features::slab_rows * tile_size * sizeof(__half);
  }
  int64_t shared_bytes() const {
    return reduction_bytes + (tiles_on_chip ? weight_bytes() + sample_bytes() : 0) +
           (sums_on_chip ? sum_bytes() : 0);
  }

  // Scratch holds every block's sums, then their losses, then the weights and strips if need be.
  PIXVOX_SHARED int64_t losses_offset() const { return blocks * sum_bytes(); }
  PIXVOX_SHARED int64_t weights_offset() const {
    return losses_offset() + round_up(blocks * sizeof(float), 256);
  }
  PIXVOX_SHARED int64_t samples_offset(int block) const {
    return weights_offset() + weight_bytes() + block * sample_bytes();
  }
  int64_t scratch_bytes() const {
    return tiles_on_chip ? weights_offset() : samples_offset(blocks);
  }
};

// The strips of all of a block's slabs.
template <class Tiles>
struct Stash {
  Tiles tiles;
  int strips_per_slab;

  __device__ int tile(int slab, int strip, int m) const {
    return (slab * strips_per_slab + strip) * HalfStrip::n_tiles + m;
  }
  __device__ void store(int slab, int strip, const HalfStrip& values) const {
#pragma unroll
    for (int m = 0; m < values.n_tiles; ++m) tiles.store(tile(slab, strip, m), values.tiles[m]);
  }
  __device__ HalfStrip load(int slab, int strip) const {
    return {tiles.template load<Operand::left>(tile(slab, strip, 0)),
            tiles.template load<Operand::left>(tile(slab, strip, 1))};
  }
};

__device__ inline HalfStrip through_relu(const FloatStrip& gradient, const HalfStrip& activations) {
  HalfStrip result = to_half(gradient);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    result.tiles[i / 4].quadrants[i % 4] &=
        __hgt2_mask(gpu::pair_of(activations.tiles[i / 4].quadrants[i % 4]), __half2{});
  }
  return result;
}

__device__ inline HalfStrip times_slopes(FloatStrip gradient, const HalfStrip& slopes) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float2 pair = __half22float2(gpu::pair_of(slopes.tiles[i / 4].quadrants[i % 4]));
    gradient.tiles[i / 4].values[i % 4 * 2] *= pair.x;
    gradient.tiles[i / 4].values[i % 4 * 2 + 1] *= pair.y;
  }
  return to_half(gradient);
}

// The targets of a few columns of this lane's sample.
struct Targets {
  static constexpr int count = 4;
  float values[count];

  __device__ Targets(const MlpBackward& op, int64_t row, int first_column) {
    const float* first = op.objective.targets + row * op.shape.n_outputs + first_column;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      values[i] =
          row < op.inputs.rows && first_column + i < op.shape.n_outputs ? __ldg(first + i) : 0;
    }
  }
};

// Replaces this lane's outputs with the loss's gradient, and returns its largest magnitude.
__device__ inline float apply_loss(const MlpBackward& op, const OutputColumns& outputs, int64_t row,
                                   Targets targets, float& loss) {
  const int n_outputs = op.shape.n_outputs;
  if (row >= op.inputs.rows) {
    for (int column = 0; column < n_outputs; ++column) outputs[column] = 0;
    return 0;
  }
  const auto predict = [&](int column) {
    const Activation activation = op.shape.output_activation;
    // Sparing the common case the jump table is worth a test.
    return activation == Activation::none ? Dual(outputs[column], 1)
                                          : activate(activation, outputs[column]);
  };
  const float luminance =
      op.objective.luminance(n_outputs, [&](int column) { return predict(column).value; });
  float largest = 0;
#pragma unroll 1
  for (int column = 0; column < n_outputs; ++column) {
    if (column && column % targets.count == 0) targets = Targets(op, row, column);
    const Dual prediction = predict(column);
    const Dual term =
        op.objective.term(prediction.value, targets.values[0], luminance, row * n_outputs + column);
#pragma unroll
    for (int i = 1; i < targets.count; ++i) targets.values[i - 1] = targets.values[i];
    outputs[column] = term.slope * prediction.slope;
    loss += term.value;
    largest = fmaxf(largest, fabsf(term.slope * prediction.slope));
  }
  return largest;
}

// The exponent that brings the block's largest output gradient to [16, 32). That leaves f16 a
// factor of 2,000 to grow by through the layers, and it replaces a loss scale.
__device__ inline int scale_exponent(float largest, float* reduction, int warps) {
  largest = gpu::warp_max_magnitude(largest);
  if (gpu::lane() == 0) reduction[threadIdx.x / gpu::warp_size] = largest;
  __syncthreads();
  largest = gpu::warp_max_magnitude(reduction[gpu::lane() & (warps - 1)]);
  return lesser(4 - ((__float_as_int(largest) >> 23) - 127), 120);
}

// Adds Rows x Columns tiles of transpose(output gradient) * input, over all of the block's slabs.
template <int Rows, int Columns, class Tiles>
__device__ void add_weight_gradient(const Stash<Tiles>& stash, int slabs, int delta_strip,
                                    int input_strip, float4* sums, int tiles_across, float scale) {
  FloatTile products[Rows][Columns] = {};
#pragma unroll 2
  for (int slab = 0; slab < slabs; ++slab) {
#pragma unroll
    for (int m = 0; m < HalfStrip::n_tiles; ++m) {
      HalfTile inputs[Columns];
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        inputs[j] =
            stash.tiles.template load<Operand::right, true>(stash.tile(slab, input_strip + j, m));
      }
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const HalfTile delta =
            stash.tiles.template load<Operand::left, true>(stash.tile(slab, delta_strip + i, m));
#pragma unroll
        for (int j = 0; j < Columns; ++j) gpu::multiply_add(products[i][j], delta, inputs[j]);
      }
    }
  }
  // A tile of sums is two rows of 32 float4, one for each half of a lane's values.
  const auto sum_at = [&](int i) -> float4& {
    return sums[((i / 2 / Columns * tiles_across + i / 2 % Columns) * 2 + i % 2) * gpu::warp_size +
                gpu::lane()];
  };
  float4 totals[Rows * Columns * 2];
#pragma unroll
  for (int i = 0; i < Rows * Columns * 2; ++i) totals[i] = sum_at(i);
#pragma unroll
  for (int i = 0; i < Rows * Columns * 2; ++i) {
    const float* v = products[i / 2 / Columns][i / 2 % Columns].values + i % 2 * 4;
    const float4 t = totals[i];
    sum_at(i) = {t.x + scale * v[0], t.y + scale * v[1], t.z + scale * v[2], t.w + scale * v[3]};
  }
}

// Deals the matrices out to the warps in squares of 2 x 2 tiles.
template <class Layers, class Tiles>
__device__ void add_weight_gradients(const MlpShape& shape, const Layers& layers,
                                     const Stash<Tiles>& stash, int warps, float4* sums,
                                     float scale) {
  unsigned square = threadIdx.x / gpu::warp_size;
  for (int matrix = 0; matrix <= shape.n_hidden_layers; ++matrix) {
    const unsigned down = shape.rows(matrix) / tile_size,
                   across = shape.columns(matrix) / tile_size;
    const unsigned squares_across = (across + 1) / 2, squares = (down + 1) / 2 * squares_across;
    for (; square < squares; square += warps) {
      const int row = square / squares_across * 2, column = square % squares_across * 2;
      const auto add = [&]<int Rows, int Columns>() {
        add_weight_gradient<Rows, Columns>(
            stash, warps, layers.first_gradient_strip(matrix) + row,
            layers.first_strip_into(matrix) + column,
            sums + (layers.first_tile(matrix) + row * across + column) * (tile_elements / 4),
            across, scale);
      };
      if (row + 1 < down) {
        column + 1 < across ? add.template operator()<2, 2>() : add.template operator()<2, 1>();
      } else {
        column + 1 < across ? add.template operator()<1, 2>() : add.template operator()<1, 1>();
      }
    }
    square -= squares;
  }
}

// Each warp takes a slab forward and back in registers, leaving every layer's input and gradient in
// the stash. The warps then share out the weight gradient, which sums over all their slabs.
// Floor: 6 operations a weight and sample on tensor cores, and a read and a write of the features.
template <int N, bool Relu, bool OnChip>
__global__ void __launch_bounds__(most_warps* gpu::warp_size, OnChip&& N <= 2 ? 2 : 1)
    backpropagate(const __grid_constant__ MlpBackward op, const __grid_constant__ Plan plan) {
  using Tiles = TilesIn<OnChip>;
  extern __shared__ __align__(128) float reduction[];
  char* const shared = reinterpret_cast<char*>(reduction) + reduction_bytes;
  char* const scratch = static_cast<char*>(op.scratch);
  const Tiles weights(OnChip ? shared : scratch + plan.weights_offset());
  char* const samples =
      OnChip ? shared + plan.weight_bytes() : scratch + plan.samples_offset(blockIdx.x);
  const Stash<Tiles> stash{Tiles(samples), plan.strips_per_slab};
  const int warp = threadIdx.x / gpu::warp_size, last_matrix = op.shape.n_hidden_layers;
  const OutputColumns outputs(samples + plan.stash_bytes() + warp * plan.output_bytes_per_slab);
  auto* const block_sums = reinterpret_cast<float4*>(scratch + blockIdx.x * plan.sum_bytes());
  auto* const sums =
      OnChip && plan.sums_on_chip
          ? reinterpret_cast<float4*>(shared + plan.weight_bytes() + plan.sample_bytes())
          : block_sums;

  const int64_t rows = op.inputs.rows, stride = gridDim.x * plan.warps;
  int64_t index = blockIdx.x * plan.warps + warp;
  Prefetched next(Slab(index, rows), op.inputs);
  if constexpr (OnChip) stage_weights(op.shape, op.weights, weights, warp, plan.warps);
  for (int i = threadIdx.x; i < plan.n_params / 4; i += blockDim.x) sums[i] = {};
  __syncthreads();

  const Layers<N, Relu, Tiles> layers(op.shape, weights);
  const int output_delta = layers.first_gradient_strip(last_matrix);
  const int output_strips = op.shape.padded_outputs() / tile_size;
  float loss = 0;
  for (; (index - warp) * Features::slab_rows < rows; index += stride) {
    const Slab slab(index, rows);
    const int64_t row = index * Features::slab_rows + gpu::lane();
    const Targets first_targets(op, row, 0);
    const auto keep = [&](int strip, const HalfStrip& values) { stash.store(warp, strip, values); };
    const auto last = layers.forward(slab, op.inputs, next, keep);

#pragma unroll 1
    for (int strip = 0; strip < output_strips; ++strip)
      outputs.store(strip, layers.output(last, strip));
    __syncwarp();
    const int exponent =
        scale_exponent(apply_loss(op, outputs, row, first_targets, loss), reduction, plan.warps);
    const float inverse_scale = power_of_two(-exponent);
    next = Prefetched(Slab(index + stride, rows), op.inputs);

    FloatStrip from_output[N] = {};
    const auto add_output = [&](int strip) {
      const HalfStrip gradient =
          to_half(outputs.load(strip, op.shape.n_outputs), power_of_two(exponent));
      keep(output_delta + strip, gradient);
#pragma unroll
      for (int n = 0; n < N; ++n) {
        multiply_add(from_output[n], gradient,
                     layers.transposed_weight(layers.first_tile(last_matrix) + strip * N + n));
      }
    };
    // On its own, the first strip spares clearing the sums.
    add_output(0);
#pragma unroll 1
    for (int strip = 1; strip < output_strips; ++strip) add_output(strip);
    // The gradient of the sums that, once activated, are strip n of a matrix's input.
    const auto finish = [&](int matrix, int n, const FloatStrip& gradient) {
      const int place = layers.first_gradient_strip(matrix - 1) + n;
      const HalfStrip delta =
          Relu ? through_relu(gradient, stash.load(warp, layers.first_strip_into(matrix) + n))
               : times_slopes(gradient, stash.load(warp, place));
      // Every lane has read the slopes before any overwrites them.
      if (!Relu) __syncwarp();
      keep(place, delta);
      return delta;
    };
    typename Layers<N, Relu, Tiles>::Hidden delta;
#pragma unroll
    for (int n = 0; n < N; ++n) delta.strips[n] = finish(last_matrix, n, from_output[n]);
    for (int matrix = last_matrix - 1; matrix > 0; --matrix) {
      const auto above = delta;
#pragma unroll
      for (int n = 0; n < N; ++n) {
        delta.strips[n] = finish(matrix, n, layers.back_product(above, matrix, n));
      }
    }
#pragma unroll 2
    for (int strip = 0; strip < op.shape.n_inputs / tile_size; ++strip) {
      slab.store(op.inputs, strip, to_half(layers.back_product(delta, 0, strip)));
    }
    if (gpu::lane() == 0 && index * Features::slab_rows < rows) {
      op.inputs.slab_scales[index] = inverse_scale;
    }

    __syncthreads();
    add_weight_gradients(op.shape, layers, stash, plan.warps, sums, inverse_scale);
    __syncthreads();
  }

  if (sums != block_sums) {
    for (int i = threadIdx.x; i < plan.n_params / 4; i += blockDim.x) block_sums[i] = sums[i];
  }
  loss = gpu::block_sum(loss, reduction);
  if (threadIdx.x == 0) reinterpret_cast<float*>(scratch + plan.losses_offset())[blockIdx.x] = loss;
}

template <bool Relu>
void launch_backpropagate(const MlpBackward& op, const Plan& plan, Gpu gpu) {
  with_hidden_tiles(op.shape, [&](auto strips) {
    constexpr int N = strips;
    gpu::launch_kernel(
        plan.tiles_on_chip ? backpropagate<N, Relu, true> : backpropagate<N, Relu, false>,
        {dim3(plan.blocks), plan.warps * gpu::warp_size, plan.shared_bytes()}, gpu, op, plan);
  });
}

// Compiled in a file of its own, beside ReLU's.
extern template void launch_backpropagate<false>(const MlpBackward&, const Plan&, Gpu);

}  // namespace pixvox::fields
