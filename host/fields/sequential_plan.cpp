// Decides where a sequential network's weights, activations and sums live on a GPU.
#include <algorithm>
#include <utility>

#include "pixvox/fields/sequential.h"

namespace pixvox::fields {
namespace {

constexpr int max_groups = 8, max_stages = 8, max_distinct_layers = 12;
constexpr int max_tiles_staged_in_block = 48;
// The outputs and the input gradient may have any width, and are computed in blocks.
constexpr int max_end_block_tiles = 9;
// Registers for addresses, counters and an activation's temporaries.
constexpr int spare_registers = 36, backward_spare_registers = 8, max_registers = 255;

int tiles_of(int columns) { return divide_up(columns, 16); }

int registers_for(int groups) { return lesser(512 / groups / 8 * 8, max_registers); }

SampleFormat format_of(const SampleMatrix& matrix) {
  if (!matrix) return {};
  const DType dtype = matrix.values.dtype;
  if (matrix.pitch) return {SampleLayout::features, dtype};
  if (!matrix.values.is_aligned_to(16)) return {SampleLayout::singles, dtype};
  if (matrix.columns % 2 == 0) return {SampleLayout::pairs, dtype};
  return {matrix.columns > 8 ? SampleLayout::buffered : SampleLayout::singles, dtype};
}

struct Choices {
  bool sums_on_chip;
  bool streams;
  bool buffers_rows;
  int stage_limit;  // bytes
};

class Planner {
 public:
  Planner(const SequentialPass& pass, const Choices& choices, int shared_memory, int capability)
      : pass_(pass), choices_(choices), parts_(n_parts(pass.precision)) {
    plan_.precision = pass.precision;
    plan_.scales_gradient = pass.scales_gradient;
    plan_.uses_wgmma = capability == 90;
    plan_.input_columns = pass.ends.inputs[0].columns;
    plan_.shared_limit = shared_memory;
    plan_.sums = !pass.wants_weight_gradient() ? WeightSums::none
                 : choices.sums_on_chip        ? WeightSums::on_chip
                                               : WeightSums::spilled;
    choose_formats();
    list_layers();
    divide_products();
    place_weights();
    place_saved_values();
    place_private_values();
    fit_block();
  }

  SequentialKernels result() const { return {plan_, layers_}; }

 private:
  void choose_formats() {
    const auto choose = [&](const SampleMatrix(&matrices)[2], SampleFormat(&formats)[2]) {
      for (int i = 0; i < 2; ++i) {
        formats[i] = format_of(matrices[i]);
        if (formats[i].layout != SampleLayout::buffered) continue;
        if (choices_.buffers_rows) {
          plan_.buffer_bytes =
              greater(plan_.buffer_bytes,
                      16 * (matrices[i].columns * formats[i].value_bytes() + max_row_gap));
        } else {
          formats[i].layout = SampleLayout::singles;
        }
      }
    };
    choose(pass_.ends.inputs, plan_.formats.inputs);
    choose(pass_.ends.outputs, plan_.formats.outputs);
    choose(pass_.ends.output_gradient, plan_.formats.output_gradient);
    choose(pass_.ends.input_gradient, plan_.formats.input_gradient);
  }

  // A layer repeats the one before if the activation before that is the same too, since the
  // backward pass applies that one. Sums in registers need code of their own for each layer.
  bool repeats_previous(int index) const {
    if (index < 2 || index + 1 == std::ssize(pass_.layers) || plan_.sums == WeightSums::on_chip)
      return false;
    const auto is_alike = [&](const SequentialLayer& a, const SequentialLayer& b) {
      return a.outputs == b.outputs && a.activation.common.kind == b.activation.common.kind &&
             a.activation.extra == b.activation.extra;
    };
    const SequentialLayer* layer = &pass_.layers[index];
    return is_alike(layer[0], layer[-1]) && is_alike(layer[0], layer[-2]) &&
           !layer[0].parameters.bias.data == !layer[-1].parameters.bias.data;
  }

  void list_layers() {
    for (int index = 0; const SequentialLayer& layer : pass_.layers) {
      if (repeats_previous(index)) {
        ++layers_.back().repeats;
      } else {
        layers_.push_back({index, 1, layer.inputs, layer.outputs, tiles_of(layer.inputs),
                           tiles_of(layer.outputs), layer.parameters.bias.data != nullptr,
                           layer.activation.common.kind, layer.activation.extra});
      }
      ++index;
    }
    plan_.holds_in_registers =
        parts_ == 1 || std::all_of(layers_.begin() + 1, layers_.end(),
                                   [](const LayerPlan& layer) { return layer.input_tiles <= 8; });
  }

  // Pads an end of the network to equal blocks, and returns their size.
  static int divide_end(int& tiles) {
    const int blocks = divide_up(tiles, max_end_block_tiles), size = divide_up(tiles, blocks);
    tiles = blocks * size;
    return size;
  }

