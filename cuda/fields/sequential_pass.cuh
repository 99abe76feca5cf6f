// A sequential network's pass. With x[0] the inputs, for each layer l:
//
//   z[l] = x[l] W[l]ᵀ + b[l]    x[l + 1] = f(z[l])    d[l] = f'(z[l]) g[l + 1]    g[l] = d[l] W[l]
//
// A warp takes 16 rows through all layers and back: each product's sums, which start as the bias,
// become the next one's left operand without leaving its registers.
// Floor: one read of the inputs and of the outputs' gradient, one write of the results, and one of
// the records if they spill; or else two operations for each weight, sample and direction.
#pragma once

#include "../core/reduce.cuh"
#include "sequential_activations.cuh"
#include "sequential_gradient.cuh"
#include "sequential_samples.cuh"

namespace pixvox::fields::sequential {

constexpr bool saves = plan.sums != WeightSums::none, is_on_chip = plan.sums == WeightSums::on_chip;
constexpr int n_outputs = layers[last_run].outputs;

using Inputs = WarpRows<plan.formats.inputs[0], plan.formats.inputs[1], plan.input_columns, false>;
using Outputs = WarpRows<plan.formats.outputs[0], plan.formats.outputs[1], n_outputs, false>;
using OutputGradient =
    WarpRows<plan.formats.output_gradient[0], plan.formats.output_gradient[1], n_outputs, true>;
using InputGradient = WarpRows<plan.formats.input_gradient[0], plan.formats.input_gradient[1],
                               plan.input_columns, true>;

class WarpPass {
 public:
  PIXVOX_INLINE WarpPass(const SequentialArguments& arguments, const float* constants, int passes)
      : arguments_(arguments),
        constants_(constants),
        warp_in_block_(gpu::warp_in_block()),
        weights_(arguments.staged, passes),
        derivatives_(arguments.private_slots) {}

  PIXVOX_INLINE int group() const { return warp_in_block_ / group_warps; }

  PIXVOX_INLINE void prefetch(int tile) const {
    rows<Inputs>(arguments_.ends.inputs, tile).prefetch();
    rows<OutputGradient>(arguments_.ends.output_gradient, tile).prefetch();
  }

  // A tile is the samples of one group.
  PIXVOX_INLINE void run(int tile) {
    tile_ = tile;
    const Inputs inputs = rows<Inputs>(arguments_.ends.inputs, tile);
    inputs.begin_reading();
    // The other warps may still be reading the previous tile's records.
    if (is_on_chip) meet_group();
    auto read = [&](int index) { return operand_of(padded_with_ones(index, inputs.read(index))); };
    forward<0>(read);
    if constexpr (plan.runs_backward()) begin_backward();
  }

  PIXVOX_INLINE void write_gradient() {
    gradient_.finish(arguments_.partial_gradients + int64_t{blockIdx.x} * plan.gradient_size,
                     group(), warp());
  }

 private:
  PIXVOX_INLINE int warp() const { return warp_in_block_ % group_warps; }
  PIXVOX_INLINE int first_row(int tile) const {
    return (tile * group_warps + warp()) * plan.warp_samples();
  }

  template <class Rows>
  PIXVOX_INLINE Rows rows(const SampleMatrix (&matrices)[2], int tile) const {
    return Rows(matrices, first_row(tile), arguments_.rows,
                plan.buffers_offset + warp_in_block_ * plan.buffer_bytes);
  }

  PIXVOX_INLINE void meet_group() const {
    asm volatile("bar.sync %0, 128;" ::"r"(group() + 1) : "memory");
  }

  PIXVOX_INLINE static FloatTile padded_with_ones(int tile, FloatTile values) {
#pragma unroll
    for (int i = 0; plan.input_columns < layers[0].inputs && i < 8; ++i) {
      const int column = 16 * tile + gpu::quadrant_column(i / 2) + i % 2;
      if (16 * (tile + 1) > plan.input_columns && column >= unknown(plan.input_columns) &&
          !(plan.is_dual() && is_lower(i)))
        values.values[i] = 1;
    }
    return values;
  }

