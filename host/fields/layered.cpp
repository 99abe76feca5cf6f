#include "pixvox/fields/layered.h"

#include "pixvox/fields/encoding.h"
#include "pixvox/fields/loss_pass.h"

namespace pixvox::fields {
namespace {

// A batch is processed in chunks of rows whose activations take about this much.
int64_t chunk_bytes(Device device) { return device.is_gpu() ? 512 << 20 : 16 << 20; }

// Calls visit(first row, rows) for chunks of about equal length, which start at whole warp tiles.
template <class Visit>
void for_each_chunk(int64_t rows, int64_t row_bytes, Device device, Visit&& visit) {
  const int64_t chunks = divide_up(rows, greater<int64_t>(chunk_bytes(device) / row_bytes, 256));
  const int64_t length = round_up(divide_up(rows, chunks), Features::warp_tile_rows);
  for (int64_t first = 0; first < rows; first += length) visit(first, lesser(length, rows - first));
}

int64_t activation_bytes(const MlpShape& shape, DType dtype, int hidden_buffers) {
  return int64_t{hidden_buffers} * shape.n_neurons * info(dtype).size + 8 * shape.padded_outputs();
}

// The forward and backward pass of one chunk of rows, on jets of any number of parts.
class LayeredPass {
 public:
  LayeredPass(const MlpShape& shape, const Reals& weights, const Jet& inputs, Scratch scratch,
              const ParamDirections& directions = {})
      : shape_(shape),
        weights_(weights),
        directions_(directions),
        scratch_(scratch),
        inputs_{inputs} {}

  // Returns the pre-activations of `last_matrix` in f32. Unless it `saves` the layers for
  // `backward`, they alternate between two buffers.
  Jet forward(int last_matrix, bool saves) {
    for (int matrix = 0; matrix < last_matrix; ++matrix) {
      const bool reuses = !saves && matrix >= 2;
      const Jet pre_activations = reuses ? inputs_[matrix - 1] : take_hidden();
      multiply_forward(matrix, pre_activations, fuses_relu());
      pre_activations_.push_back(pre_activations);
      inputs_.push_back(saves && !fuses_relu() ? take_hidden() : pre_activations);
      if (!fuses_relu())
        scratch_.launch(Activate{shape_.hidden(), pre_activations, inputs_.back()});
    }
    const Jet pre_activations = take(DType::f32, used_rows(last_matrix));
    multiply_forward(last_matrix, pre_activations, false);
    return pre_activations;
  }

  // `delta` is the gradient of the last matrix's pre-activations. Either result may be null.
  void backward(Jet delta, float* weight_gradient, const Jet& input_gradient) {
    const int depth = shape_.n_hidden_layers;
    Jet buffers[2] = {};
    for (int i = 0; i < lesser(depth, 2); ++i) {
      buffers[i] = take_hidden();
      buffers[i].values.warp_tile_scales = delta.values.warp_tile_scales;
    }
    Features ones{};
    if (shape_.bias && weight_gradient) {
      ones = take_features(scratch_, dtype(), delta.values.rows, MlpShape::alignment);
      fill_features(ones, 1, scratch_.stream());
    }
    for (int matrix = depth; matrix >= 0; --matrix) {
      if (weight_gradient) add_weight_gradient(matrix, delta, ones, weight_gradient);
      const Jet downstream = matrix ? buffers[(depth - matrix) % 2] : input_gradient;
      if (!downstream.values) return;
      const Features relu_mask = matrix && fuses_relu() ? inputs_[matrix].values : Features{};
      multiply_backward(matrix, delta, relu_mask, downstream);
      if (matrix && !fuses_relu())
        scratch_.launch(
            ThroughActivation{shape_.hidden(), pre_activations_[matrix - 1], downstream});
      delta = downstream;
    }
  }

  Jet take(DType dtype, int columns) {
    return take_jet(scratch_, dtype, inputs_[0].values.rows, round_up(columns, MlpShape::alignment),
                    inputs_[0].n_parts);
  }

