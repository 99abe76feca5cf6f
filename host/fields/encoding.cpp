#include "pixvox/fields/encoding.h"

#include "pixvox/core/matrix.h"

namespace pixvox::fields {
namespace {

// The pass with the parameters replaced by their direction `d`. Only the other direction is left.
EncodingPass differentiated_by_params(const EncodingPass& pass, int d) {
  const Samples& samples = pass.samples;
  const Jet jet = samples.jet();
  return {{samples.n_dims, samples.inputs, d ? samples.direction : samples.second_direction,
           samples.level_limit, jet[0], jet[d ? 1 : 2]},
          pass.param_directions.along[d]};
}

}  // namespace

int checked_width(int64_t width) {
  if (width > max_feature_columns) {
    fail(ErrorKind::config, "the encoding has ", width, " outputs; expected at most ",
         max_feature_columns);
  }
  return width;
}

Features take_features(Scratch& scratch, DType dtype, int64_t rows, int columns) {
  Features features = Features::shaped(dtype, rows, columns);
  features.values.data = scratch.take(features.bytes());
  return features;
}

Jet take_jet(Scratch& scratch, DType dtype, int64_t rows, int columns, int n_parts) {
  Jet jet{take_features(scratch, dtype, rows, columns), n_parts};
  for (int part = 1; part < n_parts; ++part)
    jet.slopes[part - 1] = scratch.take(jet.values.bytes());
  return jet;
}

// Columns are numbered as in the whole features.
Matrix as_matrix(const Features& features) {
  return {features.values.data,
          features.values.dtype,
          features.rows,
          features.first_column + features.columns,
          2,
          1,
          2 * features.pitch};
}

void fill_features(const Features& features, float value, const Stream& stream) {
  const int first = features.first_column;
  const bool is_contiguous = first % 2 == 0 && features.columns % 2 == 0;
  if (value == 0 && is_contiguous) {
    return launch(FillBytes{features.values.from(features.offset(0, 0)).data, features.bytes()},
                  stream);
  }
  launch(FillColumns{as_matrix(features), first, first + features.columns, value}, stream);
}

void clear_slopes(const Jet& jet, const Stream& stream) {
  for (int part = 1; part < jet.n_parts; ++part) fill_features(jet[part], 0, stream);
}

void fill_features(const Samples& samples, float value, const Stream& stream) {
  fill_features(samples.features, value, stream);
  clear_slopes(samples.jet(), stream);
}

void add_moving_params(const Encoding& linear, const EncodingPass& pass, Scratch scratch) {
  for (int d = 0; d < Jet::max_directions; ++d) {
    if (!pass.param_directions.along[d].data) continue;
    Scratch own = scratch;
    const Jet out = pass.samples.jet();
    const Jet term =
        take_jet(own, DType::f32, out.values.rows, out.values.columns, out.n_parts / 2);
    EncodingPass lower = differentiated_by_params(pass, d);
    lower.samples = lower.samples.with_features(term);
    linear.forward(lower, own);
    own.launch(AddFeatures{term[0], out[1 << d]});
    if (term.n_parts > 1) own.launch(AddFeatures{term.last(), out.last()});
  }
}

void add_moving_params(const Encoding& linear, const EncodingPass& pass, float* input_gradient,
                       Scratch scratch) {
  const int64_t rows = pass.samples.features.rows;
  const int n_dims = pass.samples.n_dims;
  for (int d = 0; d < Jet::max_directions; ++d) {
    if (!pass.param_directions.along[d].data) continue;
    Scratch own = scratch;
    float* term = own.take_floats(rows * n_dims);
    linear.backward(differentiated_by_params(pass, d), {.inputs = term}, own);
    own.launch(AddColumns{term, rows, n_dims, input_gradient, n_dims});
  }
}

}  // namespace pixvox::fields
