// What a composite encoding does besides calling its children.
#pragma once

#include "pixvox/core/launch.h"
#include "pixvox/fields/features.h"

namespace pixvox::fields {

enum class Reduction { concatenation, sum, product };

// Adds `count` row-major columns onto the same number of columns of a wider array.
struct AddColumns {
  const float* from;
  int64_t rows;
  int count;
  float* to;
  int to_stride;

  PIXVOX_SHARED void element(int64_t row, int column) const {
    to[row * to_stride + column] += from[row * count + column];
  }
};
PIXVOX_OPERATION(AddColumns);

// The sum or product of children that lie side by side. With `replaced` set, that child's place is
// taken by `replacement`: the product's gradient with respect to it.
struct ReduceFeatures {
  Reduction reduction;
  Features children;
  int n_children;
  int replaced;  // or -1
  Features replacement;
  Features out;

  template <class T>
  PIXVOX_SHARED void element(int64_t row, int column) const {
    const int stride = children.columns / n_children;
    float total = reduction == Reduction::product;
    for (int child = 0; child < n_children; ++child) {
      const T* values = child == replaced ? replacement.column<T>(column)
                                          : children.column<T>(child * stride + column);
      const float value = convert<float>(values[2 * row]);
      total = reduction == Reduction::product ? total * value : total + value;
    }
    out.column<T>(column)[2 * row] = convert<T>(total);
  }
};
PIXVOX_OPERATION(ReduceFeatures);

}  // namespace pixvox::fields
