// The layers of the fused network. A warp takes a slab of 32 samples, and one layer's sums become
// the next layer's left operand without leaving its registers.
#pragma once

#include "../core/mma.cuh"
#include "pixvox/fields/mlp.h"

namespace pixvox::fields {

using gpu::FloatTile;
using gpu::HalfTile;
using gpu::Operand;
using gpu::tile_elements;
using gpu::tile_size;

// Calls visit(tiles across a hidden layer). This is the table of the network's instantiations.
template <class Visit>
void with_hidden_tiles(const MlpShape& shape, Visit&& visit) {
  with_constant<1, 2, 4, 8>(shape.n_neurons / tile_size, visit);
}

// Sixteen columns of a slab.
template <class Tile>
struct Strip {
  static constexpr int n_tiles = Features::slab_rows / tile_size;
  Tile tiles[n_tiles];
};
using HalfStrip = Strip<HalfTile>;
using FloatStrip = Strip<FloatTile>;

__device__ inline void multiply_add(FloatStrip& sums, const HalfStrip& left,
                                    const HalfTile& right) {
#pragma unroll
  for (int m = 0; m < left.n_tiles; ++m) gpu::multiply_add(sums.tiles[m], left.tiles[m], right);
}

__device__ inline HalfStrip to_half(const FloatStrip& strip, float scale = 1) {
  return {gpu::to_half(strip.tiles[0], scale), gpu::to_half(strip.tiles[1], scale)};
}

__device__ inline HalfStrip relu_to_half(const FloatStrip& sums) {
  HalfStrip result;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float* pair = sums.tiles[i / 4].values + i % 4 * 2;
    uint32_t& packed = result.tiles[i / 4].quadrants[i % 4];
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(pair[1]), "f"(pair[0]));
#else
    packed = gpu::bits_of(__floats2half2_rn(relu(pair[0]), relu(pair[1])));
#endif
  }
  return result;
}

struct ActivatedStrip {
  HalfStrip values;
  HalfStrip slopes;
};

// Any hidden activation but ReLU. One copy serves all the unrolled layers.
static __device__ __noinline__ ActivatedStrip activate(Activation activation, FloatStrip strip) {
  FloatStrip slopes;
  const auto apply_if = [&]<Activation Kind>() {
    if (activation != Kind) return;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const Dual result = activate(Kind, strip.tiles[i / 8].values[i % 8]);
      strip.tiles[i / 8].values[i % 8] = result.value;
      slopes.tiles[i / 8].values[i % 8] = result.slope;
    }
  };
  [&]<int... Kinds>(std::integer_sequence<int, Kinds...>) {
    (apply_if.template operator()<Activation{Kinds}>(), ...);
  }(std::make_integer_sequence<int, static_cast<int>(Activation::silu) + 1>{});
  return {to_half(strip), to_half(slopes)};
}

// A warp's 32 samples. The order of a tile's rows is free, and is chosen so that each lane has four
// consecutive samples: one 16-byte access to a pair of feature columns.
class Slab {
 public:
  __device__ Slab(int64_t index, int64_t all_rows)
      : first_row_(index * Features::slab_rows + gpu::lane() / 4 * 4),
        rows_(lesser<int64_t>(all_rows - first_row_, 4)) {}

  // Rows beyond the batch read as zero.
  __device__ HalfStrip load(const Features& features, int strip) const {
    uint4 low = {}, high = {};
    if (rows_ > 0) {
      low = *address(features, strip, 0);
      high = *address(features, strip, 2);
    }
    return {{{low.x, low.y, high.x, high.y}, {low.z, low.w, high.z, high.w}}};
  }

