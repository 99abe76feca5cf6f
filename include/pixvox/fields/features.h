#pragma once

#include "pixvox/core/dual.h"
#include "pixvox/core/operation.h"
#include "pixvox/core/real.h"

namespace pixvox::fields {

// What an encoding hands to a network, or the gradient that comes back: a row for each sample,
// stored as [columns / 2][pitch][2]. A grid level writes its pair of columns contiguously, and a
// warp reads tensor-core fragments from it with 16-byte loads and no shuffle.
struct Features {
  static constexpr int slab_rows = 32;

  Reals values;
  int64_t rows;
  int64_t pitch;  // at least the rows, in whole slabs; the rows beyond hold anything
  int columns;
  // Null, or a factor for each slab by which the stored values are too small. It lets gradients of
  // any magnitude travel in f16.
  float* slab_scales;
  int first_column = 0;  // of `values`, where this is a part of wider features
  int slab_stride = 2 * slab_rows;

  PIXVOX_SHARED static Features shaped(DType dtype, int64_t rows, int columns) {
    return {{nullptr, dtype}, rows, round_up(rows, slab_rows), columns, nullptr};
  }

  // Each slab whole, before the next. A warp that wants all columns then stays on one page of
  // memory; across hundreds of long columns it would wait on address translation. Only `offset`
  // applies.
  PIXVOX_SHARED static Features slab_by_slab(DType dtype, int64_t rows, int columns) {
    return {{nullptr, dtype}, rows, slab_rows, columns, nullptr, 0, columns * slab_rows};
  }

  PIXVOX_SHARED explicit operator bool() const { return values.data; }
  PIXVOX_SHARED int64_t n_slabs() const { return divide_up(rows, slab_rows); }
  PIXVOX_SHARED int64_t n_values() const {
    return greater(pitch, round_up(rows, slab_rows)) * round_up(columns, 2);
  }
  PIXVOX_SHARED int64_t bytes() const { return n_values() * values.value_bytes(); }

  PIXVOX_SHARED int64_t offset(int64_t row, int column) const {
    column += first_column;
    return (row >> 5) * slab_stride + ((column >> 1) * pitch + (row & 31)) * 2 + (column & 1);
  }

  // Row i of the column lies 2 * i elements on.
  template <class T>
  PIXVOX_SHARED T* column(int index) const {
    return static_cast<T*>(values.data) + offset(0, index);
  }

  PIXVOX_SHARED float scale(int64_t row) const {
    return slab_scales ? slab_scales[static_cast<uint64_t>(row) / slab_rows] : 1.f;
  }

  // Without the scale.
  PIXVOX_SHARED float get(int64_t row, int column) const { return values[offset(row, column)]; }
  PIXVOX_SHARED void set(int64_t row, int column, float value) const {
    values.set(offset(row, column), value);
  }

  PIXVOX_SHARED Features part(int begin, int count) const {
    return {values, rows, pitch, count, slab_scales, first_column + begin, slab_stride};
  }

  // `begin` is a whole number of slabs.
  PIXVOX_SHARED Features run_of_rows(int64_t begin, int64_t count) const {
    return {values.from(begin / slab_rows * slab_stride),
            count,
            pitch,
            columns,
            slab_scales ? slab_scales + begin / slab_rows : nullptr,
            first_column,
            slab_stride};
  }
};

// The power of two that brings the largest of some gradients to [16, 32). That leaves f16 a factor
// of 2,000 to grow by through the layers, and it replaces a loss scale.
PIXVOX_SHARED int gradient_exponent(float largest) { return lesser(4 - exponent_of(largest), 120); }

// A row-major matrix, as callers hold their batches.
struct Rows {
  Reals values;
  int columns;

  PIXVOX_SHARED explicit operator bool() const { return values.data; }
  PIXVOX_SHARED Rows from(int64_t row) const { return {values.from(row * columns), columns}; }
};

// Fills all columns of `to`, with `padding` in those that `from` lacks.
struct PackRows {
  Rows from;
  Features to;
  float padding;
};
PIXVOX_OPERATION(PackRows);

// Fills `to` from the leading columns, with their scales applied.
struct UnpackRows {
  Features from;
  Rows to;
};
PIXVOX_OPERATION(UnpackRows);

}  // namespace pixvox::fields
