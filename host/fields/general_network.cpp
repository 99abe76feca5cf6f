#include "general_network.h"

#include "pixvox/core/matrix.h"
#include "pixvox/fields/loss_pass.h"

namespace pixvox::fields {
namespace {

// Slopes span a wider range than f16 holds, so two parts of bf16 stand in for it.
Precision precision_of(DType dtype, bool is_dual) {
  if (dtype == DType::f16) return is_dual ? Precision::bf16_twice : Precision::f16;
  return dtype == DType::bf16 ? Precision::bf16 : Precision::bf16_thrice;
}

LayerArrays layer_arrays(const MlpShape& shape, const Reals& all, int matrix) {
  return {all.from(shape.offset(matrix)),
          shape.bias ? all.from(shape.bias_offset(matrix)) : Reals{}};
}

}  // namespace

bool GeneralNetwork::run(const Ends<SampleMatrix>& ends, float* weight_gradient,
                         Scratch scratch) const {
  std::vector<SequentialLayer> layers;
  for (int matrix = 0; matrix <= shape.n_hidden_layers; ++matrix) {
    const bool is_last = matrix == shape.n_hidden_layers;
    layers.push_back({shape.columns(matrix),
                      is_last ? shape.n_outputs : shape.n_neurons,
                      {is_last ? shape.output() : shape.hidden()},
                      layer_arrays(shape, weights, matrix),
                      layer_arrays(shape, {weight_gradient, DType::f32}, matrix)});
  }
  if (!is_fusable(layers)) return false;
  const Precision precision = precision_of(weights.dtype, static_cast<bool>(ends.inputs[1]));
  const bool scales_gradient = precision == Precision::f16 && ends.output_gradient[0];
  SequentialPass pass{layers, precision, rows, ends, scales_gradient, true};
  const Device device = scratch.stream().device;
  if (device.is_gpu() &&
      !(pass.kernels = fusion.kernels(pass, has_built_in_kernel(shape, weights.dtype), device)))
    return false;
  scratch.launch(pass);
  return true;
}

bool GeneralNetwork::forward(const SampleMatrix& inputs, const Rows& out, Scratch scratch) const {
  return run({.inputs = {inputs}, .outputs = {SampleMatrix::of(out)}}, nullptr, scratch);
}

// A loss may need a sample's whole output at once, so it is a pass of its own.
bool GeneralNetwork::backward(const SampleMatrix& inputs, const Objective& objective,
                              const Gradients& out, Scratch scratch) const {
  if (shape.n_hidden_layers == 0 || shape.n_neurons > max_sequential_width) return false;
  Rows gradient{objective.targets, shape.n_outputs};
  const int64_t warp_tiles =
      objective.type == LossType::external ? 0 : divide_up(rows, Features::warp_tile_rows);
  float* warp_tile_losses = scratch.take_floats(warp_tiles);
  if (warp_tiles) {
    if (scratch.stream().device.is_gpu() &&
        !fusion.compiles(rows, has_built_in_kernel(shape, weights.dtype)))
      return false;
    gradient.values = {scratch.take_floats(rows * shape.n_outputs), DType::f32};
    if (!forward(inputs, gradient, scratch)) return false;
    const Matrix outputs =
        Matrix::row_major(gradient.values.data, DType::f32, rows, shape.n_outputs);
    scratch.launch(
        EvaluateLoss<Objective>{objective, Activation::none, outputs, {}, warp_tile_losses});
  }
  const Ends<SampleMatrix> ends{.inputs = {inputs},
                                .output_gradient = {SampleMatrix::of(gradient)},
                                .input_gradient = {out.inputs}};
  if (!run(ends, out.weights, scratch)) return false;
  if (out.loss) scratch.launch(Sum{warp_tile_losses, warp_tiles, out.loss});
  return true;
}

bool GeneralNetwork::second_order(const MlpSecondOrder& pass, Scratch scratch) const {
  const SampleMatrix values = SampleMatrix::of(pass.features.values),
                     slopes = SampleMatrix::of(pass.features.slopes);
  Ends<SampleMatrix> ends{
      {values, slopes},
      {{}, SampleMatrix::of(pass.output_slopes)},
      {SampleMatrix::of(pass.output_gradient), SampleMatrix::of(pass.output_gradient_slopes)}};
  if (pass.wants_feature_gradient) ends.input_gradient[0] = values, ends.input_gradient[1] = slopes;
  return run(ends, pass.weight_gradient, scratch);
}

}  // namespace pixvox::fields
