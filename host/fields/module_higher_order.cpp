#include "module_pass.h"
#include "pixvox/fields/layered.h"

namespace pixvox::fields {
namespace {

// An encoding needs a direction of its inputs even if only the parameters move.
const float* floats_or_zeros(const Array& array, int64_t count, Scratch& scratch) {
  if (array) return as_floats(array.use_reals(scratch.call()), count, scratch);
  float* zeros = scratch.take_floats(count);
  scratch.launch(FillBytes{zeros, count * int64_t{sizeof(float)}});
  return zeros;
}

}  // namespace

void Module::higher_order(const Inputs& in, const HigherOrder& given, const Gradients& out,
                          Scratch scratch) const {
  clear_if_asked(out, scratch);
  if (in.inputs.view.size() == 0) return;
  Call& call = scratch.call();
  const Pass pass(*this, in, in.params.view.dtype, scratch);
  const Reals params = as_type(pass.dtype, in.params.use_reals(call), n_params(), scratch);
  Samples samples{.n_dims = n_inputs(),
                  .inputs = as_floats(in.inputs.use_reals(call), pass.n_input_values(), scratch),
                  .level_limit = {in.max_level.use_if_given<float>(call),
                                  in.max_level && in.max_level.view.size() > 1}};
  ParamDirections of_params{};
  for (size_t d = 0; d < given.directions.size(); ++d) {
    const Direction& direction = given.directions[d];
    (d ? samples.second_direction : samples.direction) =
        floats_or_zeros(direction.inputs, pass.n_input_values(), scratch);
    of_params.along[d] = as_type(DType::f32, direction.params.use_reals(call), n_params(), scratch);
  }
  const Jet features = take_jet(scratch, DType::f32, pass.rows, pass.columns(), samples.n_parts());
  const EncodingPass encoding{samples.with_features(features), params.from(n_network_params()),
                              of_params.from(n_network_params())};
  const Rows gradient = use_rows(given.output_gradient, call),
             output_slopes = use_rows(given.output_slopes, call);
  if (network_ || output_slopes) encoding_->forward(encoding, scratch);

  if (network_) {
    layered_higher_order({.shape = *network_,
                          .weights = params,
                          .weight_directions = of_params,
                          .features = features,
                          .wants_feature_gradient = pass.needs_feature_gradient(out),
                          .output_gradient = gradient,
                          .output_slopes = output_slopes,
                          .weight_gradient = out.params.use_if_given<float>(call)},
                         scratch);
  } else {
    if (output_slopes) scratch.launch(UnpackRows{features.last(), output_slopes});
    scratch.launch(PackRows{gradient, features.values, 0});
    clear_slopes(features, scratch.stream());
  }
  if (!pass.needs_feature_gradient(out)) return;
  pass.with_encoding_gradients(out, scratch, [&](const EncodingGradients& gradients) {
    encoding_->backward(encoding, gradients, scratch);
  });
}

}  // namespace pixvox::fields
