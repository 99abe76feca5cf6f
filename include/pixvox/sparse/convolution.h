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
  bool is_transposed;  // stored as [offsets, outputs, inputs], as the backward pass finds it
  bool is_mirrored;    // the table's line j is offset `offsets - 1 - j`

  // Both are 0 past the last channel.
  template <class Real>
  PIXVOX_SHARED Real at(int line, int input, int output) const {
    if (input >= inputs || output >= outputs) return 0;
    const int64_t offset = is_mirrored ? offsets - 1 - line : line;
    return read<Real>(data, is_transposed ? (offset * outputs + output) * inputs + input
                                          : (offset * inputs + input) * outputs + output);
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

// gradient[j] = the sum over the pairs of offset j of transpose(in[p]) * out_gradient[q]. Each
// offset's pairs are dealt into shares, whose sums are then added in order.
struct WeightGradient {
  Pairs pairs;
  DType dtype;
  bool allows_tf32;
  FeatureRows in, out_gradient;
  void* gradient;
  DType gradient_dtype;
  void* scratch;

  PIXVOX_SHARED int64_t matrix_size() const { return int64_t{in.channels} * out_gradient.channels; }

  template <class Real>
  PIXVOX_SHARED void set(int64_t i, Real value) const {
    if (gradient_dtype == DType::f64) {
      static_cast<double*>(gradient)[i] = value;
    } else {
      Reals{gradient, gradient_dtype}.set(i, value);
    }
  }
};
PIXVOX_OPERATION_WITH_SCRATCH(WeightGradient);

// An offset with n pairs gets ceil(n / length) shares.
struct Shares {
  int32_t length;
  int32_t count;

  // The most even deal into about `wanted` shares, none cut shorter than `shortest`.
  static Shares deal(const Pairs& pairs, int wanted, int32_t shortest) {
    const auto count_for = [&](int32_t length) {
      return Shares{length}.first_of(pairs.starts_on_host, pairs.lines);
    };
    int32_t low = shortest, high = greater(pairs.starts_on_host[pairs.lines], shortest);
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      count_for(middle) <= wanted ? high = middle : low = middle + 1;
    }
    return {low, count_for(low)};
  }

  PIXVOX_SHARED int32_t of_line(const int32_t* starts, int line) const {
    return (static_cast<uint32_t>(starts[line + 1] - starts[line]) + length - 1) / length;
  }
  PIXVOX_SHARED int32_t first_of(const int32_t* starts, int line) const {
    int32_t first = 0;
    for (int earlier = 0; earlier < line; ++earlier) first += of_line(starts, earlier);
    return first;
  }

  // A share takes every `of`-th run of its offset's pairs, from run `number` on. So all shares
  // sweep the rows together, and find each other's rows in the cache.
  struct Share {
    int32_t begin, end, number, of;
  };
  PIXVOX_SHARED Share find(const int32_t* starts, int lines, int32_t share) const {
    Share found = {};
    for (int line = 0; line < lines; ++line) {
      const int32_t here = of_line(starts, line);
      if (share >= 0 && share < here) found = {starts[line], starts[line + 1], share, here};
      share -= here;
    }
    return found;
  }
};

}  // namespace pixvox::sparse