 private:
  Jet take_hidden() {
    Jet hidden = take(dtype(), shape_.n_neurons);
    if (!scratch_.stream().device.is_gpu()) return hidden;
    const Features plain = hidden.values;
    hidden.values = Features::warp_tile_major(dtype(), plain.rows, plain.columns);
    hidden.values.values = plain.values;
    return hidden;
  }

  DType dtype() const { return inputs_[0].values.values.dtype; }
  // Linear applies ReLU and its derivative itself; other activations take a pass of their own.
  bool fuses_relu() const { return shape_.activation == Activation::relu; }
  int used_rows(int matrix) const {
    return matrix == shape_.n_hidden_layers ? shape_.n_outputs : shape_.n_neurons;
  }

  Linear linear(int matrix, const Reals& weights, const Features& in, const Features& out) const {
    return {.weights = weights.from(shape_.offset(matrix)),
            .rows = used_rows(matrix),
            .columns = shape_.columns(matrix),
            .in = in,
            .out = out};
  }

  // The product rule: a part of `out` is the weights times that part of the input, plus a term for
  // each of its directions in which they move. term(weights, the input's part, where to write)
  // returns a Linear.
  template <class Term>
  void multiply(const Jet& out, Term&& term) const {
    for (int part = 0; part < out.n_parts; ++part) {
      scratch_.launch(term(weights_, part, out[part]));
      for (int d = 0; d < Jet::max_directions; ++d) {
        if (!(part >> d & 1) || !directions_.along[d].data) continue;
        Scratch own = scratch_;
        const Features product =
            take_features(own, DType::f32, out.values.rows, out.values.columns);
        const Linear op = term(directions_.along[d], part ^ 1 << d, product);
        own.launch(op);
        own.launch(AddFeatures{product, out[part].part(0, op.n_outputs())});
      }
    }
  }

  void multiply_forward(int matrix, const Jet& out, bool applies_relu) const {
    multiply(out, [&](const Reals& weights, int part, const Features& product) {
      Linear op = linear(matrix, weights, inputs_[matrix][part], product);
      // A bias is the weight of a constant input, which has no slopes.
      if (shape_.bias && part == 0) op.bias = weights.from(shape_.bias_offset(matrix));
      op.applies_relu = applies_relu && product.values.data == out.values.values.data;
      if (applies_relu && !op.applies_relu) op.relu_mask = out.values;
      return op;
    });
  }

  void multiply_backward(int matrix, const Jet& delta, const Features& relu_mask,
                         const Jet& out) const {
    multiply(out, [&](const Reals& weights, int part, const Features& product) {
      Linear op = linear(matrix, weights, delta[part], product);
      op.backwards = true;
      op.relu_mask = relu_mask;
      return op;
    });
  }

  void add_weight_gradient(int matrix, const Jet& delta, const Features& ones,
                           float* gradient) const {
    const auto add = [&](const Features& left, const Features& right, int offset, int columns) {
      const WeightProduct product{left, right, gradient + offset, used_rows(matrix), columns};
      scratch_.launch(WeightGradient{{&product, 1}});
    };
    // The product rule again, for the last part alone.
    for (int part = 0; part < delta.n_parts; ++part) {
      add(delta[delta.n_parts - 1 - part], inputs_[matrix][part], shape_.offset(matrix),
          shape_.columns(matrix));
    }
    if (ones) add(delta.last(), ones, shape_.bias_offset(matrix), 1);
  }