  void divide_products() {
    for (LayerPlan& layer : layers_) {
      layer.forward.block_tiles = layer.output_tiles;
      layer.backward.block_tiles = plan_.runs_backward() ? layer.input_tiles : 0;
    }
    const Ends<SampleFormat>& formats = plan_.formats;
    LayerPlan &first = layers_.front(), &last = layers_.back();
    const bool needs_outputs =
        formats.outputs[0] || formats.outputs[1] || pass_.layers.back().activation;
    last.forward.block_tiles = needs_outputs ? divide_end(last.output_tiles) : 0;
    const bool needs_inputs = formats.input_gradient[0] || formats.input_gradient[1];
    first.backward.block_tiles = needs_inputs ? divide_end(first.input_tiles) : 0;
    for (LayerPlan& layer : layers_) {
      choose_step(layer.forward, layer.input_tiles, &layer != &first);
      choose_step(layer.backward, layer.output_tiles, &layer != &last);
    }
  }

  // A step's left operands are all in registers at once, as held activations of one part are
  // anyway.
  void choose_step(ProductPlan& product, int sum_tiles, bool is_held) {
    int most = parts_ > 1 ? 2 : is_held ? 16 : 4;
    if (choices_.streams && product.block_tiles) {
      const int row_bytes = product.block_tiles * plan_.operand_bytes();
      most = std::clamp(choices_.stage_limit / row_bytes, 1, most);
    }
    product.step_tiles = divide_up(sum_tiles, divide_up(sum_tiles, most));
    if (choices_.streams) {
      plan_.stage_bytes = greater(plan_.stage_bytes,
                                  product.block_tiles * product.step_tiles * plan_.operand_bytes());
    }
  }

  // Streamed weights lie in the order of their use. Resident ones serve both directions.
  void place_weights() {
    int stages = 0;
    const auto stream = [&](ProductPlan& product, int repeats, int result_tiles, int sum_tiles) {
      product.offset = stages;
      if (product.block_tiles)
        stages +=
            repeats * result_tiles / product.block_tiles * divide_up(sum_tiles, product.step_tiles);
    };
    for (LayerPlan& layer : layers_) {
      layer.bias_offset = plan_.bias_bytes / sizeof(float);
      if (layer.has_bias) plan_.bias_bytes += layer.repeats * layer.output_tiles * 64;
      if (choices_.streams) {
        stream(layer.forward, layer.repeats, layer.output_tiles, layer.input_tiles);
      } else {
        layer.forward.offset = layer.backward.offset = plan_.matrix_bytes;
        plan_.matrix_bytes +=
            layer.repeats * layer.output_tiles * layer.input_tiles * plan_.operand_bytes();
      }
    }
    plan_.bias_bytes = round_up(plan_.bias_bytes, 128);
    plan_.stages_in_block = !choices_.streams &&
                            plan_.matrix_bytes <= max_tiles_staged_in_block * plan_.operand_bytes();
    if (!choices_.streams) return;
    for (auto layer = layers_.rbegin(); layer != layers_.rend(); ++layer)
      stream(layer->backward, layer->repeats, layer->input_tiles, layer->output_tiles);
    plan_.matrix_bytes = stages * plan_.stage_bytes;
  }

  void place_saved_values() {
    if (plan_.sums == WeightSums::none) return;
    const auto take = [&](int tiles) {
      return std::exchange(plan_.saved_bytes, plan_.saved_bytes + tiles * plan_.operand_bytes());
    };
    for (LayerPlan& layer : layers_) {
      layer.inputs_offset = take(layer.repeats * layer.input_tiles);
      layer.gradient_offset = plan_.gradient_size;
      plan_.gradient_size += layer.repeats * layer.gradient_size();
    }
    for (LayerPlan& layer : layers_) {
      // On chip, a layer's deltas replace the next layer's inputs, which have then been used.
      const bool replaces = plan_.sums == WeightSums::on_chip && &layer != &layers_.back();
      layer.deltas_offset =
          replaces ? (&layer + 1)->inputs_offset : take(layer.repeats * layer.output_tiles);
      if (plan_.sums != WeightSums::on_chip) continue;
      const int output_blocks = divide_up(layer.output_tiles, group_warps);
      const int plain = output_blocks * layer.input_tiles;
      const int transposed = divide_up(layer.input_tiles, group_warps) * layer.output_tiles;
      layer.sums_transpose = transposed < plain;
      layer.sum_offset = plan_.sum_tiles, layer.bias_sum_offset = plan_.bias_sums;
      plan_.sum_tiles += lesser(plain, transposed);
      if (layer.has_bias) plan_.bias_sums += output_blocks;
    }
  }

  // The registers that the largest product takes, with its operands.
  int product_registers() const {
    int most = 0;
    const auto count = [&](const ProductPlan& product, int sum_tiles, bool is_held) {
      int registers = 8 * product.block_tiles;
      if (is_held && plan_.holds_in_registers) registers += (parts_ == 1 ? 4 : 8) * sum_tiles;
      if (!is_held || parts_ > 1)
        registers += (4 * parts_ + (is_held ? 0 : 4)) * product.step_tiles;
      if (parts_ == 3) registers += 8 * lesser(product.block_tiles, 4);
      most = greater(most, registers);
    };
    for (const LayerPlan& layer : layers_) {
      count(layer.forward, layer.input_tiles, &layer != &layers_.front());
      count(layer.backward, layer.output_tiles, &layer != &layers_.back());
    }
    return most;
  }

