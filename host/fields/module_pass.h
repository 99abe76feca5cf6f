// What all of a Module's calls have in common.
#pragma once

#include "general_network.h"
#include "pixvox/core/matrix.h"
#include "pixvox/fields/layer.h"
#include "pixvox/fields/module.h"
#include "pixvox/fields/wide_network.h"

namespace pixvox::fields {

// Up to this many rows, the network's kernel reads plain inputs directly, so the call is one
// launch.
inline constexpr int64_t max_unpacked_rows = 1 << 13;

inline DType computed_type(DType params, Device device) {
  return device.is_gpu() ? params : DType::f32;
}

inline void cast(const Reals& from, const Reals& to, int64_t count, const Scratch& scratch) {
  const auto column = [&](const Reals& values) {
    return Matrix{values.data, values.dtype, count, 1, 1, 0, 2};
  };
  scratch.launch(TrimAndCast{column(from), column(to)});
}

// The values themselves if they have that dtype, and else a copy that has.
inline Reals as_type(DType dtype, const Reals& values, int64_t count, Scratch& scratch) {
  if (!values.data || values.dtype == dtype) return {values.data, dtype};
  const Reals copy{scratch.take(count * info(dtype).size), dtype};
  cast(values, copy, count, scratch);
  return copy;
}

inline float* as_floats(const Reals& values, int64_t count, Scratch& scratch) {
  return static_cast<float*>(as_type(DType::f32, values, count, scratch).data);
}

inline Rows use_rows(const Array& array, Call& call) {
  return {array.use_reals(call), array ? static_cast<int>(array.view.shape[1]) : 0};
}

inline void clear_if_asked(const Module::Gradients& out, const Scratch& scratch) {
  if (out.clears_params) clear(out.params, scratch.stream());
}

// The inputs of one call, and the steps that all kinds of call have in common.
class Module::Pass {
 public:
  Pass(const Module& module, const Inputs& in, Scratch& scratch)
      : Pass(module, in, in.params.view.dtype, scratch) {
    convert_params(scratch);
  }

  // This one does not convert the parameters to `precision`; `convert_params` does.
  Pass(const Module& module, const Inputs& in, DType precision, const Scratch& scratch)
      : rows(in.inputs.view.shape[0]),
        dtype(computed_type(precision, scratch.stream().device)),
        is_wide(module.network_ && runs_on_blas(*module.network_, scratch.stream().device)),
        module_(module),
        encoding_(*module.encoding_),
        inputs_(use_rows(in.inputs, scratch.call())),
        params_(in.params.use_reals(scratch.call())),
        level_limit_{in.max_level.use_if_given<float>(scratch.call()),
                     in.max_level && in.max_level.view.size() > 1},
        context_(in.context.use_if_given(scratch.call())) {}

  int64_t rows;
  const DType dtype;
  const bool is_wide;

  void convert_params(Scratch& scratch) {
    params_ = as_type(dtype, params_, module_.n_params(), scratch);
  }

  // The inputs for MlpForward::unpacked, or nothing if the kernel cannot read them directly.
  Rows unpacked_inputs(const MlpKernel& kernel) const {
    const bool can = !kernel.compiled && kernel.plan.weights_on_chip && encoding_.is_plain() &&
                     params_.dtype != DType::bf16;
    return can && rows <= max_unpacked_rows ? inputs_ : Rows{};
  }

  Pass row_range(int64_t first, int64_t count) const {
    Pass run = *this;
    run.rows = count;
    run.inputs_ = inputs_.from(first);
    run.level_limit_ = level_limit_.from(first);
    return run;
  }

  int columns() const { return module_.network_ ? module_.network_->n_inputs : encoding_.width(); }
  // It holds the features, or all of a wide network's activations.
  void* context() const { return context_; }

  Features place_features(Scratch& scratch) const {
    Features features = Features::shaped(dtype, rows, columns());
    features.values.data = context_ && !is_wide ? context_ : scratch.take(features.bytes());
    return features;
  }

