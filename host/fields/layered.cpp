#include "pixvox/fields/layered.h"

#include "pixvox/fields/encoding.h"
#include "pixvox/fields/scoring.h"

namespace pixvox::fields {
namespace {

// A batch goes through in runs of rows whose activations take about this much.
int64_t run_bytes(Device device) { return device.is_gpu() ? 512 << 20 : 16 << 20; }

// visit(first row, rows), in runs of whole slabs and about equal length.
template <class Visit>
void for_each_run(int64_t rows, int64_t row_bytes, Device device, Visit&& visit) {
  const int64_t runs = divide_up(rows, greater<int64_t>(run_bytes(device) / row_bytes, 256));
  const int64_t length = round_up(divide_up(rows, runs), Features::slab_rows);
  for (int64_t first = 0; first < rows; first += length) visit(first, lesser(length, rows - first));
}

int64_t activation_bytes(const MlpShape& shape, DType dtype, int hidden_buffers) {
  return int64_t{hidden_buffers} * shape.n_neurons * info(dtype).size + 8 * shape.padded_outputs();
}

// One run of rows on its way through the layers. With slopes, every step is taken on both halves.
class Walk {
 public:
  Walk(const MlpShape& shape, const Reals& weights, const DualFeatures& inputs, Scratch scratch)
      : shape_(shape), weights_(weights), scratch_(scratch), inputs_{inputs} {}

  // Returns the sums of `last_matrix` in f32. Unless `keeps`, layers take turns in two buffers.
  DualFeatures forward(int last_matrix, bool keeps) {
    for (int matrix = 0; matrix < last_matrix; ++matrix) {
      const bool reuses = !keeps && matrix >= 2;
      const DualFeatures sums = reuses ? inputs_[matrix - 1] : take_hidden();
      multiply_forward(matrix, sums, has_gates());
      sums_.push_back(sums);
      inputs_.push_back(keeps && !has_gates() ? take_hidden() : sums);
      if (!has_gates()) scratch_.launch(Activate{shape_.activation, sums, inputs_.back()});
    }
    const DualFeatures sums = take(DType::f32, used_rows(last_matrix));
    multiply_forward(last_matrix, sums, false);
    return sums;
  }

  // From the gradient of the last matrix's sums. Either result may be null.
  void backward(DualFeatures delta, float* weight_gradient, const DualFeatures& input_gradient) {
    const int depth = shape_.n_hidden_layers;
    DualFeatures buffers[2] = {};
    for (int i = 0; i < lesser(depth, 2); ++i) {
      buffers[i] = take_hidden();
      buffers[i].values.slab_scales = delta.values.slab_scales;
    }
    Features ones{};
    if (shape_.bias && weight_gradient) {
      ones = take_features(scratch_, dtype(), delta.values.rows, MlpShape::alignment);
      fill_features(ones, 1, scratch_.stream());
    }
    for (int matrix = depth; matrix >= 0; --matrix) {
      if (weight_gradient) add_weight_gradient(matrix, delta, ones, weight_gradient);
      const DualFeatures below = matrix ? buffers[(depth - matrix) % 2] : input_gradient;
      if (!below.values) return;
      const Features gate = matrix && has_gates() ? inputs_[matrix].values : Features{};
      multiply_backward(matrix, delta.values, gate, below.values);
      if (is_dual()) multiply_backward(matrix, delta.slopes, gate, below.slopes);
      if (matrix && !has_gates())
        scratch_.launch(ThroughActivation{shape_.activation, sums_[matrix - 1], below});
      delta = below;
    }
  }

  DualFeatures take(DType dtype, int columns) {
    const auto one = [&] {
      return take_features(scratch_, dtype, inputs_[0].values.rows,
                           round_up(columns, MlpShape::alignment));
    };
    return {one(), is_dual() ? one() : Features{}};
  }

 private:
  DualFeatures take_hidden() {
    DualFeatures hidden = take(dtype(), shape_.n_neurons);
    if (!scratch_.stream().device.is_gpu()) return hidden;
    for (Features* features : {&hidden.values, &hidden.slopes}) {
      const Reals memory = features->values;
      *features = Features::slab_by_slab(memory.dtype, features->rows, features->columns);
      features->values = memory;
    }
    return hidden;
  }

  DType dtype() const { return inputs_[0].values.values.dtype; }
  bool is_dual() const { return static_cast<bool>(inputs_[0].slopes); }
  // ReLU and its derivative fit in the products' own passes.
  bool has_gates() const { return shape_.activation == Activation::relu; }
  int used_rows(int matrix) const {
    return matrix == shape_.n_hidden_layers ? shape_.n_outputs : shape_.n_neurons;
  }

  Linear linear(int matrix, const Features& in, const Features& out) const {
    return {.weights = weights_.from(shape_.offset(matrix)),
            .rows = used_rows(matrix),
            .columns = shape_.columns(matrix),
            .in = in,
            .out = out};
  }

  void multiply_forward(int matrix, const DualFeatures& out, bool applies_relu) const {
    Linear values = linear(matrix, inputs_[matrix].values, out.values);
    values.applies_relu = applies_relu;
    if (shape_.bias) values.bias = weights_.from(shape_.bias_offset(matrix));
    scratch_.launch(values);
    if (!is_dual()) return;
    Linear slopes = linear(matrix, inputs_[matrix].slopes, out.slopes);
    if (applies_relu) slopes.gate = out.values;
    scratch_.launch(slopes);
  }