  const MlpShape shape_;
  const Reals weights_;
  const ParamDirections directions_;
  Scratch scratch_;
  std::vector<Jet> inputs_, pre_activations_;  // of each matrix
};

}  // namespace

void layered_forward(const MlpForward& pass, int last_matrix, Scratch scratch) {
  const MlpShape& shape = pass.shape;
  const Nonlinearity activation =
      last_matrix == shape.n_hidden_layers ? shape.output() : shape.hidden();
  for_each_chunk(pass.inputs.rows, activation_bytes(shape, pass.inputs.values.dtype, 2),
                 scratch.stream().device, [&](int64_t first, int64_t rows) {
                   LayeredPass layers(shape, pass.weights, {pass.inputs.row_range(first, rows)},
                                      scratch);
                   const Jet outputs = layers.forward(last_matrix, false);
                   if (activation) scratch.launch(Activate{activation, outputs, outputs});
                   scratch.launch(UnpackRows{outputs.values, pass.out.from(first)});
                 });
}

void layered_backward(const MlpBackward& pass, Scratch scratch) {
  const MlpShape& shape = pass.shape;
  const DType dtype = pass.inputs.values.dtype;
  const int64_t warp_tiles = pass.inputs.n_warp_tiles();
  float* warp_tile_losses = scratch.take_floats(warp_tiles);
  float* scales = dtype != DType::f16   ? nullptr
                  : pass.input_gradient ? pass.input_gradient.warp_tile_scales
                                        : scratch.take_floats(warp_tiles);
  for_each_chunk(
      pass.inputs.rows, activation_bytes(shape, dtype, 2 * shape.n_hidden_layers + 2),
      scratch.stream().device, [&](int64_t first, int64_t rows) {
        const int64_t first_warp_tile = first / Features::warp_tile_rows;
        LayeredPass layers(shape, pass.weights, {pass.inputs.row_range(first, rows)}, scratch);
        const Features outputs = layers.forward(shape.n_hidden_layers, true).values;
        Features rounded_gradient =
            dtype == DType::f32 ? Features{} : layers.take(dtype, shape.n_outputs).values;
        if (scales) rounded_gradient.warp_tile_scales = scales + first_warp_tile;
        scratch.launch(
            EvaluateLoss<Objective>{pass.objective.from(first * shape.n_outputs), shape.output(),
                                    as_matrix(outputs.part(0, shape.n_outputs)), rounded_gradient,
                                    warp_tile_losses + first_warp_tile});
        layers.backward({rounded_gradient ? rounded_gradient : outputs}, pass.weight_gradient,
                        {pass.input_gradient.row_range(first, rows)});
      });
  if (pass.loss) scratch.launch(Sum{warp_tile_losses, warp_tiles, pass.loss});
}

void layered_second_order(const MlpSecondOrder& pass, Scratch scratch) {
  layered_higher_order({.shape = pass.shape,
                        .weights = pass.weights,
                        .features = {pass.features.values, 2, {pass.features.slopes.values.data}},
                        .wants_feature_gradient = pass.wants_feature_gradient,
                        .output_gradient = pass.output_gradient,
                        .output_gradient_slopes = pass.output_gradient_slopes,
                        .output_slopes = pass.output_slopes,
                        .weight_gradient = pass.weight_gradient},
                       scratch);
}

void layered_higher_order(const MlpHigherOrder& pass, Scratch scratch) {
  const MlpShape& shape = pass.shape;
  for_each_chunk(
      pass.features.values.rows,
      pass.features.n_parts * activation_bytes(shape, DType::f32, 2 * shape.n_hidden_layers + 2),
      scratch.stream().device, [&](int64_t first, int64_t rows) {
        const Jet features = pass.features.row_range(first, rows);
        LayeredPass layers(shape, pass.weights, features, scratch, pass.weight_directions);
        const Jet pre_activations = layers.forward(shape.n_hidden_layers, true);
        const Jet outputs = layers.take(DType::f32, shape.n_outputs);
        if (pass.output_slopes) {
          scratch.launch(Activate{shape.output(), pre_activations, outputs});
          scratch.launch(UnpackRows{outputs.last(), pass.output_slopes.from(first)});
        }
        scratch.launch(PackRows{pass.output_gradient.from(first), outputs.values, 0});
        for (int part = 1; part < outputs.n_parts; ++part) {
          if (pass.output_gradient_slopes && part == outputs.n_parts - 1) {
            scratch.launch(PackRows{pass.output_gradient_slopes.from(first), outputs[part], 0});
          } else {
            fill_features(outputs[part], 0, scratch.stream());
          }
        }
        if (shape.output())
          scratch.launch(ThroughActivation{shape.output(), pre_activations, outputs});
        if (pass.weight_gradient || pass.wants_feature_gradient)
          layers.backward(outputs, pass.weight_gradient,
                          pass.wants_feature_gradient ? features : Jet{});
      });
}

}  // namespace pixvox::fields
