// A sequential network's weight gradient: dW = Σ deltaᵀ · input and db = Σ delta, over the samples.
//
// Each warp saves its 16 rows of every layer's inputs and deltas as a record, in shared or in
// global memory. A group then multiplies records, with a warp for each 16 rows of dW, and keeps the
// sums in registers. Blocks write partial gradients, which are added in a fixed order.
#pragma once

#include "sequential_weights.cuh"

namespace pixvox::fields::sequential {

// Columns of consecutive records, which lie as [8 columns][part][16 rows].
PIXVOX_INLINE Panel<true> saved_panel(uint32_t first, int record_bytes) {
  return {{first, 128, parts * tile_bytes / 2}, record_bytes, tile_bytes / 2};
}

PIXVOX_INLINE void save_on_chip(uint32_t columns, int tile, const Operand& operand) {
#pragma unroll
  for (int i = 0; i < parts; ++i)
    saved_panel(columns, 0).at(0, i, tile).store(0, 0, operand.part[i]);
}

PIXVOX_INLINE void spill(char* columns, int tile, const Operand& operand) {
  char* first = columns + tile * plan.operand_bytes() + 4 * lane();
#pragma unroll
  for (int i = 0; i < 4 * parts; ++i) {
    *reinterpret_cast<uint32_t*>(first + saved_panel(0, 0).at(0, i / 4).address(0, 0, i % 4)) =
        operand.part[i / 4].quadrants[i % 4];
  }
}

// The sums of the two rows that a lane has in a tile.
struct RowSums {
  float upper, lower;
};

// In a second-order pass only a record's first 8 rows count, which are the deltas' slopes.
template <int Steps>
PIXVOX_INLINE void add_rows(RowSums& sums, const Operand (&transposed)[Steps]) {
  constexpr uint32_t ones = is_half ? 0x3c003c00 : 0x3f803f80;
  float terms[4] = {};
#pragma unroll
  for (int i = Steps * parts - 1; i >= 0; --i)
    multiply_narrow(terms, transposed[i % Steps].part[i / Steps], ones, plan.is_dual() ? 0 : ones);
  sums.upper += terms[0], sums.lower += terms[2];
}

// Takes column `tile` of Records records of `left`, transposed. Adds its product with Count tiles
// of `right` to the sums, and its rows to `row_sums` if `SumsRows`.
template <int Count, int Records, bool SumsRows>
PIXVOX_INLINE void multiply_records(FloatTile* sums, RowSums* row_sums, const Panel<true>& left,
                                    int tile, Panel<true> right) {
  constexpr int steps = parts == 1 ? Records : lesser(Records, 2);
#pragma unroll
  for (int first = 0; first < Records; first += steps) {
    Operand transposed[steps];
#pragma unroll
    for (int i = 0; i < steps; ++i) transposed[i] = left.load<gpu::Operand::left>(first + i, tile);
    if constexpr (SumsRows) add_rows(*row_sums, transposed);
    if constexpr (Count > 0) multiply_add<Count>(sums, transposed, right);
    right.first = right.at(steps, 0);
  }
}

// The power of two by which the sums are scaled, which follows that of the deltas. Deltas that are
// 2^64 times smaller than earlier ones count as only that much smaller, so that no sum overflows.
class SumScale {
 public:
  template <int Tiles, int Rows>
  PIXVOX_INLINE void adopt(int exponent, FloatTile (&sums)[Tiles], RowSums (&row_sums)[Rows]) {
    least_ = lesser(least_, exponent);
    const int change = lesser(exponent, least_ + 64) - exponent_;
    if (change == 0) return;
    exponent_ += change;
    const float factor = change < -126 ? 0 : power_of_two(change);
#pragma unroll
    for (int i = 0; i < 8 * Tiles; ++i) sums[i / 8].values[i % 8] *= factor;
#pragma unroll
    for (RowSums& pair : row_sums) pair.upper *= factor, pair.lower *= factor;
  }

