// All that a sequential network's kernels know at compile time. Sizes count 16 x 16 tiles.
#pragma once

#include "pixvox/fields/sequential_layer.h"

namespace pixvox::fields {

// Four warps of 16 rows. In a second-order pass a warp's rows are 8 samples and their slopes.
inline constexpr int group_warps = 4, tile_bytes = 512;

enum class SampleLayout {
  absent,
  features,
  pairs,     // row-major, and two adjacent values can be moved at once
  singles,   // row-major, a value at a time
  buffered,  // row-major with an odd width: whole rows pass through shared memory
};

inline constexpr int max_row_gap = 112;  // bytes between buffered rows

struct SampleFormat {
  SampleLayout layout;
  DType dtype;

  PIXVOX_SHARED constexpr explicit operator bool() const { return layout != SampleLayout::absent; }
  PIXVOX_SHARED constexpr int value_bytes() const { return dtype == DType::f32 ? 4 : 2; }
};

// A product with a layer's weights, or with their transpose. It is computed a block of result
// columns at a time, in steps along the sum.
struct ProductPlan {
  int block_tiles;  // 0 if the product is not needed
  int step_tiles;
  int offset;  // of its staged weights: in bytes, or in stages if they are streamed
};

// One layer, or a run of equal hidden layers that share their code. Offsets are those of the first.
struct LayerPlan {
  int first, repeats;
  int inputs, outputs;
  int input_tiles, output_tiles;
  bool has_bias;
  Activation activation;
  ExtraActivation extra;
  ProductPlan forward, backward;
  int bias_offset;
  // Where a warp saves the inputs and the deltas, for the weight gradient.
  int inputs_offset, deltas_offset;
  // In 16-byte slots of each thread's own, which are registers or global memory.
  int derivative_offset, derivative_slots;
  // The layer's first tile of sums and its first bias sum, if they are in registers.
  int sum_offset, bias_sum_offset;
  // Whether those sums are of the gradient's transpose, which then takes fewer registers.
  bool sums_transpose;
  // In a partial gradient, where the padded matrix is followed by the padded bias.
  int gradient_offset;

  PIXVOX_SHARED constexpr int gradient_size() const {
    return 16 * output_tiles * (16 * input_tiles + 1);
  }
};

// The weight gradient's own kernel gives a block this many tiles of outputs, and of inputs at most.
inline constexpr int job_output_tiles = 8, job_input_tiles = 16;

PIXVOX_SHARED constexpr int n_job_columns(const LayerPlan& layer) {
  return divide_up(layer.input_tiles, job_input_tiles);
}
PIXVOX_SHARED constexpr int n_jobs(const LayerPlan& layer) {
  return divide_up(layer.output_tiles, job_output_tiles) * n_job_columns(layer);
}

enum class WeightSums { none, on_chip, spilled };

struct SequentialPlan {
  Precision precision;
  bool scales_gradient;
  bool uses_wgmma;
  int input_columns;
  Ends<SampleFormat> formats;
  WeightSums sums;
  int groups;  // in a block; 0 if the network does not fit
  // Whether the activations between layers, and the activations' derivatives, are in registers.
  bool holds_in_registers, derivatives_in_registers;
  int held_offset, private_slots;
  int sum_tiles, bias_sums, gradient_size;
  int saved_bytes;  // by each warp
  // The staged weights are the biases and then the matrices, which are streamed if `stages` > 0.
  int bias_bytes, matrix_bytes, stages, stage_bytes;
  // Shared memory starts with those. The rest are offsets, and bytes for each warp.
  int exchange_offset, buffers_offset, buffer_bytes, saved_offset, shared_bytes;
  int shared_limit;
  // Whether the weights are so few that each block stages them itself, which saves a launch.
  bool stages_in_block;

  PIXVOX_SHARED constexpr bool is_dual() const { return static_cast<bool>(formats.inputs[1]); }
  PIXVOX_SHARED constexpr bool runs_backward() const {
    return static_cast<bool>(formats.output_gradient[0]);
  }
  PIXVOX_SHARED constexpr int warp_samples() const { return is_dual() ? 8 : 16; }
  PIXVOX_SHARED constexpr int operand_bytes() const { return n_parts(precision) * tile_bytes; }
};

// Each stage of a ring buffer has two barriers and a counter.
inline constexpr int stage_overhead_bytes = 32;

struct SequentialArguments {
  Ends<SampleMatrix> ends;
  int rows;
  char* staged;
  uint4* private_slots;
  char* spilled;
  int* spilled_exponents;  // of each group's tile
  float* partial_gradients;
  int n_partials;
  bool adds_to_partials;
};

}  // namespace pixvox::fields
