#pragma once

#include "pixvox/core/view.h"

namespace pixvox::fields {

// What an encoding hands to a network, or the gradient that comes back: a row for each sample,
// stored as [columns / 2][pitch][2]. A grid level writes its pair of columns contiguously, and a
// warp reads tensor-core fragments from it with 16-byte loads and no shuffle.
struct Features {
  static constexpr int slab_rows = 32;

  void* data;
  DType dtype;  // f16 or f32
  int64_t rows;
  int64_t pitch;  // rows, rounded up to whole slabs; the rows beyond hold anything
  int columns;
  // Null, or a factor for each slab by which the stored values are too small. It lets gradients of
  // any magnitude travel in f16.
  float* slab_scales;
  int first_column = 0;  // of `data`, where this is a part of wider features

  // Row i of the column lies 2 * i elements on.
  template <class T>
  PIXVOX_SHARED T* column(int index) const {
    index += first_column;
    return static_cast<T*>(data) + (index >> 1) * pitch * 2 + (index & 1);
  }

  PIXVOX_SHARED float scale(int64_t row) const {
    return slab_scales ? slab_scales[static_cast<uint64_t>(row) / slab_rows] : 1.f;
  }

  Features part(int begin, int count) const {
    return {data, dtype, rows, pitch, count, slab_scales, first_column + begin};
  }

  // Rounded up so that what follows is aligned too.
  int64_t bytes() const { return round_up(pitch * round_up(columns, 2) * info(dtype).size, 256); }

  // Columns are numbered as in `data`.
  Matrix matrix() const { return {data, dtype, rows, first_column + columns, 2, 1, 2 * pitch}; }
};

template <class Visit>
void with_feature_type(DType dtype, Visit&& visit) {
  dtype == DType::f16 ? visit(__half{}) : visit(float{});
}

}  // namespace pixvox::fields