  PIXVOX_INLINE float inverse() const {
    return plan.scales_gradient ? power_of_two(-exponent_) : 1;
  }

 private:
  int exponent_ = 120, least_ = 120;
};

// One layer's share of a partial gradient.
template <int Run>
struct PartialGradient {
  static constexpr int width = 16 * layers[Run].input_tiles, height = 16 * layers[Run].output_tiles;

  float* values;
  bool adds;
  float scale;

  // `output` and `input` count tiles.
  template <bool IsTransposed>
  PIXVOX_INLINE void write(int output, int input, const FloatTile& sums) const {
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const int row = gpu::quadrant_row(q), column = gpu::quadrant_column(q);
      float* corner = values + int64_t{16 * output} * width + 16 * input;
      const float first = scale * sums.values[2 * q], second = scale * sums.values[2 * q + 1];
      if constexpr (IsTransposed) {
        write(corner[column * width + row], first);
        write(corner[(column + 1) * width + row], second);
      } else {
        float2& pair = *reinterpret_cast<float2*>(corner + row * width + column);
        const float2 earlier = adds ? pair : float2{};
        pair = {earlier.x + first, earlier.y + second};
      }
    }
  }

  PIXVOX_INLINE void write_bias(int output, const RowSums& sums) const {
    if (lane() % 4) return;
    float* bias = values + width * height + 16 * output + lane() / 4;
    write(bias[0], scale * sums.upper), write(bias[8], scale * sums.lower);
  }

 private:
  PIXVOX_INLINE void write(float& total, float term) const { total = (adds ? total : 0) + term; }
};

// A group's sums for all layers, for a network that is small enough.
class OnChipGradient {
 public:
  PIXVOX_INLINE void adopt_scale(int exponent) { scale_.adopt(exponent, sums_, bias_sums_); }

  // `records` is the group's first. A warp that has no tile of its own repeats the last.
  template <int Run>
  PIXVOX_INLINE void add(uint32_t records, int warp) {
    using S = Sides<Run>;
    constexpr LayerPlan layer = layers[Run];
    const Panel<true> inputs = saved_panel(records + layer.inputs_offset, plan.saved_bytes),
                      deltas = saved_panel(records + layer.deltas_offset, plan.saved_bytes);
    RowSums* bias_sums = bias_sums_ + layer.bias_sum_offset;
#pragma unroll
    for (int block = 0; block < S::blocks; ++block) {
      multiply_records<S::right_tiles, group_warps, layer.has_bias && !S::transposes>(
          sums_ + layer.sum_offset + block * S::right_tiles, bias_sums + block,
          S::transposes ? inputs : deltas, lesser(group_warps * block + warp, S::left_tiles - 1),
          S::transposes ? deltas : inputs);
    }
#pragma unroll
    for (int block = 0; layer.has_bias && S::transposes && block < S::bias_blocks; ++block) {
      if (const int tile = group_warps * block + warp; tile < layer.output_tiles)
        multiply_records<0, group_warps, true>(nullptr, bias_sums + block, deltas, tile, deltas);
    }
  }

  // The whole block calls this, when it has no other use for shared memory. The first group adds
  // the others' sums to its own, in turn, and writes them.
  PIXVOX_INLINE void finish(float* partial, int group, int warp) {
    constexpr int group_sums = 128 * (8 * plan.sum_tiles + 2 * plan.bias_sums);
    float* passed = shared_pointer<float>(0) + threadIdx.x % 128;
    for_each_sum([&](float& sum, int) { sum *= scale_.inverse(); });
    __syncthreads();
    // With one barrier, racecheck pairs the first stores below with loads from before it.
    __syncthreads();
    if (group > 0)
      for_each_sum([&](float& sum, int i) { passed[(group - 1) * group_sums + 128 * i] = sum; });
    __syncthreads();
    if (group > 0) return;
#pragma unroll 1
    for (int other = 1; other < plan.groups; ++other, passed += group_sums)
      for_each_sum([&](float& sum, int i) { sum += passed[128 * i]; });
    write(partial, warp);
  }

