// A register-blocked matrix product for operands that already fit in cache.
#pragma once

#include "pixvox/core/scalar.h"
#include "simd.h"

namespace pixvox::cpu {

// The left operand is read an element at a time, so it may be transposed for free.
template <class Real>
struct Strided {
  const Real* data;
  int row_stride;
  int column_stride;
};

namespace detail {

template <int Lanes, int Rows, int Vectors, class Real, class Finish>
void multiply_block(Strided<std::type_identity_t<Real>> left, const Real* right, int right_stride,
                    int depth, int row, int column, const Finish& finish) {
  Vector<Lanes, Real> sums[Rows][Vectors] = {};
  const Real* a = left.data + row * left.row_stride;
  const Real* b = right + column;
#pragma GCC unroll 2
  for (int k = 0; k < depth; ++k, a += left.column_stride, b += right_stride) {
    PIXVOX_UNROLL
    for (int i = 0; i < Rows; ++i) {
      PIXVOX_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] += a[i * left.row_stride] * reinterpret_cast<const Vector<Lanes, Real>*>(b)[j];
      }
    }
  }
  PIXVOX_UNROLL
  for (int i = 0; i < Rows; ++i) {
    PIXVOX_UNROLL
    for (int j = 0; j < Vectors; ++j) finish(row + i, column + j * Lanes, sums[i][j]);
  }
}

// Six rows of two vectors are twelve sums, which leaves AVX2 just enough registers for operands.
template <int Lanes, int Vectors, class Real, class Finish>
void multiply_panel(Strided<std::type_identity_t<Real>> left, const Real* right, int right_stride,
                    int rows, int depth, int column, const Finish& finish) {
  int row = 0;
  for (; row + 6 <= rows; row += 6) {
    multiply_block<Lanes, 6, Vectors>(left, right, right_stride, depth, row, column, finish);
  }
  for (; row + 4 <= rows; row += 4) {
    multiply_block<Lanes, 4, Vectors>(left, right, right_stride, depth, row, column, finish);
  }
  for (; row < rows; ++row) {
    multiply_block<Lanes, 1, Vectors>(left, right, right_stride, depth, row, column, finish);
  }
}

}  // namespace detail

// Calls finish(row, column, vector) for each vector of left[rows x depth] * right[depth x columns].
// `columns` is a multiple of Lanes.
template <int Lanes, class Real, class Finish>
void multiply(Strided<std::type_identity_t<Real>> left, const Real* right, int right_stride,
              int rows, int depth, int columns, const Finish& finish) {
  int column = 0;
  for (; column + 2 * Lanes <= columns; column += 2 * Lanes) {
    detail::multiply_panel<Lanes, 2>(left, right, right_stride, rows, depth, column, finish);
  }
  if (column < columns) {
    detail::multiply_panel<Lanes, 1>(left, right, right_stride, rows, depth, column, finish);
  }
}

// A number of columns that every vector width divides.
inline int padded(int columns) { return round_up(columns, 16); }

// sums[row_of(i)] += (left * right)[i], where `right` and `sums` have rows of `columns`.
template <class Real, class RowOf>
void multiply_add(Strided<Real> left, const Real* right, int rows, int depth, int columns,
                  Real* sums, RowOf row_of) {
  vectorised([&](auto floats) {
    constexpr int lanes = floats * sizeof(float) / sizeof(Real);
    using Vector = Vector<lanes, Real>;
    multiply<lanes>(left, right, columns, rows, depth, columns,
                    [&](int row, int column, const Vector& product) {
                      *reinterpret_cast<Vector*>(sums + int64_t{row_of(row)} * columns + column) +=
                          product;
                    });
  });
}

}  // namespace pixvox::cpu