  // Apart from `load`, so that nothing waits for a load until its values are needed.
  __device__ HalfStrip without_missing_rows(HalfStrip strip) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (row_of(i / 4, i % 4) >= rows_) strip.tiles[i / 4].quadrants[i % 4] = 0;
    }
    return strip;
  }

  __device__ void store(const Features& features, int strip, const HalfStrip& values) const {
    if (rows_ <= 0) return;
    const uint32_t *a = values.tiles[0].quadrants, *b = values.tiles[1].quadrants;
    __stwb(address(features, strip, 0), make_uint4(a[0], a[1], b[0], b[1]));
    __stwb(address(features, strip, 2), make_uint4(a[2], a[3], b[2], b[3]));
  }

 private:
  __device__ static int row_of(int tile, int quadrant) { return 2 * tile + quadrant % 2; }

  __device__ uint4* address(const Features& features, int strip, int quadrant) const {
    const int column = strip * tile_size + gpu::quadrant_column(quadrant);
    return reinterpret_cast<uint4*>(features.column<__half>(column) + 2 * first_row_);
  }

  int64_t first_row_;
  int rows_;  // of this lane's four, how many are in the batch; may be negative
};

// A slab's outputs in f32, as [column][row]. They pass through here so that each lane gets one
// whole sample: activations and losses then cost what the unpadded columns need, in one copy of
// their code.
class OutputColumns {
 public:
  // The padding keeps 16-byte accesses clear of bank conflicts.
  static constexpr int pitch = Features::slab_rows + 4;
  static constexpr int bytes_per_strip = tile_size * pitch * sizeof(float);

  __device__ explicit OutputColumns(void* memory) : values_(static_cast<float*>(memory)) {}

  __device__ float& operator[](int column) const { return values_[column * pitch + gpu::lane()]; }

  __device__ void store(int strip, const FloatStrip& sums) const {
    const float *a = sums.tiles[0].values, *b = sums.tiles[1].values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int v = i / 2 * 4 + i % 2;
      rows_of(column_of(strip, i)) = make_float4(a[v], a[v + 2], b[v], b[v + 2]);
    }
  }

  // Columns from `n_columns` on read as zero.
  __device__ FloatStrip load(int strip, int n_columns) const {
    FloatStrip result;
    float *a = result.tiles[0].values, *b = result.tiles[1].values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int v = i / 2 * 4 + i % 2, column = column_of(strip, i);
      const float4 rows = column < n_columns ? rows_of(column) : float4{};
      a[v] = rows.x, a[v + 2] = rows.y, b[v] = rows.z, b[v + 2] = rows.w;
    }
    return result;
  }

 private:
  // A lane has four rows in each of four columns of a strip.
  __device__ static int column_of(int strip, int i) {
    return strip * tile_size + gpu::quadrant_column(i / 2 * 2) + i % 2;
  }
  __device__ float4& rows_of(int column) const {
    return reinterpret_cast<float4*>(values_ + column * pitch)[gpu::lane() / 4];
  }

  float* values_;
};

// The first strips of a slab's input, fetched while the warp still works on the slab before.
struct Prefetched {
  static constexpr int n_strips = 2;
  HalfStrip strips[n_strips];

  __device__ Prefetched(const Slab& slab, const Features& inputs) {
#pragma unroll
    for (int i = 0; i < n_strips; ++i) {
      strips[i] = i * tile_size < inputs.columns ? slab.load(inputs, i) : HalfStrip{};
    }
  }
};

// Weights are kept as tiles: matrix after matrix, and within one, row of tiles after row.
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

template <class Tiles>
__device__ void stage_weights(const MlpShape& shape, const void* weights, Tiles tiles,
                              int first_warp, int warps) {
  constexpr int in_flight = 4;
  const int n_tiles = shape.n_params() / tile_elements;
  for (int first = first_warp; first < n_tiles; first += in_flight * warps) {
    HalfTile values[in_flight];
#pragma unroll
    for (int i = 0; i < 4 * in_flight; ++i) {
      const int tile = lesser(first + i / 4 * warps, n_tiles - 1);
      values[i / 4].quadrants[i % 4] =
          __ldg(static_cast<const uint32_t*>(weights) + parameter_index(shape, tile, i % 4) / 2);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (first + i * warps < n_tiles) tiles.store(first + i * warps, values[i]);
    }
  }
}

// For networks too large for shared memory. `tiles` has room for all the weights.
void stage_weights_in_memory(const MlpShape& shape, const void* weights, void* tiles, Gpu gpu);

