// The passes over features. Arrays are contiguous, on the stream's device, and already checked;
// results are the caller's to allocate. An absent result is not computed.
#pragma once

#include "pixvox/sparse/convolution.h"
#include "pixvox/sparse/row_map.h"

namespace pixvox::sparse {

// `map` is a table with one offset. The rows may have any shape and dtype.
void gather(const RowMap& map, const Array& in, const Array& out, Scratch scratch);
// `count` columns of `from`, from `first` on, go to the columns of `to` from `at` on.
void copy_columns(const Array& from, int64_t first, const Array& to, int64_t at, int64_t count,
                  Scratch scratch);
void merge_labels(const RowMap& kept, const RowMap& owners, const Array& labels, uint64_t mixed,
                  const Array& out, Scratch scratch);

enum class Reduction { sum, mean, max };

// `winners` is the argmax, for `max` alone: int32, and shaped as `out`. A map's weights apply to
// sums.
void reduce(const RowMap& map, Reduction mode, const Array& in, const Array& out,
            const Array& winners, Scratch scratch);
void reduce_backward(const RowMap& map, Reduction mode, const Array& out_gradient,
                     const Array& winners, const Array& in_gradient, Scratch scratch);
// The other rule for a maximum's gradient: every tied input gets all of it.
void share_maxima(const RowMap& map, const Array& in, const Array& out, const Array& out_gradient,
                  const Array& in_gradient, Scratch scratch);

struct Layer {
  Array in, weight, bias;
  bool has_outputs_first = false;  // the weight is [outputs, offsets, inputs]
};

void convolve(const RowMap& map, const Layer& layer, Nonlinearity rectifier, bool allows_tf32,
              const Array& out, Scratch scratch);
// The input's gradient is written last, so it may take the input's place.
void convolve_backward(const RowMap& map, const Layer& layer, const Array& out_gradient,
                       bool allows_tf32, const Layer& gradients, Scratch scratch);
void convolve_channels(const RowMap& map, const Layer& layer, const Array& out, Scratch scratch);
void convolve_channels_backward(const RowMap& map, const Layer& layer, const Array& out_gradient,
                                const Layer& gradients, Scratch scratch);

// A map that does not exist leaves the rows as they are.
struct Operands {
  Operator op;
  Array left, right;
  RowMap left_rows, right_rows;
};
void combine(const Operands& operands, const Array& out, Scratch scratch);
void combine_backward(const Operands& operands, const Array& out_gradient,
                      const Array& left_gradient, const Array& right_gradient, Scratch scratch);
void activate(Nonlinearity kind, const Array& in, const Array& out_gradient, const Array& out,
              Scratch scratch);

// All but the features are in the arithmetic type.
struct Norm {
  RowMap group_of_row;  // does not exist for batch norm
  Layer layer;
  Array statistics;  // [groups, 2, channels], written by the forward pass
  bool is_training;
  double epsilon, momentum;
  Array running_mean, running_variance;
};
void normalize(const Norm& norm, const Array& out, Scratch scratch);
void normalize_backward(const Norm& norm, const Array& out_gradient, const Layer& gradients,
                        Scratch scratch);

}  // namespace pixvox::sparse
