// A block turns a patch around in shared memory, so that both sides coalesce.
// Floor: one read and one write.
#include "pixvox/fields/features.h"

#include "../core/launch.cuh"
#include "pixvox/core/dtype.h"
#include "pixvox/core/pack.h"

namespace pixvox::fields {
namespace {

constexpr int patch_rows = gpu::default_block_size;
constexpr int patch_columns = 32;

class Patch {
 public:
  __device__ Patch(float (*values)[patch_rows + 1], int64_t all_rows, int row_columns)
      : values_(values),
        first_row_(int64_t{blockIdx.x} * patch_rows),
        first_column_(blockIdx.y * patch_columns),
        rows_(lesser<int64_t>(patch_rows, all_rows - first_row_)),
        columns_(greater(0, lesser(patch_columns, row_columns - first_column_))),
        row_columns_(row_columns) {}

  // visit(offset in the row-major matrix, value in the patch), with a row's threads side by side.
  template <class Visit>
  __device__ void by_rows(Visit&& visit) const {
    const float per_column = 1.f / columns_;
#pragma unroll 8
    for (int i = threadIdx.x; i < rows_ * columns_; i += patch_rows) {
      const int row = (i + 0.5f) * per_column, column = i - row * columns_;
      visit((first_row_ + row) * row_columns_ + first_column_ + column, values_[column][row]);
    }
  }

  // visit(row, first column of a pair, its two values in the patch), with a thread for each row.
  template <class Visit>
  __device__ void by_pairs(int all_columns, Visit&& visit) const {
    if (threadIdx.x >= rows_) return;
#pragma unroll
    for (int column = 0; column < patch_columns; column += 2) {
      if (first_column_ + column >= all_columns) return;
      visit(first_row_ + threadIdx.x, first_column_ + column, values_[column][threadIdx.x],
            values_[column + 1][threadIdx.x]);
    }
  }

 private:
  float (*values_)[patch_rows + 1];
  int64_t first_row_;
  int first_column_, rows_, columns_, row_columns_;
};

template <class From, class To>
__global__ void pack_rows(const PackRows op) {
  __shared__ float values[patch_columns][patch_rows + 1];
  const Patch patch(values, op.to.rows, op.from.columns);
  const From* __restrict__ from = static_cast<const From*>(op.from.values.data);
  patch.by_rows([&](int64_t at, float& value) { value = convert<float>(__ldg(from + at)); });
  __syncthreads();
  patch.by_pairs(op.to.columns, [&](int64_t row, int column, float first, float second) {
    pack_at<2>(op.to.column<To>(column) + 2 * row) = {
        convert<To>(column < op.from.columns ? first : op.padding),
        convert<To>(column + 1 < op.from.columns ? second : op.padding)};
  });
}

template <class From, class To>
__global__ void unpack_rows(const UnpackRows op) {
  __shared__ float values[patch_columns][patch_rows + 1];
  const Patch patch(values, op.from.rows, op.to.columns);
  patch.by_pairs(op.to.columns, [&](int64_t row, int column, float& first, float& second) {
    const auto pair = pack_at<2>(op.from.column<From>(column) + 2 * row);
    first = convert<float>(pair[0]) * op.from.scale(row);
    second = convert<float>(pair[1]) * op.from.scale(row);
  });
  __syncthreads();
  patch.by_rows([&](int64_t at, float value) {
    static_cast<To*>(op.to.values.data)[at] = convert<To>(value);
  });
}

dim3 patches(int64_t rows, int columns) {
  return dim3(divide_up(rows, patch_rows), divide_up(columns, patch_columns));
}

}  // namespace

void run(const PackRows& op, Gpu gpu) {
  with_model_type(op.from.values.dtype, [&]<class From>(From) {
    with_model_type(op.to.values.dtype, [&]<class To>(To) {
      gpu::launch_kernel(pack_rows<From, To>, {patches(op.to.rows, op.to.columns)}, gpu, op);
    });
  });
}

void run(const UnpackRows& op, Gpu gpu) {
  with_model_type(op.from.values.dtype, [&]<class From>(From) {
    with_model_type(op.to.values.dtype, [&]<class To>(To) {
      gpu::launch_kernel(unpack_rows<From, To>, {patches(op.from.rows, op.to.columns)}, gpu, op);
    });
  });
}

}  // namespace pixvox::fields
