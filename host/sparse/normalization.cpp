#include "pixvox/sparse/normalization.h"

#include "reduction.h"

namespace pixvox::sparse {
namespace {

Links groups_of(const Norm& norm, Scratch scratch) {
  const RowMap& map = norm.group_of_row;
  return map.exists() ? map.reversed().links(scratch) : Links::all(norm.layer.in.view.shape[0]);
}

// Returns [groups, 2, channels].
void* sum_moments(const Norm& norm, const Array& out_gradient, bool has_centre, Scratch& scratch) {
  const Array& in = norm.layer.in;
  const Links groups = groups_of(norm, scratch);
  const int64_t channels = in.view.shape[1], splits = splits_for(groups, groups.n_sources);
  void* moments = scratch.take(norm.statistics.bytes());
  Scratch inner = scratch;
  const ReduceRows folded{groups, norm.statistics.view.dtype, 2 * channels, nullptr, moments};
  const Partials sums =
      splits == 1 ? Partials{moments, nullptr, 1} : take_partials(folded, splits, inner);
  inner.launch(SumMoments{groups, in.view.dtype, channels, inner.use(in), inner.use(out_gradient),
                          has_centre ? inner.use(norm.statistics) : nullptr, sums});
  fold(folded, sums, inner);
  return moments;
}

Normalize normalization(const Norm& norm, const Array& out, Scratch scratch) {
  const Array& in = norm.layer.in;
  const int32_t* group_of_row =
      norm.group_of_row.exists() ? norm.group_of_row.table(scratch).data : nullptr;
  Normalize op{groups_of(norm, scratch),
               group_of_row,
               in.view.dtype,
               in.view.shape[1],
               scratch.use(in),
               scratch.use(norm.statistics),
               scratch.use(norm.layer.weight)};
  op.out = scratch.use(out);
  return op;
}

}  // namespace

void normalize(const Norm& norm, const Array& out, Scratch scratch) {
  SetStatistics statistics{groups_of(norm, scratch),
                           norm.statistics.view.dtype,
                           out.view.shape[1],
                           nullptr,
                           false,
                           scratch.use(norm.statistics),
                           norm.epsilon,
                           norm.momentum};
  if (norm.is_training) {
    // The variance is taken about a first mean, so it survives a mean that dwarfs it.
    statistics.moments = sum_moments(norm, {}, false, scratch);
    scratch.launch(statistics);
    statistics.moments = sum_moments(norm, {}, true, scratch);
    statistics.has_centre = true;
  }
  statistics.running_mean = scratch.use(norm.running_mean);
  statistics.running_variance = scratch.use(norm.running_variance);
  scratch.launch(statistics);
  Normalize op = normalization(norm, out, scratch);
  op.bias = scratch.use(norm.layer.bias);
  scratch.launch(op);
}

void normalize_backward(const Norm& norm, const Array& out_gradient, const Layer& gradients,
                        Scratch scratch) {
  const void* moments = sum_moments(norm, out_gradient, true, scratch);
  Normalize op = normalization(norm, gradients.in, scratch);
  op.out_gradient = scratch.use(out_gradient);
  op.moments = norm.is_training ? moments : nullptr;
  scratch.launch(op);
  scratch.launch(SumNormGradients{op.groups.n_rows, norm.statistics.view.dtype, op.channels,
                                  op.statistics, moments, scratch.use(gradients.weight),
                                  scratch.use(gradients.bias)});
}

}  // namespace pixvox::sparse
