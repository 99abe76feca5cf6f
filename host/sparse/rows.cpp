#include "pixvox/sparse/features.h"

namespace pixvox::sparse {
namespace {

int64_t row_bytes(const Array& array) {
  int64_t bytes = info(array.view.dtype).size;
  for (int axis = 1; axis < array.view.ndim; ++axis) bytes *= array.view.shape[axis];
  return bytes;
}

const int32_t* rows_of(const RowMap& map, Scratch scratch) {
  return map.exists() ? map.table(scratch).data : nullptr;
}

Combine combination(const Operands& operands, const Array& result, Scratch scratch) {
  return {operands.op,
          result.view.dtype,
          result.view.shape[0],
          result.view.shape[1],
          scratch.use(operands.left),
          scratch.use(operands.right),
          rows_of(operands.left_rows, scratch),
          rows_of(operands.right_rows, scratch)};
}

}  // namespace

void gather(const RowMap& map, const Array& in, const Array& out, Scratch scratch) {
  const int64_t bytes = row_bytes(in);
  scratch.launch(GatherRows{scratch.use(in), rows_of(map, scratch), scratch.use(out), map.n_out(),
                            bytes, bytes, bytes, bytes});
}

void copy_columns(const Array& from, int64_t first, const Array& to, int64_t at, int64_t count,
                  Scratch scratch) {
  const int64_t size = info(from.view.dtype).size;
  scratch.launch(GatherRows{scratch.use<char>(from) + first * size, nullptr,
                            scratch.use<char>(to) + at * size, from.view.shape[0], count * size,
                            count * size, row_bytes(from), row_bytes(to)});
}

void merge_labels(const RowMap& kept, const RowMap& owners, const Array& labels, uint64_t mixed,
                  const Array& out, Scratch scratch) {
  gather(kept, labels, out, scratch);
  scratch.launch(MergeLabels{labels.view.dtype, labels.view.size(), scratch.use(labels),
                             rows_of(owners, scratch), rows_of(kept, scratch), mixed,
                             scratch.use(out)});
}

void combine(const Operands& operands, const Array& out, Scratch scratch) {
  Combine op = combination(operands, out, scratch);
  op.out = scratch.use(out);
  scratch.launch(op);
}

void combine_backward(const Operands& operands, const Array& out_gradient,
                      const Array& left_gradient, const Array& right_gradient, Scratch scratch) {
  const auto by_result_row = [&](const RowMap& map, const Array& gradient) {
    return map.exists() ? scratch.take_array(out_gradient.shape(), out_gradient.view.dtype)
                        : gradient;
  };
  const Array left = by_result_row(operands.left_rows, left_gradient);
  const Array right = by_result_row(operands.right_rows, right_gradient);
  Combine op = combination(operands, out_gradient, scratch);
  op.out_gradient = scratch.use(out_gradient);
  op.left_gradient = scratch.use(left), op.right_gradient = scratch.use(right);
  scratch.launch(op);
  if (operands.left_rows.exists())
    reduce_backward(operands.left_rows, Reduction::sum, left, {}, left_gradient, scratch);
  if (operands.right_rows.exists())
    reduce_backward(operands.right_rows, Reduction::sum, right, {}, right_gradient, scratch);
}

void activate(Nonlinearity kind, const Array& in, const Array& out_gradient, const Array& out,
              Scratch scratch) {
  scratch.launch(Activate{kind, in.view.dtype, in.view.size(), scratch.use(in),
                          scratch.use(out_gradient), scratch.use(out)});
}

}  // namespace pixvox::sparse
