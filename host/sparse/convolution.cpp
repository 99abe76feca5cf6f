#include <utility>

#include "reduction.h"

namespace pixvox::sparse {
namespace {

// On a GPU, rows that are not whole aligned packs are copied into ones that are.
FeatureRows feature_rows(const Array& features, Scratch& scratch) {
  const int64_t rows = features.view.shape[0], size = info(features.view.dtype).size;
  const int channels = features.view.shape[1];
  const void* data = scratch.use(features);
  const int64_t bytes = channels * size, padded = round_up(bytes, pack_bytes);
  if (!features.device().is_gpu() || are_packed(bytes, data)) return {data, channels, channels};
  void* copy = scratch.take(rows * padded);
  scratch.launch(GatherRows{data, nullptr, copy, rows, bytes, padded, bytes, padded});
  return {copy, channels, static_cast<int>(padded / size)};
}

// The backward pass has the layer's outputs for its inputs, and no bias.
void launch_convolution(const RowMap& map, FeatureRows in, const Layer& layer, bool is_backward,
                        Nonlinearity rectifier, bool allows_tf32, const Array& out,
                        Scratch scratch) {
  if (map.n_out() == 0) return;
  const int outputs = out.view.shape[1];
  const bool are_inputs_last = is_backward != layer.has_outputs_first;
  const int64_t last = are_inputs_last ? in.channels : outputs;
  const int64_t pitch = layer.has_outputs_first ? map.n_offsets() * last : last;
  const Weights weights{
      .data = scratch.use(layer.weight),
      .bias = is_backward ? nullptr : scratch.use(layer.bias),
      .dtype = layer.weight.view.dtype,
      .offsets = map.n_offsets(),
      .inputs = in.channels,
      .outputs = outputs,
      .offset_pitch = layer.has_outputs_first ? last : int64_t{in.channels} * outputs,
      .input_pitch = are_inputs_last ? 1 : pitch,
      .output_pitch = are_inputs_last ? pitch : 1,
      .is_mirrored = map.is_mirrored()};
  const Table table = scratch.stream().device.is_gpu() ? Table{} : map.table(scratch);
  scratch.launch(Convolve{table, map.tiles(scratch), out.view.dtype, allows_tf32, in, weights,
                          rectifier, scratch.use(out)});
}

void launch_weight_gradient(const Pairs& pairs, const Layer& layer, FeatureRows upstream,
                            bool allows_tf32, const Array& gradient, Scratch scratch) {
  WeightGradient op{
      pairs,    layer.in.view.dtype,   allows_tf32,         feature_rows(layer.in, scratch),
      upstream, scratch.use(gradient), gradient.view.dtype, layer.has_outputs_first};
  // With the two sides swapped the product comes out transposed, so its rows are written whole.
  if (layer.has_outputs_first)
    std::swap(op.in, op.out_gradient), std::swap(op.pairs.inputs, op.pairs.outputs);
  scratch.launch(op);
}

}  // namespace

void convolve(const RowMap& map, const Layer& layer, Nonlinearity rectifier, bool allows_tf32,
              const Array& out, Scratch scratch) {
  const FeatureRows in = feature_rows(layer.in, scratch);
  launch_convolution(map, in, layer, false, rectifier, allows_tf32, out, scratch);
}

void convolve_backward(const RowMap& map, const Layer& layer, const Array& out_gradient,
                       bool allows_tf32, const Layer& gradients, Scratch scratch) {
  // This may wait for the device, so it comes before this layer queues any work of its own.
  const Pairs pairs = gradients.weight ? map.pairs(scratch) : Pairs{};
  const FeatureRows upstream = feature_rows(out_gradient, scratch);
  if (gradients.bias) sum_columns(out_gradient, gradients.bias, scratch);
  if (gradients.weight)
    launch_weight_gradient(pairs, layer, upstream, allows_tf32, gradients.weight, scratch);
  if (gradients.in)
    launch_convolution(map.reversed(), upstream, layer, true, Nonlinearity::none, allows_tf32,
                       gradients.in, scratch);
}

void convolve_channels(const RowMap& map, const Layer& layer, const Array& out, Scratch scratch) {
  ReduceRows op = reduction_of(map.links(scratch), layer.in, out, scratch);
  op.factors = scratch.use(layer.weight), op.bias = scratch.use(layer.bias);
  launch_reduction(op, 0, scratch);
}

void convolve_channels_backward(const RowMap& map, const Layer& layer, const Array& out_gradient,
                                const Layer& gradients, Scratch scratch) {
  if (gradients.in)
    convolve_channels(map.reversed(), {out_gradient, layer.weight}, gradients.in, scratch);
  if (gradients.bias) sum_columns(out_gradient, gradients.bias, scratch);
  if (!gradients.weight) return;
  const Pairs pairs = map.pairs(scratch);
  ReduceRows op = reduction_of({pairs.n_offsets, map.n_in(), pairs.inputs, pairs.starts, 1},
                               layer.in, gradients.weight, scratch);
  op.factors = scratch.use(out_gradient), op.factor_rows = pairs.outputs;
  // The centre can have many times the average number of pairs, so all are split as if they did.
  launch_reduction(op,
                   lesser<int64_t>(4 * int64_t{pairs.starts_on_host[pairs.n_offsets]},
                                   pairs.n_offsets * map.n_out()),
                   scratch);
}

}  // namespace pixvox::sparse
