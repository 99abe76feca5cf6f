// How samples enter and leave the fused network, and where it keeps them in between.
#pragma once

#include "../core/wgmma.cuh"
#include "encoder.cuh"
#include "pixvox/fields/mlp.h"
#include "slab.cuh"

namespace pixvox::fields {

// A slab's strips in shared memory, as four rows of quadrants in a matrix that a team shares.
struct SharedStrips {
  static constexpr bool keeps_signs = false;

  gpu::SharedMatrix matrix;

  __device__ void store(int strip, const HalfStrip& values) const {
    matrix.store(0, strip, values.tiles[0]);
    matrix.store(1, strip, values.tiles[1]);
  }
  __device__ HalfStrip load(int strip) const {
    return {matrix.load<Operand::left>(0, strip), matrix.load<Operand::left>(1, strip)};
  }

  // Each lane can also reach one whole sample. This numbering avoids bank conflicts.
  __device__ static int own_row() { return gpu::lane() % 8 * 4 + gpu::lane() / 8; }
  __device__ __half& own(int column) const {
    auto* line = static_cast<uint4*>(__cvta_shared_to_generic(matrix.base)) + gpu::lane() +
                 (column >> 3) * (matrix.column_stride / 16);
    return static_cast<__half*>(__builtin_assume_aligned(line, 16))[column & 7];
  }
};

struct FeatureStrips {
  Slab slab;
  const Features& features;

  __device__ FeatureStrips(const Features& features, int64_t index)
      : slab(index, features.rows), features(features) {}

  __device__ void store(int strip, const HalfStrip& values) const {
    slab.store(features, strip, values);
  }
  __device__ HalfStrip load(int strip) const { return slab.load(features, strip); }
};

// The same memory as Spill::tiles has it: two slabs at a time, laid out as a SharedMatrix, so that
// a run of strips is one copy away from wgmma. Rows beyond the batch are stored too.
class TiledStrips {
 public:
  static constexpr int slabs = 2, bytes_per_strip = slabs * strip_bytes;

  __device__ TiledStrips(const Features& features, int64_t index)
      : own_(static_cast<uint32_t*>(features.values.data) +
             index / slabs * (features.columns / tile_size * words) + index % slabs * words / 4 +
             gpu::lane()) {}

  __device__ void store(int strip, const HalfStrip& values) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) __stwb(address(strip, i), values.tiles[i / 4].quadrants[i % 4]);
  }
  __device__ HalfStrip load(int strip) const {
    HalfStrip values;
#pragma unroll
    for (int i = 0; i < 8; ++i) values.tiles[i / 4].quadrants[i % 4] = *address(strip, i);
    return values;
  }

  // Starts a bulk copy of `count` strips that the warp has just put in shared memory. Ordinary
  // stores would hold it up for as long as memory takes.
  __device__ void copy_from(const SharedStrips& strips, int first, int count, int to_strip) const {
    gpu::warpgroup::publish_stores();
    __syncwarp();
    if (gpu::lane() < 2 * count) {
      asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(
                       own_ - gpu::lane() + to_strip * words + gpu::lane() * (words / 2)),
                   "r"(strips.matrix.address(0, first) + gpu::lane() * (strip_bytes / 2)),
                   "n"(strip_bytes / 2)
                   : "memory");
    }
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  }

  // Until all but the last few copies have read their strips.
  template <int Pending>
  __device__ static void wait_for_copies() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
    __syncwarp();
  }

  __device__ static gpu::SharedMatrix copied_to(uint32_t base) {
    return {base, gpu::SharedMatrix::quadrant_bytes, bytes_per_strip / 2};
  }

 private:
  static constexpr int words = bytes_per_strip / sizeof(uint32_t);

  __device__ uint32_t* address(int strip, int i) const {
    return own_ + strip * words + i % 4 / 2 * (words / 2) + (i / 4 * 2 + i % 2) * gpu::warp_size;
  }

  uint32_t* own_;
};

// A stash in global memory. All that ReLU's derivative needs stays on chip, as a bit a value.
template <class Memory>
struct SpilledStrips : Memory {
  static constexpr bool keeps_signs = true;

  uint16_t* signs;     // this lane's
  SharedStrips relay;  // if the plan `relays`

  __device__ void store_signs(int index, const HalfStrip& values) const {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      bits |= __hgt2_mask(gpu::pair_of(values.tiles[i / 4].quadrants[i % 4]), __half2{}) &
              0x80000080u >> i;
    signs[index * gpu::warp_size] = __byte_perm(bits, 0, 0x30);
  }

  __device__ HalfStrip where_positive(int index, HalfStrip values) const {
    const uint32_t bits = signs[index * gpu::warp_size];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // Spreads the top bit of each of the two bytes over one half of the word.
      uint32_t mask;
      asm("prmt.b32 %0, %1, 0, 0x9988;" : "=r"(mask) : "r"(bits << i));
      values.tiles[i / 4].quadrants[i % 4] &= mask;
    }
    return values;
  }
};

// Both kinds of input are fetched while the warp still works on the slab before. `begin` makes the
// fetched slab the present one, and `for_each` visits its strips.

