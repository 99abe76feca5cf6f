// A sequential network's staged weights: rounded, split into parts, padded with zeros, and laid out
// as the tensor cores read them from shared memory.
#pragma once

#include "../core/ring.cuh"
#include "sequential_products.cuh"

namespace pixvox::fields::sequential {

constexpr int n_runs = sizeof(layers) / sizeof(LayerPlan), last_run = n_runs - 1;
constexpr int n_layers = layers[last_run].first + 1;
constexpr bool streams = plan.stages > 0;

// Going forward the results are a layer's outputs, and going backward its inputs.
template <int Run, bool Backward>
struct Product {
  static constexpr LayerPlan layer = layers[Run];
  static constexpr ProductPlan division = Backward ? layer.backward : layer.forward;
  static constexpr bool is_needed = division.block_tiles > 0;
  static constexpr int result_tiles = Backward ? layer.input_tiles : layer.output_tiles,
                       sum_tiles = Backward ? layer.output_tiles : layer.input_tiles,
                       block_tiles = is_needed ? division.block_tiles : result_tiles,
                       step_tiles = division.step_tiles, blocks = result_tiles / block_tiles,
                       steps = (sum_tiles + step_tiles - 1) / step_tiles;

  // A streamed step, with a row for each result.
  PIXVOX_INLINE static Panel<false> in_stage(uint32_t stage) {
    constexpr int step_bytes = block_tiles * tile_bytes;
    return {{stage, 128, step_bytes / 2}, step_bytes, step_tiles * step_bytes};
  }

  PIXVOX_INLINE static int stage_of(int repeat, int block, int step) {
    const int order = Backward ? layer.repeats - 1 - repeat : repeat;
    return division.offset + (order * blocks + block) * steps + step;
  }

  // A resident matrix has a row for each output, whichever way it is used.
  PIXVOX_INLINE static Panel<Backward> resident(uint32_t matrices, int repeat, int result,
                                                int term) {
    constexpr int column_bytes = layer.output_tiles * tile_bytes;
    constexpr int part_bytes = layer.input_tiles * column_bytes;
    const int output = Backward ? term : result, input = Backward ? result : term;
    const uint32_t first = matrices + division.offset + repeat * parts * part_bytes +
                           output * (tile_bytes / 2) + input * column_bytes;
    return {{first, 128, column_bytes / 2}, Backward ? tile_bytes / 2 : column_bytes, part_bytes};
  }
};

// A warp stages one tile of one direction's product.
template <int Run, bool Backward>
PIXVOX_INLINE void stage_tile(char* matrices, const Reals& weights, int repeat, int index) {
  using P = Product<Run, Backward>;
  constexpr LayerPlan layer = layers[Run];
  if (streams && !P::is_needed) return;
  const int result = index / P::sum_tiles, term = index % P::sum_tiles;
  FloatTile tile;
  const auto load = [&](const auto* values) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = 16 * result + gpu::quadrant_row(i / 2);
      const int column = 16 * term + gpu::quadrant_column(i / 2) + i % 2;
      const int output = Backward ? column : row, input = Backward ? row : column;
      const bool is_inside = output < layer.outputs && input < layer.inputs;
      const float value = widened(values[is_inside ? output * layer.inputs + input : 0]);
      tile.values[i] = is_inside ? value : 0;
    }
  };
  weights.dtype == DType::f32   ? load(static_cast<const float*>(weights.data))
  : weights.dtype == DType::f16 ? load(static_cast<const __half*>(weights.data))
                                : load(static_cast<const __nv_bfloat16*>(weights.data));
  const Operand operand = operand_of(tile);
  const auto store = [&](const auto& panel, int step, int row) {
#pragma unroll
    for (int i = 0; i < 4 * parts; ++i) {
      char* quadrant = matrices + panel.at(step, i / 4).address(row, 0, i % 4);
      reinterpret_cast<uint32_t*>(quadrant)[lane()] = operand.part[i / 4].quadrants[i % 4];
    }
  };
  if constexpr (streams) {
    const int stage = P::stage_of(repeat, result / P::block_tiles, term / P::step_tiles);
    store(P::in_stage(stage * plan.stage_bytes), term % P::step_tiles, result % P::block_tiles);
  } else {
    store(P::resident(0, repeat, result, term), 0, 0);
  }
}

