// Converts between a row-major matrix and Features. A block transposes a tile of 256 rows and 32
// columns through shared memory, so that reads and writes both coalesce.
#include "pixvox/fields/features.h"

#include "../core/launch.cuh"
#include "pixvox/core/dtype.h"
#include "pixvox/core/pack.h"

namespace pixvox::fields {
namespace {

constexpr int tile_rows = gpu::default_block_size;
constexpr int tile_columns = 32;

class TransposeTile {
 public:
  __device__ TransposeTile(float (*values)[tile_rows + 1], int64_t all_rows, int row_columns)
      : values_(values),
        first_row_(int64_t{blockIdx.x} * tile_rows),
        first_column_(blockIdx.y * tile_columns),
        rows_(lesser<int64_t>(tile_rows, all_rows - first_row_)),
        columns_(greater(0, lesser(tile_columns, row_columns - first_column_))),
        row_columns_(row_columns) {}

  // Calls visit(offset in the row-major matrix, value in the tile). Neighbouring threads take
  // neighbouring values of a row.
  template <class Visit>
  __device__ void by_rows(Visit&& visit) const {
    const float per_column = 1.f / columns_;
#pragma unroll 8
    for (int i = threadIdx.x; i < rows_ * columns_; i += tile_rows) {
      const int row = (i + 0.5f) * per_column, column = i - row * columns_;
      visit((first_row_ + row) * row_columns_ + first_column_ + column, values_[column][row]);
    }
  }

  // Calls visit(row, first column of a pair, its two values in the tile). A thread takes one row.
  template <class Visit>
  __device__ void by_pairs(int all_columns, Visit&& visit) const {
    if (threadIdx.x >= rows_) return;
#pragma unroll
    for (int column = 0; column < tile_columns; column += 2) {
      if (first_column_ + column >= all_columns) return;
      visit(first_row_ + threadIdx.x, first_column_ + column, values_[column][threadIdx.x],
            values_[column + 1][threadIdx.x]);
    }
  }