  PIXVOX_INLINE uint32_t record_on_chip(int warp_in_block) const {
    return shared_address(plan.saved_offset + warp_in_block * plan.saved_bytes);
  }

  PIXVOX_INLINE void save(int offset, int tile, const Operand& operand) const {
    if constexpr (is_on_chip) {
      save_on_chip(record_on_chip(warp_in_block_) + offset, tile, operand);
    } else if constexpr (saves) {
      spill(
          arguments_.spilled + (tile_ * group_warps + warp()) * int64_t{plan.saved_bytes} + offset,
          tile, operand);
    }
  }

  // Whether `left` must be indexed by constants, or is short enough that it may be.
  template <class P, class Left>
  PIXVOX_INLINE static constexpr bool unrolls() {
    if constexpr (requires { Left::in_registers; }) return Left::in_registers;
    return P::steps <= 2;
  }

  // Multiplies left(0), left(1), ... by a layer's weights, and saves them. Then calls
  // finish(tile, sums) for each tile of results, in order.
  template <int Run, bool Backward, class Left, class Finish>
  PIXVOX_INLINE void multiply(int repeat, Left& left, Finish&& finish) {
    using P = Product<Run, Backward>;
    constexpr LayerPlan layer = layers[Run];
    constexpr int whole_steps = P::sum_tiles / P::step_tiles, rest = P::sum_tiles % P::step_tiles;
    constexpr int unrolled_steps = unrolls<P, Left>() ? P::steps : 1;
    constexpr int blocks = P::is_needed ? P::blocks : 1, unrolled_blocks = blocks <= 2 ? blocks : 1;
    const int saved = (Backward ? layer.deltas_offset : layer.inputs_offset) +
                      repeat * P::sum_tiles * plan.operand_bytes();
#pragma unroll unrolled_blocks
    for (int block = 0; block < blocks; ++block) {
      FloatTile sums[P::block_tiles] = {};
      if constexpr (!Backward && layer.has_bias) {
        start_from_bias(
            sums, layer.bias_offset + 16 * (repeat * P::result_tiles + block * P::block_tiles));
      }
      const auto take_step = [&](int step, auto count) {
        Operand operands[decltype(count)::value];
#pragma unroll
        for (int i = 0; i < decltype(count)::value; ++i)
          operands[i] = left(step * P::step_tiles + i);
#pragma unroll
        for (int i = 0; i < decltype(count)::value; ++i) {
          if (block == 0) save(saved, step * P::step_tiles + i, operands[i]);
        }
        if constexpr (P::is_needed)
          weights_.template multiply<P>(sums, operands, repeat, block, step);
      };
#pragma unroll unrolled_steps
      for (int step = 0; step < whole_steps; ++step) take_step(step, Constant<P::step_tiles>{});
      if constexpr (rest > 0) take_step(whole_steps, Constant<rest>{});
      // Later, this would wait for the input gradient's stores too.
      if (Backward && is_on_chip && block == 0) publish_stores();
      if constexpr (P::is_needed) {
#pragma unroll
        for (int i = 0; i < P::block_tiles; ++i) finish(block * P::block_tiles + i, sums[i]);
      }
    }
  }

  template <int Count>
  PIXVOX_INLINE static void start_from_bias(FloatTile (&sums)[Count], int offset) {
    const float2* bias = shared_pointer<float2>(offset * sizeof(float)) + lane() % 4;
#pragma unroll
    for (int i = 0; i < 2 * Count; ++i) {
      const float2 pair = bias[4 * i];
      float* values = sums[i / 2].values + i % 2 * 4;
      values[0] = pair.x, values[1] = pair.y;
      if (!plan.is_dual()) values[2] = pair.x, values[3] = pair.y;
    }
  }

