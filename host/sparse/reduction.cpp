#include "reduction.h"

namespace pixvox::sparse {
namespace {

constexpr int64_t terms_per_thread = 32;

int64_t most_links(const RowMap& map) { return map.n_offsets() * map.n_in(); }

}  // namespace

int64_t splits_for(const Links& links, int64_t n_links) {
  if (links.is_table() || links.n_rows == 0) return 1;
  return greater<int64_t>(1, n_links / links.n_rows / terms_per_thread);
}

Partials take_partials(const ReduceRows& op, int64_t splits, Scratch& scratch) {
  if (splits == 1) return {nullptr, nullptr, 1};
  const int64_t count = op.links.n_rows * splits * op.channels;
  void* values = scratch.take(count * arithmetic_size(op.dtype));
  return {values, static_cast<int32_t*>(scratch.take(op.winners ? count * sizeof(int32_t) : 0)),
          splits};
}

void merge_partials(ReduceRows op, Partials from, Scratch scratch) {
  for (; from.splits > 1; from = op.partials) {
    op.partials = take_partials(op, divide_up(from.splits, terms_per_thread), scratch);
    scratch.launch(MergePartials{op, from});
  }
}

void launch_reduction(ReduceRows op, int64_t n_links, Scratch scratch) {
  op.partials = take_partials(op, splits_for(op.links, n_links), scratch);
  scratch.launch(op);
  merge_partials(op, op.partials, scratch);
}

void sum_columns(const Array& in, const Array& out, Scratch scratch) {
  const int64_t rows = in.view.shape[0];
  ReduceRows op = reduction_of(Links::all(rows), in, out, scratch);
  op.partials = take_partials(op, greater<int64_t>(2, splits_for(op.links, rows)), scratch);
  scratch.launch(op);
  op.dtype = out.view.dtype;
  merge_partials(op, op.partials, scratch);
}

void reduce(const RowMap& map, Reduction mode, const Array& in, const Array& out,
            const Array& winners, Scratch scratch) {
  if (mode == Reduction::sum && map.is_table() && map.n_offsets() == 1)
    return gather(map, in, out, scratch);
  ReduceRows op = reduction_of(map.links(scratch), in, out, scratch);
  op.winners = scratch.use<int32_t>(winners);
  if (mode == Reduction::mean) op.counts = map.counts(scratch);
  launch_reduction(op, most_links(map), scratch);
}

void reduce_backward(const RowMap& map, Reduction mode, const Array& out_gradient,
                     const Array& winners, const Array& in_gradient, Scratch scratch) {
  const RowMap back = map.reversed();
  if (mode == Reduction::sum) return reduce(back, mode, out_gradient, in_gradient, {}, scratch);
  ReduceRows op = reduction_of(back.links(scratch), out_gradient, in_gradient, scratch);
  op.source_winners = scratch.use<int32_t>(winners);
  if (mode == Reduction::mean) op.source_counts = map.counts(scratch);
  launch_reduction(op, most_links(back), scratch);
}

void share_maxima(const RowMap& map, const Array& in, const Array& out, const Array& out_gradient,
                  const Array& in_gradient, Scratch scratch) {
  scratch.launch(ShareMaxima{map.reversed().links(scratch), in.view.dtype, in.view.shape[1],
                             scratch.use(in), scratch.use(out), scratch.use(out_gradient),
                             scratch.use(in_gradient)});
}

}  // namespace pixvox::sparse