 private:
  template <class Visit>
  PIXVOX_INLINE void for_each_sum(Visit&& visit) {
    constexpr int values = 8 * plan.sum_tiles;
#pragma unroll
    for (int i = 0; i < values; ++i) visit(sums_[i / 8].values[i % 8], i);
#pragma unroll
    for (int i = 0; i < plan.bias_sums; ++i)
      visit(bias_sums_[i].upper, values + 2 * i), visit(bias_sums_[i].lower, values + 2 * i + 1);
  }

  PIXVOX_INLINE void write(float* partial, int warp) const {
    for_each_constant<n_runs>([&](auto run) {
      constexpr int Run = decltype(run)::value;
      constexpr LayerPlan layer = layers[Run];
      using S = Sides<Run>;
      const PartialGradient<Run> out{partial + layer.gradient_offset, false, 1};
#pragma unroll
      for (int i = 0; i < S::blocks * S::right_tiles; ++i) {
        const int left = i / S::right_tiles * group_warps + warp, right = i % S::right_tiles;
        if (left >= S::left_tiles) continue;
        out.template write<S::transposes>(S::transposes ? right : left,
                                          S::transposes ? left : right,
                                          sums_[layer.sum_offset + i]);
      }
#pragma unroll
      for (int block = 0; layer.has_bias && block < S::bias_blocks; ++block) {
        if (const int tile = group_warps * block + warp; tile < layer.output_tiles)
          out.write_bias(tile, bias_sums_[layer.bias_sum_offset + block]);
      }
    });
  }

  template <int Run>
  struct Sides {
    static constexpr LayerPlan layer = layers[Run];
    static constexpr bool transposes = layer.sums_transpose;
    static constexpr int left_tiles = transposes ? layer.input_tiles : layer.output_tiles,
                         right_tiles = transposes ? layer.output_tiles : layer.input_tiles,
                         blocks = divide_up(left_tiles, group_warps),
                         bias_blocks = divide_up(layer.output_tiles, group_warps);
  };

  FloatTile sums_[greater(plan.sum_tiles, 1)] = {};
  RowSums bias_sums_[greater(plan.bias_sums, 1)] = {};
  SumScale scale_;
};

