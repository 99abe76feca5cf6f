// What the convolution kernels share, and their entry points.
#pragma once

#include <algorithm>

#include "../core/launch.cuh"
#include "../core/mma_typed.cuh"
#include "pixvox/sparse/convolution.h"

namespace pixvox::sparse {

// The first two return the scratch they need, and launch only if `launches` is set.
int64_t convolve_by_warps(const Convolve& op, Gpu gpu, bool launches);
int64_t convolve_on_hopper(const Convolve& op, Gpu gpu, bool launches);
bool suits_hopper(const Convolve& op, Gpu gpu);

// f64 has no tensor-core kernels, nor has anything but f16 in code built for Turing.
bool has_tensor_cores(DType dtype, Gpu gpu);
bool is_hopper(Gpu gpu);

template <class Visit>
void with_16_bit_type(DType dtype, Visit&& visit) {
  dtype == DType::f16 ? visit(__half{}) : visit(__nv_bfloat16{});
}

// Calls visit(a value of the type that TypedTile takes).
template <class Visit>
void with_product_type(DType dtype, bool allows_tf32, Visit&& visit) {
  if (dtype == DType::f32 && allows_tf32) return visit(gpu::Tf32{});
  with_model_type(dtype, visit);
}

template <class Product>
using Stored = std::conditional_t<std::is_same_v<Product, gpu::Tf32>, float, Product>;

// Kernels that Turing cannot run are left empty there, and what they alone use would be reported.
#pragma nv_diag_suppress 177
template <class Product>
inline constexpr bool is_compiled_here =
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    std::is_same_v<Product, __half>;
#else
    true;
#endif

// An accumulator fragment gives a lane pairs of columns 8 apart. The weights' columns are staged in
// this order, so that of every 32 channels a lane ends up with 8 adjacent ones, to store as
// vectors.
PIXVOX_SHARED int channel_at(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

// The weights of inputs input_at(0) to input_at(N - 1), for one offset and output. All their loads
// are in flight at once. The weights are not f64.
template <int N, class InputAt>
__device__ Pack<float, N> load_weights(const Weights& weights, int offset, int output,
                                       InputAt input_at) {
  Pack<float, N> values;
  const auto load = [&]<class T>(T) {
    const T* first = static_cast<const T*>(weights.data) +
                     weights.index_of(offset, 0, lesser(output, weights.outputs - 1));
    T stored[N];
#pragma unroll
    for (int i = 0; i < N; ++i)
      stored[i] = __ldg(first + lesser(input_at(i), weights.inputs - 1) * weights.input_pitch);
#pragma unroll
    for (int i = 0; i < N; ++i)
      values[i] = input_at(i) < weights.inputs && output < weights.outputs ? widened(stored[i]) : 0;
  };
  weights.dtype == DType::f32   ? load(float{})
  : weights.dtype == DType::f16 ? load(__half{})
                                : load(__nv_bfloat16{});
  return values;
}

// The epilogue: adds the bias to a row of a warp's sums, applies the activation, and stores it from
// channel `first` on. `half` is 0 or 1, for the lane's upper or lower row of the tiles.
template <class T, int Count>
__device__ void store_row(const Convolve& op, const float* bias,
                          const gpu::FloatTile (&sums)[Count], int half, int32_t row, int first) {
  const int channels = op.weights.outputs;
  constexpr int width = pack_bytes / sizeof(T);
  if (row < 0) return;
  T* out = static_cast<T*>(op.out) + int64_t{row} * channels;
#pragma unroll
  for (int part = 0; part < Count * 4 / width; ++part) {
    const int channel = first + part * width / 8 * 32 + gpu::lane() % 4 * 8 + part * width % 8;
    Pack<float, width> values;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const int own = part * width + i;
      values[i] = sums[own / 4].values[own % 4 / 2 * 4 + 2 * half + own % 2];
    }
    if (op.weights.bias || op.rectifier != Nonlinearity::none) {
      const Pack<float, width> added = pack_at<width>(bias + channel);
#pragma unroll
      for (int i = 0; i < width; ++i) values[i] = rectify(op.rectifier, values[i] + added[i]);
    }
    if (channels % width == 0) {
      if (channel < channels) store_rounded<T>(out, channel, values);
    } else {
#pragma unroll
      for (int i = 0; i < width; ++i)
        if (channel + i < channels) out[channel + i] = convert<T>(values[i]);
    }
  }
}

template <int Count>
__device__ bool is_row_finite(const gpu::FloatTile (&sums)[Count], int half) {
  float zero_or_nan = 0;
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i)
    zero_or_nan = fmaf(sums[i / 4].values[i % 4 / 2 * 4 + 2 * half + i % 2], 0, zero_or_nan);
  return zero_or_nan == 0;
}

// Products of bf16 parts can overflow with the wrong sign, and the zeros of absent rows turn an
// infinite weight into NaN. So where f32 sums are not finite, the lane computes its channels of
// that row again without tensor cores. `position` is the row's in the sorted order.
__device__ inline void recompute_row(const Convolve& op, int64_t position, int first, int width) {
  const Tiles& tiles = op.tiles;
  const int64_t row = tiles.order[position];
#pragma unroll 1
  for (int own = 0; own < width / 4 && row >= 0; ++own) {
    const int channel = first + own / 8 * 32 + gpu::lane() % 4 * 8 + own % 8;
    if (channel >= op.weights.outputs) return;
    float sum = 0;
#pragma unroll 1
    for (int offset = 0; offset < tiles.n_offsets; ++offset) {
      if (!(tiles.mask(offset / 32, position / Tiles::tile_rows) >> offset % 32 & 1)) continue;
      const int64_t source = tiles.rows[offset * tiles.length + position];
#pragma unroll 1
      for (int input = 0; input < op.weights.inputs && source >= 0 && sum == sum; ++input) {
        sum = fmaf(static_cast<const float*>(op.in.data)[source * op.in.pitch + input],
                   op.weights.at<float>(offset, input, channel), sum);
      }
    }
    static_cast<float*>(op.out)[row * op.weights.outputs + channel] =
        rectify(op.rectifier, sum + op.weights.bias_at<float>(channel));
  }
}

// Sixteen bytes from global to shared memory, or zeros. Before Ampere it is an ordinary copy.
__device__ inline void copy_async(uint32_t to, const void* from, bool is_present) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(is_present ? 16 : 0)
               : "memory");
#else
  const uint4 value = is_present ? __ldg(static_cast<const uint4*>(from)) : uint4{};
  *static_cast<uint4*>(__cvta_shared_to_generic(to)) = value;
#endif
}

// Of `widths`, the one that covers `channels` most cheaply, if a block's fixed work counts as
// `overhead` channels.
inline int best_width(int channels, std::initializer_list<int> widths, int overhead) {
  const auto cost = [&](int width) { return divide_up(channels, width) * (width + overhead); };
  return std::min(widths, [&](int a, int b) { return cost(a) < cost(b); });
}

}  // namespace pixvox::sparse