  template <int Run, class Left, class Results>
  PIXVOX_INLINE void hidden_layer(int repeat, Left& inputs, Results& outputs) {
    using Activations = LayerActivations<Run>;
    Activations activations(derivatives_, constants_, repeat);
    multiply<Run, false>(repeat, inputs, [&](int tile, FloatTile& sums) {
      activations.apply(tile, sums);
      outputs.template set<Activations::leaves_relu>(tile, sums);
    });
  }

  template <int Run, class Left>
  PIXVOX_INLINE void forward(Left& inputs) {
    constexpr LayerPlan layer = layers[Run];
    if constexpr (Run == last_run) {
      const Outputs outputs = rows<Outputs>(arguments_.ends.outputs, tile_);
      LayerActivations<Run> activations(derivatives_, constants_, 0);
      outputs.begin_writing();
      multiply<Run, false>(0, inputs, [&](int tile, FloatTile& sums) {
        activations.apply(tile, sums);
        outputs.write(tile, sums);
      });
      outputs.end_writing();
    } else if constexpr (layer.repeats > 1) {
#pragma unroll 1
      for (int repeat = 0; repeat < layer.repeats; ++repeat)
        hidden_layer<Run>(repeat, inputs, inputs);
      forward<Run + 1>(inputs);
    } else {
      Held<layer.output_tiles> outputs(arguments_.private_slots);
      hidden_layer<Run>(0, inputs, outputs);
      forward<Run + 1>(outputs);
    }
  }

  // The group agrees on the exponent that brings its largest delta to [16, 32).
  template <class Deltas>
  PIXVOX_INLINE void choose_scale(const Deltas& deltas) {
    constexpr int tiles = layers[last_run].output_tiles, unrolled = tiles <= 2 ? tiles : 1;
    float largest = 0;
#pragma unroll unrolled
    for (int tile = 0; tile < tiles; ++tile) {
      const FloatTile values = deltas(tile);
#pragma unroll
      for (const float value : values.values) largest = fmaxf(largest, fabsf(value));
    }
    largest = gpu::warp_max_magnitude(largest);
    // Two places take turns, since a warp may still be reading the previous tile's.
    exchange_turn_ ^= 1;
    float4* exchange = shared_pointer<float4>(plan.exchange_offset) + 2 * group() + exchange_turn_;
    if (lane() == 0) reinterpret_cast<float*>(exchange)[warp()] = largest;
    meet_group();
    const float4 all = *exchange;
    exponent_ = gradient_exponent(fmaxf(fmaxf(all.x, all.y), fmaxf(all.z, all.w)));
    if (is_on_chip) gradient_.adopt_scale(exponent_);
    if (plan.sums == WeightSums::spilled && threadIdx.x % 128 == 0)
      arguments_.spilled_exponents[tile_] = exponent_;
  }

  PIXVOX_INLINE static FloatTile scaled(FloatTile tile, float factor) {
#pragma unroll
    for (int i = 0; plan.scales_gradient && i < 8; ++i) tile.values[i] *= factor;
    return tile;
  }

  PIXVOX_INLINE void begin_backward() {
    const OutputGradient gradient = rows<OutputGradient>(arguments_.ends.output_gradient, tile_);
    gradient.begin_reading();
    LayerActivations<last_run> activations(derivatives_, constants_, 0);
    const auto deltas = [&](int tile) {
      FloatTile values = gradient.read(tile);
      activations.differentiate(tile, values);
      return values;
    };
    if constexpr (plan.scales_gradient) choose_scale(deltas);
    auto read = [&](int tile) { return operand_of(scaled(deltas(tile), power_of_two(exponent_))); };
    backward<last_run>(read);
  }

  template <int Run, class Left, class Finish>
  PIXVOX_INLINE void backward_layer(int repeat, Left& deltas, Finish&& finish) {
    // The deltas replace the next layer's inputs, which other warps may still be reading.
    if (is_on_chip && Run != last_run) meet_group();
    multiply<Run, true>(repeat, deltas, finish);
    if constexpr (is_on_chip) {
      meet_group();
      gradient_.template add<Run>(record_on_chip(group() * group_warps), warp());
    }
  }