  void place_private_values() {
    int derivative_registers = 0;
    bool has_fixed_slots = true;
    for (LayerPlan& layer : layers_) {
      const LayerActivation& activation = pass_.layers[layer.first].activation;
      layer.derivative_offset = plan_.private_slots;
      if (!activation || !plan_.runs_backward()) continue;
      const bool is_last = &layer == &layers_.back();
      const bool is_mask = activation.is_rectifier() && !is_last;
      layer.derivative_slots = is_mask ? 1 : layer.output_tiles * (is_last || parts_ > 1 ? 2 : 1);
      plan_.private_slots += layer.repeats * layer.derivative_slots;
      derivative_registers +=
          is_mask ? divide_up(layer.output_tiles, 4) : 4 * layer.derivative_slots;
      has_fixed_slots &= layer.repeats == 1 && !(is_last && layer.output_tiles > 2);
    }
    registers_ = spare_registers + plan_.runs_backward() * backward_spare_registers +
                 product_registers() + 8 * plan_.sum_tiles + 2 * plan_.bias_sums;
    plan_.derivatives_in_registers =
        has_fixed_slots && registers_ + derivative_registers <= max_registers;
    if (plan_.derivatives_in_registers) registers_ += derivative_registers;
    plan_.held_offset = plan_.private_slots;
    if (!plan_.holds_in_registers) plan_.private_slots += 2 * tiles_of(max_sequential_width);
  }

  bool fits(int groups) {
    const int warps = groups * group_warps;
    const int saved_bytes = plan_.sums == WeightSums::on_chip ? warps * plan_.saved_bytes : 0;
    const int exchange_bytes = 32 * max_groups,
              buffers_bytes = round_up(warps * plan_.buffer_bytes, 128);
    int weight_bytes = plan_.matrix_bytes;
    if (choices_.streams) {
      const int room = plan_.shared_limit - plan_.bias_bytes - exchange_bytes - buffers_bytes -
                       saved_bytes - 128;
      plan_.stages = lesser(room / (plan_.stage_bytes + stage_overhead_bytes), max_stages);
      if (plan_.stages < 3) return false;
      weight_bytes = round_up(plan_.stages * (plan_.stage_bytes + stage_overhead_bytes), 128);
    }
    plan_.exchange_offset = plan_.bias_bytes + weight_bytes;
    plan_.buffers_offset = plan_.exchange_offset + exchange_bytes;
    plan_.saved_offset = plan_.buffers_offset + buffers_bytes;
    // At the end, sums on chip pass through shared memory to the first group.
    const int sum_bytes = 128 * sizeof(float) * (8 * plan_.sum_tiles + 2 * plan_.bias_sums);
    plan_.shared_bytes = greater(plan_.saved_offset + saved_bytes, (groups - 1) * sum_bytes);
    return plan_.shared_bytes <= plan_.shared_limit;
  }

  // One group would leave the tensor cores idle while it applies an activation.
  void fit_block() {
    if (std::ssize(layers_) > max_distinct_layers) return;
    if (plan_.sums == WeightSums::on_chip && registers_ > max_registers) return;
    for (int groups = max_groups; groups >= 2 && !plan_.groups; --groups) {
      if ((groups == 2 || registers_ <= registers_for(groups)) && fits(groups))
        plan_.groups = groups;
    }
  }

  const SequentialPass& pass_;
  const Choices choices_;
  const int parts_;
  SequentialPlan plan_{};
  std::vector<LayerPlan> layers_;
  int registers_ = 0;
};

}  // namespace

bool is_fusable(std::span<const SequentialLayer> layers) {
  return layers.size() >= 2 && layers.size() <= max_sequential_layers &&
         greater(layers.front().inputs, layers.back().outputs) <= max_sequential_ends &&
         std::ranges::all_of(layers.subspan(1), [](const SequentialLayer& layer) {
           return layer.inputs <= max_sequential_width;
         });
}

SequentialKernels plan_sequential(const SequentialPass& pass, int shared_memory,
                                  int compute_capability) {
  if (compute_capability < 80 || !is_fusable(pass.layers)) return {};
  // From the fastest to the smallest.
  constexpr Choices choices[] = {
      {true, false, true},           {false, false, true},           {false, true, true, 32 << 10},
      {false, true, true, 16 << 10}, {false, true, false, 32 << 10}, {false, true, false, 16 << 10},
      {false, true, false, 0}};
  for (const Choices& choice : choices) {
    SequentialKernels planned = Planner(pass, choice, shared_memory, compute_capability).result();
    if (planned.plan.groups) return planned;
  }
  return {};
}

}  // namespace pixvox::fields