 private:
  float (*values_)[tile_rows + 1];
  int64_t first_row_;
  int first_column_, rows_, columns_, row_columns_;
};

// to[row, column] = from[row, column], or `padding` beyond from's columns.
// A block takes one tile. Floor: one read and one write.
template <class From, class To>
__global__ void pack_rows(const PackRows op) {
  __shared__ float values[tile_columns][tile_rows + 1];
  const TransposeTile tile(values, op.to.rows, op.from.columns);
  const From* __restrict__ from = static_cast<const From*>(op.from.values.data);
  tile.by_rows([&](int64_t at, float& value) { value = convert<float>(__ldg(from + at)); });
  __syncthreads();
  tile.by_pairs(op.to.columns, [&](int64_t row, int column, float first, float second) {
    pack_at<2>(op.to.column<To>(column) + 2 * row) = {
        convert<To>(column < op.from.columns ? first : op.padding),
        convert<To>(column + 1 < op.from.columns ? second : op.padding)};
  });
}

// to[row, column] = scale(row) * from[row, column].
// A block takes one tile. Floor: one read and one write.
template <class From, class To>
__global__ void unpack_rows(const UnpackRows op) {
  __shared__ float values[tile_columns][tile_rows + 1];
  const TransposeTile tile(values, op.from.rows, op.to.columns);
  tile.by_pairs(op.to.columns, [&](int64_t row, int column, float& first, float& second) {
    const auto pair = pack_at<2>(op.from.column<From>(column) + 2 * row);
    first = convert<float>(pair[0]) * op.from.scale(row);
    second = convert<float>(pair[1]) * op.from.scale(row);
  });
  __syncthreads();
  tile.by_rows([&](int64_t at, float value) {
    static_cast<To*>(op.to.values.data)[at] = convert<To>(value);
  });
}

// Either copy, for rows of 16-bit values that fit in one tile and need no conversion. A pair of
// columns moves as one word, and a thread issues all its loads before it uses one.
// A block takes 256 rows, which are contiguous in `matrix`. Floor: one read and one write.
template <bool Packs>
__global__ void __launch_bounds__(tile_rows)
    copy_pairs(uint32_t* matrix, int n_pairs, uint32_t* features, int64_t pitch, int64_t all_rows) {
  constexpr int max_pairs = tile_columns / 2;
  // Row-major, with a spare word after each 32 so that a column spreads over the banks.
  __shared__ uint32_t tile[max_pairs * tile_rows / 32 * 33];
  const int64_t first_row = int64_t{blockIdx.x} * tile_rows;
  matrix += first_row * n_pairs;
  features += first_row + threadIdx.x;
  // A partial tile is copied directly, so that whole ones need no bounds checks.
  if (first_row + tile_rows > all_rows) {
    if (first_row + threadIdx.x >= all_rows) return;
#pragma unroll 4
    for (int k = 0; k < n_pairs; ++k) {
      uint32_t *in_matrix = matrix + threadIdx.x * n_pairs + k, *in_features = features + k * pitch;
      *(Packs ? in_features : in_matrix) = __ldg(Packs ? in_matrix : in_features);
    }
    return;
  }
  // visit(k, this thread's k-th word of the matrix or of the features, its place in the tile)
  const auto for_each_word = [&](bool of_matrix, auto&& visit) {
#pragma unroll
    for (int k = 0; k < max_pairs; ++k) {
      const unsigned i = of_matrix ? threadIdx.x + k * tile_rows : threadIdx.x * n_pairs + k;
      visit(k, of_matrix ? matrix + threadIdx.x + k * tile_rows : features + k * pitch,
            tile[i + i / 32]);
      if (k + 1 == n_pairs) break;
    }
  };
  uint32_t words[max_pairs];
  for_each_word(Packs, [&](int k, uint32_t* from, uint32_t&) { words[k] = __ldg(from); });
  for_each_word(Packs, [&](int k, uint32_t*, uint32_t& staged) { staged = words[k]; });
  __syncthreads();
  for_each_word(!Packs, [&](int, uint32_t* to, uint32_t& staged) { *to = staged; });
}

bool can_copy_pairs(const Rows& matrix, const Features& features) {
  return matrix.values.dtype == features.values.dtype && matrix.values.value_bytes() == 2 &&
         matrix.values.is_aligned_to(4) && matrix.columns == features.columns &&
         matrix.columns % 2 == 0 && matrix.columns <= tile_columns && !features.warp_tile_scales;
}

dim3 blocks_for_tiles(int64_t rows, int columns) {
  return dim3(divide_up(rows, tile_rows), divide_up(columns, tile_columns));
}

template <bool Packs>
void launch_copy_pairs(const Rows& matrix, const Features& features, Gpu gpu) {
  gpu::launch_kernel(copy_pairs<Packs>, {blocks_for_tiles(features.rows, matrix.columns)}, gpu,
                     static_cast<uint32_t*>(matrix.values.data), matrix.columns / 2,
                     reinterpret_cast<uint32_t*>(features.column<uint16_t>(0)), features.pitch,
                     features.rows);
}

}  // namespace

void run(const PackRows& op, Gpu gpu) {
  if (can_copy_pairs(op.from, op.to)) return launch_copy_pairs<true>(op.from, op.to, gpu);
  with_model_type(op.from.values.dtype, [&]<class From>(From) {
    with_model_type(op.to.values.dtype, [&]<class To>(To) {
      gpu::launch_kernel(pack_rows<From, To>, {blocks_for_tiles(op.to.rows, op.to.columns)}, gpu,
                         op);
    });
  });
}

void run(const UnpackRows& op, Gpu gpu) {
  if (can_copy_pairs(op.to, op.from)) return launch_copy_pairs<false>(op.to, op.from, gpu);
  with_model_type(op.from.values.dtype, [&]<class From>(From) {
    with_model_type(op.to.values.dtype, [&]<class To>(To) {
      gpu::launch_kernel(unpack_rows<From, To>, {blocks_for_tiles(op.from.rows, op.to.columns)},
                         gpu, op);
    });
  });
}

}  // namespace pixvox::fields