  // The layers of a run have the activation of the layer before the run, and follow it.
  template <int Run, class Left, class Results>
  PIXVOX_INLINE void backward_to_hidden(int repeat, Left& deltas, Results& previous) {
    LayerActivations<Run - 1> activations(derivatives_, constants_,
                                          layers[Run - 1].repeats - 1 + repeat);
    // Other lanes saved the outputs that this one reads.
    if (LayerActivations<Run - 1>::reads_outputs) __syncwarp();
    backward_layer<Run>(repeat, deltas, [&](int tile, FloatTile& sums) {
      if constexpr (LayerActivations<Run - 1>::reads_outputs) {
        constexpr int offset = layers[Run].inputs_offset;
        const gpu::SharedMatrix saved =
            saved_panel(record_on_chip(warp_in_block_) + offset, 0).at(0, 0, tile);
        activations.differentiate_relu(saved.load<gpu::Operand::left>(0, 0), sums);
      } else {
        activations.differentiate(tile, sums);
      }
      previous.set(tile, sums);
    });
  }

  template <int Run, class Left>
  PIXVOX_INLINE void backward(Left& deltas) {
    constexpr LayerPlan layer = layers[Run];
    if constexpr (Run == 0) {
      const InputGradient out = rows<InputGradient>(arguments_.ends.input_gradient, tile_);
      float* scales = arguments_.ends.input_gradient[0].warp_tile_scales;
      const float inverse = power_of_two(-exponent_);
      const int row = first_row(tile_);
      if (plan.scales_gradient && scales && row % Features::warp_tile_rows == 0 &&
          row < arguments_.rows && lane() == 0)
        scales[row / Features::warp_tile_rows] = inverse;
      out.begin_writing();
      backward_layer<0>(0, deltas, [&](int tile, const FloatTile& sums) {
        out.write(tile, scaled(sums, scales ? 1 : inverse));
      });
      out.end_writing();
    } else if constexpr (layer.repeats > 1) {
#pragma unroll 1
      for (int repeat = layer.repeats - 1; repeat >= 0; --repeat)
        backward_to_hidden<Run>(repeat, deltas, deltas);
      backward<Run - 1>(deltas);
    } else {
      Held<layer.input_tiles> previous(arguments_.private_slots);
      backward_to_hidden<Run>(0, deltas, previous);
      backward<Run - 1>(previous);
    }
  }

  const SequentialArguments& arguments_;
  const float* const constants_;
  const int warp_in_block_;
  Weights<> weights_;
  Derivatives derivatives_;
  OnChipGradient gradient_;
  int tile_;
  int exponent_ = 0, exchange_turn_ = 0;
};

// Persistent blocks. Groups that share streamed weights take adjacent tiles, even past the last.
// Others take tiles a grid apart, which spreads a last, partial round over all blocks.
PIXVOX_INLINE void run_pass(const SequentialArguments& arguments, const float* constants,
                            const LayerArrays* parameters) {
  const int tiles = divide_up(arguments.rows, group_warps * plan.warp_samples());
  const int stride = gridDim.x * plan.groups;
  const int passes = divide_up(tiles - int64_t{blockIdx.x} * plan.groups, stride);
  const int group = gpu::warp_in_block() / group_warps;
  const int first = streams ? blockIdx.x * plan.groups + group : group * gridDim.x + blockIdx.x;
  WarpPass pass(arguments, constants, passes);
  pass.prefetch(first);
  load_resident(arguments.staged, parameters);
  const int end = streams ? round_up(tiles, plan.groups) : tiles;
  for (int tile = first; tile < end; tile += stride) {
    pass.prefetch(tile + stride);
    pass.run(tile);
  }
  if (is_on_chip) pass.write_gradient();
}

}  // namespace pixvox::fields::sequential