template <class Model>
class StoredInput {
 public:
  __device__ StoredInput(const MlpPass& op, const MlpShape& shape, int64_t index)
      : features_(op.inputs), slab_(index, op.inputs.rows), n_strips_(shape.n_inputs / tile_size) {
    fetch(index);
  }

  __device__ void fetch(int64_t index) {
    slab_ = Slab(index, features_.rows);
#pragma unroll
    for (int k = 0; k < n_fetched; ++k)
      fetched_[k] = k < n_strips_ ? slab_.load(features_, k) : HalfStrip{};
  }

  __device__ void begin(int64_t, const SharedStrips&) {}

  template <class Visit>
  __device__ void for_each(const SharedStrips&, Visit&& visit) const {
#pragma unroll
    for (int k = 0; k < n_fetched; ++k) {
      if (k == 0 || k < n_strips_) visit(k, slab_.without_missing_rows(fetched_[k]));
    }
#pragma unroll(Model::is_fixed ? 6 : 1)
    for (int k = n_fetched; k < n_strips_; ++k)
      visit(k, slab_.without_missing_rows(slab_.load(features_, k)));
  }

 private:
  static constexpr int n_fetched = 2;

  const Features& features_;
  Slab slab_;
  int n_strips_;
  HalfStrip fetched_[n_fetched];
};

// A lane encodes one sample into shared memory.
template <class Model>
class EncodedInput {
 public:
  __device__ EncodedInput(const MlpPass& op, const MlpShape&, int64_t index) : op_(op) {
    fetch(index);
  }

  __device__ void fetch(int64_t index) {
    if constexpr (fetches) {
      const int64_t row = lesser(row_of(index), op_.inputs.rows - 1);
#pragma unroll
      for (int d = 0; d < n_dims; ++d) next_[d] = __ldg(op_.encoder.inputs + row * n_dims + d);
    }
  }

  // Rows beyond the batch repeat its last one, and get no gradient.
  __device__ void begin(int64_t index, const SharedStrips& strips) {
#pragma unroll
    for (int d = 0; d < (fetches ? n_dims : 0); ++d) present_[d] = next_[d];
    __syncwarp();
    Encoder::forward(sample(index, nullptr),
                     [&](int column, float value) { strips.own(column) = convert<__half>(value); });
    __syncwarp();
  }

  template <class Visit>
  __device__ void for_each(const SharedStrips& strips, Visit&& visit) const {
#pragma unroll 8
    for (int k = 0; k < Model::input_strips; ++k) visit(k, strips.load(k));
  }

  // `strips` now hold the features' gradient, too small by `scale`.
  __device__ void backward(int64_t index, const SharedStrips& strips, float scale) const {
    __syncwarp();
    const int64_t row = row_of(index);
    if (row >= op_.inputs.rows) return;
    float of_inputs[n_dims] = {};
    Encoder::template backward<Model::trains_encoding, Model::wants_input_gradient>(
        sample(index, of_inputs),
        [&](int column) { return scale * convert<float>(strips.own(column)); });
#pragma unroll 16
    for (int d = 0; d < (Model::wants_input_gradient ? n_dims : 0); ++d)
      op_.encoder.input_gradient[row * n_dims + d] = of_inputs[d];
  }

 private:
  using Encoder = typename Model::Encoder;
  static constexpr int n_dims = Encoder::n_dims;
  static constexpr bool fetches = n_dims <= 8;

  __device__ static int64_t row_of(int64_t index) {
    return index * Features::slab_rows + SharedStrips::own_row();
  }

  __device__ Sample sample(int64_t index, float* input_gradient) const {
    const EncoderArguments& given = op_.encoder;
    const int64_t row = lesser(row_of(index), op_.inputs.rows - 1);
    return {fetches ? present_ : given.inputs + row * n_dims,
            static_cast<const __half*>(given.params.data),
            given.level_limit,
            row,
            op_.inputs.rows,
            given.param_gradient,
            input_gradient};
  }

  const MlpPass& op_;
  float next_[fetches ? n_dims : 1], present_[fetches ? n_dims : 1];
};

template <class Model>
__device__ auto first_input(const MlpPass& op, const MlpShape& shape, int64_t index) {
  if constexpr (Model::encodes) {
    return EncodedInput<Model>(op, shape, index);
  } else {
    return StoredInput<Model>(op, shape, index);
  }
}

// A slab's outputs in f32, as [column][row]. They pass through here so that each lane gets one
// whole sample: activations and losses then cost what the unpadded columns need, in one copy of
// their code.
class OutputColumns {
 public:
  static constexpr int pitch = output_column_bytes / sizeof(float);

  __device__ explicit OutputColumns(void* memory) : values_(static_cast<float*>(memory)) {}

  __device__ float& at(int row, int column) const { return values_[column * pitch + row]; }

  // Leaves out the columns from `n_columns` on.
  __device__ void store(int strip, const FloatStrip& sums, int n_columns) const {
    const float *a = sums.tiles[0].values, *b = sums.tiles[1].values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int v = i / 2 * 4 + i % 2;
      if (column_of(strip, i) < n_columns)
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

}  // namespace pixvox::fields
