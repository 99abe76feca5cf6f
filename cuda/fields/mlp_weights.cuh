// Where the fused network reads its weights. Each kind's `matrix` can `load` a right operand.
#pragma once

#include "pixvox/fields/mlp_shape.h"
#include "slab.cuh"

namespace pixvox::fields {

// Tiles are numbered matrix after matrix, and within one, row of tiles after row.
// Returns where this lane's share of a quadrant lies among the row-major parameters.
__device__ inline int parameter_index(const MlpShape& shape, int tile, int quadrant) {
  const bool is_first = tile < shape.offset(1) / tile_elements;
  // All later matrices have the same width, so they can count as one tall matrix.
  const int offset = is_first ? 0 : shape.offset(1);
  const unsigned columns = is_first ? shape.n_inputs : shape.n_neurons;
  const unsigned local = tile - offset / tile_elements, across = columns / tile_size;
  return offset + (local / across * tile_size + gpu::quadrant_row(quadrant)) * columns +
         local % across * tile_size + gpu::quadrant_column(quadrant);
}

class SharedWeights {
 public:
  // The block copies them in.
  __device__ SharedWeights(const MlpShape& shape, const void* weights, void* shared)
      : base_(__cvta_generic_to_shared(shared)) {
    constexpr int in_flight = 4;
    const int n_lines = shape.n_matrix_params() / 8, first_lines = shape.offset(1) / 8;
    for (int first = threadIdx.x; first < n_lines; first += in_flight * blockDim.x) {
      uint4 lines[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const int line = lesser<int>(first + i * blockDim.x, n_lines - 1);
        // All later matrices have the same width, so they can count as one tall matrix.
        const int offset = line < first_lines ? 0 : first_lines;
        const unsigned across = (line < first_lines ? shape.n_inputs : shape.n_neurons) / 8;
        const unsigned quadrant = (line - offset) / 8;
        lines[i] = __ldg(static_cast<const uint4*>(weights) + offset +
                         (quadrant / across * 8 + line % 8) * across + quadrant % across);
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (first + i * blockDim.x < n_lines)
          static_cast<uint4*>(shared)[first + i * blockDim.x] = lines[i];
      }
    }
  }

  __device__ gpu::SharedMatrix matrix(const MlpShape& shape, int index) const {
    constexpr int step = gpu::SharedMatrix::quadrant_bytes;
    return {base_ + 2 * shape.offset(index), shape.columns(index) / 8 * step, step};
  }

 private:
  uint32_t base_;
};

// In global memory: all tiles, and then each of them transposed.
struct StagedWeights {
  struct Matrix {
    const uint4* tiles;
    int across, n_tiles;

    template <Operand, bool Transposed = false>
    __device__ HalfTile load(int row, int column) const {
      return gpu::load_staged(tiles, (Transposed ? n_tiles : 0) + row * across + column);
    }
  };

  const uint4* tiles;

  __device__ Matrix matrix(const MlpShape& shape, int index) const {
    return {tiles + shape.offset(index) / 8, shape.columns(index) / tile_size,
            shape.n_matrix_params() / tile_elements};
  }
};

// The parameters as they are.
struct RowMajorWeights {
  struct Matrix {
    const __half* values;
    int columns;

    template <Operand, bool Transposed = false>
    __device__ HalfTile load(int row, int column) const {
      static_assert(!Transposed);
      HalfTile tile;
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        const int at = (row * tile_size + gpu::quadrant_row(q)) * columns + column * tile_size +
                       gpu::quadrant_column(q);
        tile.quadrants[q] = __ldg(reinterpret_cast<const uint32_t*>(values + at));
      }
      return tile;
    }
  };

  const __half* params;

  __device__ Matrix matrix(const MlpShape& shape, int index) const {
    return {params + shape.offset(index), shape.columns(index)};
  }
};

}  // namespace pixvox::fields