  // Nothing unless the network has one of tiny-cuda-nn's shapes, in its precision.
  std::optional<MlpKernel> fused_kernel(const KernelVariant& variant, Device device) const {
    if (!module_.network_ || !module_.network_->is_fusable()) return {};
    if (!device.is_gpu()) return MlpKernel{};
    const MlpKernel kernel =
        dtype == DType::f16 ? module_.fusion_->kernel(variant, rows, device) : MlpKernel{};
    return kernel.plan.warps ? std::optional(kernel) : std::nullopt;
  }

  GeneralNetwork general_network() const {
    return {*module_.fusion_, *module_.network_, params_, rows};
  }

  // The inputs, if the general network is to read them as they are. For a narrow network, packing
  // them as features would take longer than the layers do.
  SampleMatrix direct_inputs(Device device) const {
    if (!module_.network_ || !encoding_.is_plain() || !device.is_gpu()) return {};
    const MlpShape& shape = *module_.network_;
    const bool has_built_in = has_built_in_kernel(shape, dtype);
    const bool is_faster = shape.n_neurons <= (has_built_in ? 64 : max_sequential_width);
    return is_faster && module_.fusion_->compiles(rows, has_built_in) ? SampleMatrix::of(inputs_)
                                                                      : SampleMatrix{};
  }

  MlpPass network_pass(const Features& features, const MlpKernel& kernel = {}) const {
    return {*module_.network_, params_, features, kernel};
  }

  MlpPass encoding_network_pass(const MlpKernel& kernel, Scratch& scratch) const {
    MlpPass pass = network_pass(Features::shaped(dtype, rows, columns()), kernel);
    const EncodingPass encoding = encoding_pass({}, nullptr, scratch);
    pass.encoder = {encoding.samples.inputs, encoding.params, level_limit_};
    return pass;
  }

  void encode(const DualFeatures& out, const float* direction, Scratch scratch) const {
    if (encoding_.is_plain() && !direction) return scratch.launch(PackRows{inputs_, out.values, 1});
    const EncodingPass pass = encoding_pass(out, direction, scratch);
    encoding_.forward(pass, scratch);
  }

  // Calls write(the encoding's gradients). The inputs' gradient is f32 there, and is then cast to
  // the caller's dtype.
  template <class Write>
  void with_encoding_gradients(const Gradients& out, Scratch& scratch, Write&& write) const {
    float* of_params =
        encoding_.n_params() ? out.params.use_if_given<float>(scratch.call()) : nullptr;
    const Reals of_inputs = out.inputs.use_reals(scratch.call());
    const bool needs_cast = of_inputs.data && of_inputs.dtype != DType::f32;
    float* floats =
        needs_cast ? scratch.take_floats(n_input_values()) : static_cast<float*>(of_inputs.data);
    write(EncodingGradients{of_params ? of_params + module_.n_network_params() : nullptr, floats,
                            out.deterministic});
    if (needs_cast) cast({floats, DType::f32}, of_inputs, n_input_values(), scratch);
  }

  void encode_backward(const DualFeatures& gradient, const float* direction, const Gradients& out,
                       Scratch scratch, bool overlaps_previous = false) const {
    if (encoding_.is_plain()) {
      return scratch.launch(UnpackRows{direction ? gradient.slopes : gradient.values,
                                       use_rows(out.inputs, scratch.call())});
    }
    const EncodingPass pass = encoding_pass(gradient, direction, scratch);
    with_encoding_gradients(out, scratch, [&](EncodingGradients gradients) {
      // Inputs that are not f32 were cast by the preceding kernel, so this must wait for it.
      gradients.overlaps_previous = overlaps_previous && inputs_.values.dtype == DType::f32;
      encoding_.backward(pass, gradients, scratch);
    });
  }

  bool needs_feature_gradient(const Gradients& out) const {
    return out.inputs || (out.params && encoding_.n_params());
  }
  int64_t n_input_values() const { return rows * inputs_.columns; }

 private:
  EncodingPass encoding_pass(const DualFeatures& features, const float* direction,
                             Scratch& scratch) const {
    return {{inputs_.columns, as_floats(inputs_.values, n_input_values(), scratch), direction,
             level_limit_, features.values, features.slopes},
            params_.from(module_.n_network_params())};
  }

  const Module& module_;
  const Encoding& encoding_;
  Rows inputs_;
  Reals params_;
  LevelLimit level_limit_;
  void* context_;
};

}  // namespace pixvox::fields