// N is the number of strips in a hidden layer.
template <int N, bool Relu, class Tiles>
class Layers {
 public:
  struct Hidden {
    HalfStrip strips[N];
  };

  __device__ Layers(const MlpShape& shape, Tiles weights)
      : weights_(weights),
        input_strips_(shape.n_inputs / tile_size),
        n_hidden_(shape.n_hidden_layers),
        activation_(shape.activation) {}

  // Returns the last hidden layer. keep(index, strip) sees every strip that feeds a matrix,
  // numbered from the input's first. Unless the activation is ReLU, it also sees the slopes of each
  // hidden strip, under the number of that strip's gradient.
  template <class Keep>
  __device__ Hidden forward(const Slab& slab, const Features& inputs, const Prefetched& prefetched,
                            Keep&& keep) const {
    FloatStrip sums[N] = {};
    const auto add_input = [&](int k, const HalfStrip& loaded) {
      const HalfStrip strip = slab.without_missing_rows(loaded);
      keep(k, strip);
#pragma unroll
      for (int n = 0; n < N; ++n) multiply_add(sums[n], strip, weight(n * input_strips_ + k));
    };
#pragma unroll
    for (int k = 0; k < prefetched.n_strips; ++k) {
      if (k == 0 || k < input_strips_) add_input(k, prefetched.strips[k]);
    }
    for (int k = prefetched.n_strips; k < input_strips_; ++k) add_input(k, slab.load(inputs, k));

    const auto activated = [&](int matrix, int n, const FloatStrip& strip) {
      if constexpr (Relu) {
        return relu_to_half(strip);
      } else {
        const ActivatedStrip result = activate(activation_, strip);
        keep(first_gradient_strip(matrix) + n, result.slopes);
        return result.values;
      }
    };
    Hidden hidden;
#pragma unroll
    for (int n = 0; n < N; ++n) hidden.strips[n] = activated(0, n, sums[n]);
    for (int matrix = 1;; ++matrix) {
#pragma unroll
      for (int n = 0; n < N; ++n) keep(first_strip_into(matrix) + n, hidden.strips[n]);
      if (matrix == n_hidden_) return hidden;
      Hidden next;
#pragma unroll
      for (int n = 0; n < N; ++n) next.strips[n] = activated(matrix, n, product(hidden, matrix, n));
      hidden = next;
    }
  }

  // One strip of the output, before its activation.
  __device__ FloatStrip output(const Hidden& last, int strip) const {
    return product(last, n_hidden_, strip);
  }

  // One strip of the gradient of a matrix's input, from that of its N output strips.
  __device__ FloatStrip back_product(const Hidden& delta, int matrix, int strip) const {
    FloatStrip sums = {};
    const int across = matrix ? N : input_strips_;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      multiply_add(sums, delta.strips[k],
                   transposed_weight(first_tile(matrix) + k * across + strip));
    }
    return sums;
  }

  __device__ HalfTile transposed_weight(int tile) const {
    return weights_.template load<Operand::right, true>(tile);
  }
  __device__ int first_strip_into(int matrix) const {
    return matrix ? input_strips_ + (matrix - 1) * N : 0;
  }
  // The gradients of the matrices' outputs are numbered after all their inputs.
  __device__ int first_gradient_strip(int matrix) const {
    return first_strip_into(n_hidden_ + 1) + matrix * N;
  }
  __device__ int first_tile(int matrix) const { return N * first_strip_into(matrix); }

 private:
  __device__ HalfTile weight(int tile) const {
    return weights_.template load<Operand::right>(tile);
  }

  __device__ FloatStrip product(const Hidden& in, int matrix, int strip) const {
    FloatStrip sums = {};
    const int first = first_tile(matrix) + strip * N;
#pragma unroll
    for (int k = 0; k < N; ++k) multiply_add(sums, in.strips[k], weight(first + k));
    return sums;
  }

  Tiles weights_;
  int input_strips_;
  int n_hidden_;
  Activation activation_;
};

template <bool OnChip>
using TilesIn = std::conditional_t<OnChip, gpu::SharedTiles, gpu::GlobalTiles>;

}  // namespace pixvox::fields
