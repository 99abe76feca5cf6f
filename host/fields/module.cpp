#include "pixvox/fields/module.h"

#include "module_pass.h"
#include "pixvox/fields/initialize.h"
#include "pixvox/fields/layered.h"
#include "pixvox/fields/wide_network.h"

namespace pixvox::fields {
namespace {

// Inference goes through a batch in pieces whose features stay in the last-level cache.
int64_t inference_rows(Device device, int64_t row_bytes) {
  const int64_t rows = (device.is_gpu() ? 20 << 20 : 8 << 20) / greater<int64_t>(row_bytes, 1);
  return round_up(greater<int64_t>(rows, device.is_gpu() ? 1 << 18 : 1 << 12),
                  Features::warp_tile_rows);
}

float initial_bound(const MlpShape& shape, int matrix) {
  const int rows = shape.rows(matrix), columns = shape.columns(matrix);
  if (shape.activation != Activation::sine) return std::sqrt(6.f / (rows + columns));
  return matrix == 0 ? 30.f / columns : std::sqrt(6.f / columns);
}

void second_order_of_network(MlpSecondOrder op, Scratch scratch) {
  const Stream& stream = scratch.stream();
  if (!stream.device.is_gpu()) return layered_second_order(op, scratch);
  const Gpu gpu = gpu_of(stream);
  if (!can_run(op, gpu)) return layered_second_order(op, scratch);
  op.scratch = scratch.take(scratch_bytes(op, gpu));
  launch(op, gpu);
}

}  // namespace

Module::Module(std::shared_ptr<Encoding> encoding) : encoding_(std::move(encoding)) {}

Module::Module(std::shared_ptr<Encoding> encoding, const MlpOptions& network, int n_outputs,
               float sharpness)
    : encoding_(std::move(encoding)),
      network_({network, static_cast<int>(round_up(encoding_->width(), MlpShape::alignment)),
                n_outputs, sharpness}) {
  if (network_->n_inputs == 0)
    fail(ErrorKind::config, "the encoding has no outputs for the network");
  fusion_ = std::make_shared<Fusion>(encoding_, *network_);
}

std::vector<std::pair<int, int>> Module::layer_sizes() const {
  std::vector<std::pair<int, int>> sizes;
  for (int matrix = 0; network_ && matrix <= network_->n_hidden_layers; ++matrix)
    sizes.emplace_back(network_->rows(matrix), network_->columns(matrix));
  return sizes;
}

void Module::initialize(uint64_t seed, uint64_t first_draw, float scale, const Array& params,
                        const Stream& stream) const {
  Call call(stream);
  float* out = params.use<float>(call);
  Pcg32 generator(seed);
  generator.skip(first_draw);
  for (int matrix = 0; network_ && matrix <= network_->n_hidden_layers; ++matrix) {
    const int count = network_->rows(matrix) * network_->columns(matrix);
    const float bound = scale * initial_bound(*network_, matrix);
    launch(Initialize{Initialize::Kind::matrix, generator, bound, count,
                      out + network_->offset(matrix)},
           stream);
    generator.skip(count);
  }
  const int64_t n_biases = n_network_params() - n_matrix_params();
  launch(FillBytes{out + n_matrix_params(), n_biases * int64_t{sizeof(float)}}, stream);
  encoding_->initialize(generator, scale, out + n_network_params(), stream);
}

int64_t Module::context_bytes(int64_t rows, DType params, Device device) const {
  const bool is_fused =
      network_ && network_->is_fusable() && fusion_->mode == FusionMode::on && device.is_gpu();
  if (network_ && runs_on_blas(*network_, device)) return wide_saved_bytes(*network_, params, rows);
  if (!network_ || !encoding_->n_params() || is_fused) return 0;
  return Features::shaped(computed_type(params, device), rows, network_->n_inputs).bytes();
}

void Module::forward(const Inputs& in, const Array& out, Scratch scratch,
                     std::optional<DType> precision) const {
  if (out.view.size() == 0) return;
  const Device device = scratch.stream().device;
  Pass whole(*this, in, precision.value_or(in.params.view.dtype), scratch);
  const Rows outputs = use_rows(out, scratch.call());
  if (const SampleMatrix direct = whole.direct_inputs(device)) {
    whole.convert_params(scratch);
    if (whole.general_network().forward(direct, outputs, scratch)) return;
  }
  const auto kernel = whole.fused_kernel({.encodes = !in.context}, device);
  if (const Rows unpacked = kernel ? whole.unpacked_inputs(*kernel) : Rows{}) {
    const Features absent = Features::shaped(whole.dtype, whole.rows, whole.columns());
    return scratch.launch(MlpForward{whole.network_pass(absent, *kernel), outputs, unpacked});
  }
  whole.convert_params(scratch);
  if (kernel && kernel->plan.encodes) {
    const MlpPass pass = whole.encoding_network_pass(*kernel, scratch);
    return scratch.launch(MlpForward{pass, outputs});
  }

  const int64_t piece =
      in.context ? whole.rows : inference_rows(device, whole.columns() * info(whole.dtype).size);
  for (int64_t first = 0; first < whole.rows; first += piece) {
    const Pass pass = whole.row_range(first, lesser(piece, whole.rows - first));
    Scratch own = scratch;
    const Features features = pass.place_features(own);
    pass.encode({features}, nullptr, own);
    if (kernel) {
      own.launch(MlpForward{pass.network_pass(features, *kernel), outputs.from(first)});
    } else if (!network_) {
      own.launch(UnpackRows{features, outputs.from(first)});
    } else if (pass.is_wide) {
      wide_forward({pass.network_pass(features), outputs.from(first)}, pass.context(), own);
    } else if (!pass.general_network().forward(SampleMatrix::of(features), outputs.from(first),
                                               own)) {
      layered_forward({pass.network_pass(features), outputs.from(first)}, network_->n_hidden_layers,
                      own);
    }
  }
}

void Module::activations(const Inputs& in, int layer, const Array& out, Scratch scratch) const {
  if (out.view.size() == 0) return;
  const Pass pass(*this, in, scratch);
  const Rows outputs = use_rows(out, scratch.call());
  const Features features = pass.place_features(scratch);
  pass.encode({features}, nullptr, scratch);
  if (layer == 0) return scratch.launch(UnpackRows{features, outputs});
  layered_forward({pass.network_pass(features), outputs}, layer - 1, scratch);
}

void Module::backward(const Inputs& in, const Backward& given, const Gradients& out,
                      Scratch scratch) const {
  Call& call = scratch.call();
  float* loss = given.loss.use_if_given<float>(call);
  if (in.inputs.view.size() == 0) {
    clear_if_asked(out, scratch);
    return scratch.launch(FillBytes{loss, loss ? given.loss.bytes() : 0});
  }
  const Pass pass(*this, in, scratch);
  const Rows targets = use_rows(given.targets, call);
  if (!network_) {
    clear_if_asked(out, scratch);
    if (!pass.needs_feature_gradient(out)) return;
    const DType exact = computed_type(targets.values.dtype == DType::f16 ? DType::f16 : DType::f32,
                                      scratch.stream().device);
    const Features gradient = take_features(scratch, exact, pass.rows, pass.columns());
    scratch.launch(PackRows{targets, gradient, 0});
    return pass.encode_backward({gradient}, nullptr, out, scratch);
  }

  const Objective objective{given.loss_type, targets.values,
                            given.densities.use_if_given<float>(call),
                            1 / static_cast<float>(pass.rows * n_outputs())};
  float* weight_gradient = out.params.use_if_given<float>(call);
  const bool trains_encoding = out.params && encoding_->n_params();
  const SampleMatrix direct = pass.direct_inputs(scratch.stream().device);
  // tiny-cuda-nn's shapes have a kernel that evaluates the loss too.
  const bool fuses_loss =
      given.loss_type != LossType::external && has_built_in_kernel(*network_, pass.dtype);
  if (direct && !fuses_loss) {
    clear_if_asked(out, scratch);
    const SampleMatrix of_inputs = SampleMatrix::of(use_rows(out.inputs, call));
    if (pass.general_network().backward(direct, objective, {of_inputs, weight_gradient, loss},
                                        scratch))
      return;
  }
  // A kernel that encodes sums the encoding's gradient in no fixed order.
  const auto kernel =
      pass.fused_kernel({true, !in.context && !(trains_encoding && out.deterministic),
                         given.loss_type, trains_encoding, static_cast<bool>(out.inputs)},
                        scratch.stream().device);
  const bool network_clears = kernel && !kernel->plan.encodes && scratch.stream().device.is_gpu();
  if (!network_clears) clear_if_asked(out, scratch);
  if (kernel && kernel->plan.encodes) {
    MlpBackward op{
        pass.encoding_network_pass(*kernel, scratch), objective, {}, weight_gradient, loss};
    return pass.with_encoding_gradients(out, scratch, [&](const EncodingGradients& gradients) {
      op.encoder.param_gradient = gradients.params;
      op.encoder.input_gradient = gradients.inputs;
      scratch.launch(op);
    });
  }

  const Features features = pass.place_features(scratch);
  if (!pass.context()) pass.encode({features}, nullptr, scratch);
  Features gradient{};
  if (pass.needs_feature_gradient(out)) {
    const DType dtype = pass.dtype == DType::f16 ? DType::f16 : DType::f32;
    gradient = (!pass.context() || pass.is_wide) && dtype == pass.dtype
                   ? features
                   : take_features(scratch, dtype, pass.rows, pass.columns());
    if (dtype == DType::f16)
      gradient.warp_tile_scales = scratch.take_floats(gradient.n_warp_tiles());
  }
  const MlpBackward op{pass.network_pass(features, kernel.value_or(MlpKernel{})),
                       objective,
                       gradient,
                       weight_gradient,
                       loss,
                       network_clears && out.clears_params ? n_params() : 0};
  if (kernel) {
    scratch.launch(op);
  } else if (pass.is_wide) {
    wide_backward(op, pass.context(), scratch);
  } else if (!pass.general_network().backward(SampleMatrix::of(features), objective,
                                              {SampleMatrix::of(gradient), weight_gradient, loss},
                                              scratch)) {
    layered_backward(op, scratch);
  }
  // The fused network's last kernel only reduces the weight gradient, so the encoding's backward
  // pass may overlap it.
  if (gradient) pass.encode_backward({gradient}, nullptr, out, scratch, kernel && weight_gradient);
}

// Features are f32: slopes span a wider range than f16 holds, and no single scale suits them all.
void Module::second_order(const Inputs& in, const SecondOrder& given, const Gradients& out,
                          Scratch scratch) const {
  clear_if_asked(out, scratch);
  if (in.inputs.view.size() == 0) return;
  Call& call = scratch.call();
  const Pass pass(*this, in, scratch);
  const float* direction =
      as_floats(given.direction.use_reals(call), pass.n_input_values(), scratch);
  const Rows gradient = use_rows(given.output_gradient, call),
             extra = use_rows(given.extra_gradient, call);
  const Rows output_slopes = use_rows(given.output_slopes, call);
  const DualFeatures features{take_features(scratch, DType::f32, pass.rows, pass.columns()),
                              take_features(scratch, DType::f32, pass.rows, pass.columns())};
  if (network_ || output_slopes) pass.encode(features, direction, scratch);

  if (network_) {
    const MlpSecondOrder op{*network_,     pass.network_pass({}).weights,
                            features,      pass.needs_feature_gradient(out),
                            gradient,      extra,
                            output_slopes, out.params.use_if_given<float>(call)};
    if (!pass.general_network().second_order(op, scratch)) second_order_of_network(op, scratch);
  } else {
    if (output_slopes) scratch.launch(UnpackRows{features.slopes, output_slopes});
    scratch.launch(PackRows{gradient, features.values, 0});
    extra ? scratch.launch(PackRows{extra, features.slopes, 0})
          : fill_features(features.slopes, 0, scratch.stream());
  }
  if (pass.needs_feature_gradient(out)) pass.encode_backward(features, direction, out, scratch);
}

}  // namespace pixvox::fields