// A block of eight warps computes up to 128 x 256 values of one layer's dW from spilled records. It
// takes every gridDim.y-th few records, so blocks that read the same ones do so together, from L2.
// Floor: one read of the records.
template <int Run>
PIXVOX_INLINE void multiply_spilled(const SequentialArguments& arguments, int repeat, int job) {
  constexpr LayerPlan layer = layers[Run];
  constexpr int columns = n_job_columns(layer), width = divide_up(layer.input_tiles, columns);
  constexpr int height = lesser(layer.output_tiles, job_output_tiles);
  constexpr int operand_bytes = plan.operand_bytes(),
                record_bytes = (width + height) * operand_bytes;
  constexpr int room = plan.shared_limit - 8 * stage_overhead_bytes;
  // A scale belongs to a group's four records.
  constexpr int records = parts == 1 || 12 * record_bytes <= room ? 4
                          : 6 * record_bytes <= room              ? 2
                                                                  : 1;
  constexpr int stages = lesser(room / (records * record_bytes), 8);

  const int first_output = job / columns * job_output_tiles, first_input = job % columns * width;
  const int outputs = lesser(height, layer.output_tiles - first_output);
  const int inputs = lesser(width, layer.input_tiles - first_input);
  const int tiles = divide_up(arguments.rows, group_warps * plan.warp_samples());
  const int n_items = divide_up(tiles * (group_warps / records) - int64_t{blockIdx.y}, gridDim.y);
  const char* saved_inputs = arguments.spilled + layer.inputs_offset +
                             (repeat * layer.input_tiles + first_input) * operand_bytes;
  const char* saved_deltas = arguments.spilled + layer.deltas_offset +
                             (repeat * layer.output_tiles + first_output) * operand_bytes;
  const auto source = [=](int item, int copy) {
    const int64_t record = (item * gridDim.y + blockIdx.y) * records + copy / 2;
    const bool is_delta = copy % 2;
    return gpu::StageCopy{copy / 2 * record_bytes + (is_delta ? width * operand_bytes : 0),
                          (is_delta ? saved_deltas : saved_inputs) + record * plan.saved_bytes,
                          (is_delta ? outputs : inputs) * operand_bytes};
  };
  gpu::Ring<stages, records * record_bytes, 2 * records, decltype(source)> ring(shared_address(0),
                                                                                n_items, source);
  const int warp = gpu::warp_in_block();
  FloatTile sums[width] = {};
  RowSums bias_sums[1] = {};
  SumScale scale;
  for (int item = 0; item < n_items; ++item) {
    if constexpr (plan.scales_gradient)
      scale.adopt(arguments.spilled_exponents[item * gridDim.y + blockIdx.y], sums, bias_sums);
    const uint32_t stage = ring.wait();
    if (warp / group_warps * group_warps < outputs) {
      multiply_records<width, records, layer.has_bias>(
          sums, bias_sums, saved_panel(stage + width * operand_bytes, record_bytes),
          lesser(warp, outputs - 1), saved_panel(stage, record_bytes));
    }
    ring.release();
  }

  if (warp >= outputs) return;
  const PartialGradient<Run> out{arguments.partial_gradients +
                                     int64_t{blockIdx.y} * plan.gradient_size +
                                     layer.gradient_offset + repeat * layer.gradient_size(),
                                 arguments.adds_to_partials, scale.inverse()};
#pragma unroll
  for (int i = 0; i < width; ++i) {
    if (i < inputs) out.template write<false>(first_output + warp, first_input + i, sums[i]);
  }
  if (layer.has_bias && first_input == 0) out.write_bias(first_output + warp, bias_sums[0]);
}

// A block adds up 128 values of the partial gradients, and drops the padding.
PIXVOX_INLINE void reduce_gradient(const float* partials, int n_partials, bool adds,
                                   const LayerArrays* gradients) {
  __shared__ float4 warp_sums[32][warp_size];
  const int warps = blockDim.x / warp_size;
  float4 sum = {};
  if (const int first = 128 * blockIdx.x + 4 * lane(); first < plan.gradient_size) {
#pragma unroll 8
    for (int64_t i = threadIdx.x / warp_size; i < n_partials; i += warps) {
      const float4 term =
          *reinterpret_cast<const float4*>(partials + i * plan.gradient_size + first);
      sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
    }
  }
  warp_sums[threadIdx.x / warp_size][lane()] = sum;
  __syncthreads();
  if (threadIdx.x >= 128) return;
  float total = 0;
#pragma unroll 4
  for (int i = 0; i < warps; ++i)
    total += reinterpret_cast<const float*>(warp_sums[i])[threadIdx.x];

  for_each_constant<n_runs>([&](auto run) {
    constexpr LayerPlan layer = layers[decltype(run)::value];
    constexpr int size = layer.gradient_size(), width = 16 * layer.input_tiles,
                  matrix_size = 16 * layer.output_tiles * width;
    const int index = 128 * blockIdx.x + threadIdx.x - layer.gradient_offset;
    if (index < 0 || index >= layer.repeats * size) return;
    const LayerArrays& arrays = gradients[layer.first + index / size];
    const int position = index % size;
    const bool is_bias = position >= matrix_size;
    const int output = is_bias ? position - matrix_size : position / width,
              input = position % width;
    const Reals out = is_bias ? arrays.bias : arrays.weights;
    if (!out.data || output >= layer.outputs || (!is_bias && input >= layer.inputs)) return;
    const int64_t target = is_bias ? output : int64_t{output} * layer.inputs + input;
    out.set(target, adds ? out[target] + total : total);
  });
}

}  // namespace pixvox::fields::sequential