  void multiply_backward(int matrix, const Features& delta, const Features& gate,
                         const Features& out) const {
    Linear op = linear(matrix, delta, out);
    op.backwards = true;
    op.gate = gate;
    scratch_.launch(op);
  }

  void add_weight_gradient(int matrix, const DualFeatures& delta, const Features& ones,
                           float* gradient) const {
    const auto add = [&](const Features& left, const Features& right, int offset, int columns) {
      const WeightProduct product{left, right, gradient + offset, used_rows(matrix), columns};
      scratch_.launch(WeightGradient{{&product, 1}});
    };
    const Features& result = is_dual() ? delta.slopes : delta.values;
    add(result, inputs_[matrix].values, shape_.offset(matrix), shape_.columns(matrix));
    if (is_dual())
      add(delta.values, inputs_[matrix].slopes, shape_.offset(matrix), shape_.columns(matrix));
    if (ones) add(result, ones, shape_.bias_offset(matrix), 1);
  }

  const MlpShape shape_;
  const Reals weights_;
  Scratch scratch_;
  std::vector<DualFeatures> inputs_, sums_;  // of each matrix
};

}  // namespace

void layered_forward(const MlpForward& pass, int last_matrix, Scratch scratch) {
  const MlpShape& shape = pass.shape;
  const Activation activation =
      last_matrix == shape.n_hidden_layers ? shape.output_activation : shape.activation;
  for_each_run(pass.inputs.rows, activation_bytes(shape, pass.inputs.values.dtype, 2),
               scratch.stream().device, [&](int64_t first, int64_t rows) {
                 Walk walk(shape, pass.weights, {pass.inputs.run_of_rows(first, rows)}, scratch);
                 const DualFeatures outputs = walk.forward(last_matrix, false);
                 if (activation != Activation::none)
                   scratch.launch(Activate{activation, outputs, outputs});
                 scratch.launch(UnpackRows{outputs.values, pass.out.from(first)});
               });
}

void layered_backward(const MlpBackward& pass, Scratch scratch) {
  const MlpShape& shape = pass.shape;
  const DType dtype = pass.inputs.values.dtype;
  const int64_t slabs = pass.inputs.n_slabs();
  float* slab_losses = scratch.take_floats(slabs);
  float* scales = dtype != DType::f16   ? nullptr
                  : pass.input_gradient ? pass.input_gradient.slab_scales
                                        : scratch.take_floats(slabs);
  for_each_run(pass.inputs.rows, activation_bytes(shape, dtype, 2 * shape.n_hidden_layers + 2),
               scratch.stream().device, [&](int64_t first, int64_t rows) {
                 const int64_t first_slab = first / Features::slab_rows;
                 Walk walk(shape, pass.weights, {pass.inputs.run_of_rows(first, rows)}, scratch);
                 const Features outputs = walk.forward(shape.n_hidden_layers, true).values;
                 Features narrowed =
                     dtype == DType::f32 ? Features{} : walk.take(dtype, shape.n_outputs).values;
                 if (scales) narrowed.slab_scales = scales + first_slab;
                 scratch.launch(Score<Objective>{pass.objective.from(first * shape.n_outputs),
                                                 shape.output_activation,
                                                 as_matrix(outputs.part(0, shape.n_outputs)),
                                                 narrowed, slab_losses + first_slab});
                 walk.backward({narrowed ? narrowed : outputs}, pass.weight_gradient,
                               {pass.input_gradient.run_of_rows(first, rows)});
               });
  if (pass.loss) scratch.launch(Sum{slab_losses, slabs, pass.loss});
}

void layered_second_order(const MlpSecondOrder& pass, Scratch scratch) {
  const MlpShape& shape = pass.shape;
  for_each_run(
      pass.features.values.rows,
      2 * activation_bytes(shape, DType::f32, 2 * shape.n_hidden_layers + 2),
      scratch.stream().device, [&](int64_t first, int64_t rows) {
        const DualFeatures features{pass.features.values.run_of_rows(first, rows),
                                    pass.features.slopes.run_of_rows(first, rows)};
        Walk walk(shape, pass.weights, features, scratch);
        const DualFeatures sums = walk.forward(shape.n_hidden_layers, true);
        const DualFeatures outputs = walk.take(DType::f32, shape.n_outputs);
        if (pass.output_slopes) {
          scratch.launch(Activate{shape.output_activation, sums, outputs});
          scratch.launch(UnpackRows{outputs.slopes, pass.output_slopes.from(first)});
        }
        scratch.launch(PackRows{pass.output_gradient.from(first), outputs.values, 0});
        if (pass.output_gradient_slopes) {
          scratch.launch(PackRows{pass.output_gradient_slopes.from(first), outputs.slopes, 0});
        } else {
          fill_features(outputs.slopes, 0, scratch.stream());
        }
        if (shape.output_activation != Activation::none)
          scratch.launch(ThroughActivation{shape.output_activation, sums, outputs});
        if (pass.weight_gradient || pass.wants_feature_gradient)
          walk.backward(outputs, pass.weight_gradient,
                        pass.wants_feature_gradient ? features : DualFeatures{});
      });
}

}  // namespace pixvox::fields