// Each of `threads` threads calls this, to stage one layer in one direction.
PIXVOX_INLINE void stage_layer(char* staged, const LayerArrays& arrays, int index, bool backward,
                               int thread, int threads) {
  for_each_constant<n_runs>([&](auto run) {
    constexpr int Run = decltype(run)::value;
    constexpr LayerPlan layer = layers[Run];
    constexpr int width = 16 * layer.output_tiles, tiles = layer.input_tiles * layer.output_tiles;
    const int repeat = index - layer.first;
    if (repeat < 0 || repeat >= layer.repeats) return;
    for (int tile = thread / warp_size; tile < tiles; tile += threads / warp_size) {
      streams&& backward
          ? stage_tile<Run, true>(staged + plan.bias_bytes, arrays.weights, repeat, tile)
          : stage_tile<Run, false>(staged + plan.bias_bytes, arrays.weights, repeat, tile);
    }
    float* bias = reinterpret_cast<float*>(staged) + layer.bias_offset + repeat * width;
    for (int i = threads - 1 - thread; layer.has_bias && !backward && i < width; i += threads)
      bias[i] = i < layer.outputs ? arrays.bias[i] : 0;
  });
}

// The whole block brings the biases, and resident matrices, to the start of shared memory.
PIXVOX_INLINE void load_resident(const char* staged, const LayerArrays* parameters) {
  if constexpr (plan.stages_in_block) {
    // Layers start at different warps, so that their loads overlap.
    constexpr int threads = plan.groups * group_warps * warp_size;
    constexpr int shift = greater(threads / n_layers / warp_size, 1) * warp_size;
#pragma unroll
    for (int i = 0; i < n_layers; ++i)
      stage_layer(shared_pointer<char>(0), parameters[i], i, false,
                  (threadIdx.x + i * shift) % threads, threads);
  } else {
    constexpr int bytes = plan.bias_bytes + (streams ? 0 : plan.matrix_bytes);
    for (int done = 16 * threadIdx.x; done < bytes; done += 16 * blockDim.x)
      gpu::copy_16_async(shared_address(done), staged + done);
    gpu::wait_for_async_copies();
  }
  publish_stores();
  __syncthreads();
}

template <bool Streams = streams>
class Weights {
 public:
  PIXVOX_INLINE Weights(const char*, int) {}

  template <class P, int Steps>
  PIXVOX_INLINE void multiply(FloatTile* sums, Operand (&left)[Steps], int repeat, int block,
                              int step) {
    multiply_add<P::block_tiles>(sums, left,
                                 P::resident(shared_address(plan.bias_bytes), repeat,
                                             block * P::block_tiles, step * P::step_tiles));
  }
};

// All of a block's groups take each step from one ring, so they make the same number of passes.
template <>
class Weights<true> {
 public:
  PIXVOX_INLINE Weights(const char* staged, int passes)
      : ring_(shared_address(plan.bias_bytes), passes * stages_per_pass,
              Source{staged + plan.bias_bytes}) {}

  template <class P, int Steps>
  PIXVOX_INLINE void multiply(FloatTile* sums, Operand (&left)[Steps], int, int, int) {
    multiply_add<P::block_tiles>(sums, left, P::in_stage(ring_.wait()));
    ring_.release();
  }

 private:
  static constexpr int stages_per_pass = streams ? plan.matrix_bytes / plan.stage_bytes : 1;

  struct Source {
    const char* matrices;

    PIXVOX_INLINE gpu::StageCopy operator()(uint32_t item, int) const {
      return {0, matrices + item % stages_per_pass * plan.stage_bytes, plan.stage_bytes};
    }
  };

  gpu::Ring<plan.stages, plan.stage_bytes, 1, Source> ring_;
};

}  // namespace pixvox::fields::sequential
