// out[q] = bias + the sum over offsets j of in[table[j, q]] * weights[j].
#pragma once

#include "pixvox/sparse/elementwise.h"
#include "pixvox/sparse/tables.h"

namespace pixvox::sparse {

// Rows that a GPU can read 16 bytes at a time: aligned, with zeros from `channels` to `pitch`.
struct FeatureRows {
  const void* data;
  int channels;
  int pitch;  // in elements
};

// An array [offsets, inputs, outputs] of any floating-point dtype, as one pass sees it.
struct Weights {
  const void* data;
  const void* bias;  // optional
  DType dtype;
  int offsets, inputs, outputs;
  int64_t offset_pitch, input_pitch, output_pitch;  // in elements
  bool is_mirrored;  // the table's offset j is the weights' `offsets - 1 - j`

  PIXVOX_SHARED int64_t index_of(int offset, int input, int output) const {
    const int64_t stored = is_mirrored ? offsets - 1 - offset : offset;
    return stored * offset_pitch + input * input_pitch + output * output_pitch;
  }

  // Both are 0 past the last channel.
  template <class Real>
  PIXVOX_SHARED Real at(int offset, int input, int output) const {
    if (input >= inputs || output >= outputs) return 0;
    return read<Real>(data, index_of(offset, input, output));
  }
  template <class Real>
  PIXVOX_SHARED Real bias_at(int output) const {
    return bias && output < outputs ? read<Real>(bias, output) : 0;
  }

  template <class Real>
  PIXVOX_SHARED Real read(const void* values, int64_t i) const {
    if (dtype == DType::f64) return static_cast<const double*>(values)[i];
    return Reals{const_cast<void*>(values), dtype}[i];
  }
};

// The input gradient is the same operation, on the inverse table and with the weights transposed.
struct Convolve {
  Table table;  // for the CPU
  Tiles tiles;  // for a GPU
  DType dtype;
  bool allows_tf32;
  FeatureRows in;
  Weights weights;
  Nonlinearity rectifier;  // none, relu or leaky_relu
  void* out;
  void* scratch;
};
PIXVOX_OPERATION_WITH_SCRATCH(Convolve);

// gradient[j] = the sum over the pairs (p, q) of offset j of transpose(in[p]) * out_gradient[q]. It
// is a split-K product: each offset's pairs are divided into splits, whose partial sums are then
// added in a fixed order.
struct WeightGradient {
  Pairs pairs;
  DType dtype;
  bool allows_tf32;
  FeatureRows in, out_gradient;
  void* gradient;
  DType gradient_dtype;
  bool is_interleaved;  // stored as [channels of `in`, offsets, channels of `out_gradient`]
  void* scratch;

  PIXVOX_SHARED int64_t matrix_size() const { return int64_t{in.channels} * out_gradient.channels; }

  PIXVOX_SHARED int64_t index_of(int offset, int64_t row, int column) const {
    return (is_interleaved ? row * pairs.n_offsets + offset : int64_t{offset} * in.channels + row) *
               out_gradient.channels +
           column;
  }

  template <class Real>
  void set(int offset, int64_t row, int column, Real value) const {
    const int64_t i = index_of(offset, row, column);
    if (gradient_dtype == DType::f64) {
      static_cast<double*>(gradient)[i] = value;
    } else {
      Reals{gradient, gradient_dtype}.set(i, value);
    }
  }
};
PIXVOX_OPERATION_WITH_SCRATCH(WeightGradient);

// An offset with n pairs gets ceil(n / length) splits. `count` is the total over all offsets.
struct Splits {
  int32_t length;
  int32_t count;

  // The least `length`, from `shortest` on, that gives at most `wanted` splits, or else one for
  // each offset that has pairs.
  static Splits balance(const Pairs& pairs, int wanted, int32_t shortest) {
    const auto count_for = [&](int32_t length) {
      return Splits{length}.first_of(pairs.starts_on_host, pairs.n_offsets);
    };
    int32_t low = shortest, high = greater(pairs.starts_on_host[pairs.n_offsets], shortest);
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      count_for(middle) <= wanted ? high = middle : low = middle + 1;
    }
    return {low, count_for(low)};
  }

  PIXVOX_SHARED int32_t of_offset(const int32_t* starts, int offset) const {
    return (static_cast<uint32_t>(starts[offset + 1] - starts[offset]) + length - 1) / length;
  }
  PIXVOX_SHARED int32_t first_of(const int32_t* starts, int offset) const {
    int32_t first = 0;
    for (int earlier = 0; earlier < offset; ++earlier) first += of_offset(starts, earlier);
    return first;
  }

  // The pairs [begin, end) of an offset are cut into runs, and a split takes every `n_splits`-th
  // run from `index` on. So all splits sweep the rows together, and find each other's rows in the
  // cache.
  struct Split {
    int32_t offset, begin, end, index, n_splits;
  };
  PIXVOX_SHARED Split find(const int32_t* starts, int n_offsets, int32_t split) const {
    Split found = {};
    for (int offset = 0; offset < n_offsets; ++offset) {
      const int32_t here = of_offset(starts, offset);
      if (split >= 0 && split < here)
        found = {offset, starts[offset], starts[offset + 1], split, here};
      split -= here;
    }
    return found;
  }
};

}  // namespace pixvox::sparse
