// A whole model inside someone else's kernel. It needs no shared memory: the four lanes of a quad
// hold four samples, and trade columns by shuffles.
#pragma once

#include "mlp.cuh"

namespace pixvox::fields {

// values[i] becomes what the quad's lane i held for this lane.
template <class T>
__device__ void transpose_in_quad(T (&values)[4]) {
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const int bit = 1 + step / 2, low = step % 2 * (3 - bit), high = low + bit;
    const bool is_upper = gpu::lane() & bit;
    const T received = __shfl_xor_sync(gpu::whole_warp, is_upper ? values[low] : values[high], bit);
    values[low] = is_upper ? received : values[low];
    values[high] = is_upper ? values[high] : received;
  }
}

// What a wide layer passes through.
struct LocalStrips {
  static constexpr bool keeps_signs = false;
  static constexpr int capacity = 16;  // the widest layer's

  HalfStrip* strips;

  __device__ void store(int strip, const HalfStrip& values) const {
    strips[strip % capacity] = values;
  }
  __device__ HalfStrip load(int strip) const { return strips[strip % capacity]; }
};

template <class Model>
__device__ __forceinline__ void evaluate_in_warp(const void* params, const float* inputs,
                                                 float* outputs) {
  constexpr MlpShape shape = Model::shape();
  const auto* weights = static_cast<const __half*>(params);
  __half features[shape.n_inputs];
  Model::Encoder::forward(Sample{inputs, weights + shape.n_params()}, [&](int column, float value) {
    features[column] = convert<__half>(value);
  });

  HalfStrip between_layers[LocalStrips::capacity];
  const auto layers = layers_of<Model>(shape, Slots(shape, Model::plan(), false),
                                       RowMajorWeights{weights}, LocalStrips{between_layers});
  const auto last = layers.forward([&](auto&& visit) {
#pragma unroll 16
    for (int k = 0; k < Model::input_strips; ++k) {
      HalfStrip strip;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const __half* own = features + k * tile_size + half * 8;
        uint32_t pairs[4];
        for_each_index<4>(
            [&](int i) { pairs[i] = gpu::bits_of(__halves2half2(own[2 * i], own[2 * i + 1])); });
        transpose_in_quad(pairs);
        for_each_index<4>(
            [&](int row) { strip.tiles[row / 2].quadrants[row % 2 + 2 * half] = pairs[row]; });
      }
      visit(k, strip);
    }
  });

#pragma unroll
  for (int strip = 0; strip * tile_size < shape.n_outputs; ++strip) {
    const FloatStrip sums = layers.output(last, strip);
    for_each_index<4>([&](int i) {
      const int first = strip * tile_size + i / 2 * 8 + i % 2;
      if (first >= shape.n_outputs) return;
      float values[4];
      for_each_index<4>([&](int row) {
        values[row] = sums.tiles[row / 2].values[2 * (row % 2) + i / 2 * 4 + i % 2];
      });
      transpose_in_quad(values);
      for_each_index<4>([&](int j) {
        if (first + 2 * j < shape.n_outputs)
          outputs[first + 2 * j] = activate(shape.output_activation, values[j]).value;
      });
    });
  }
}

}  // namespace pixvox::fields
