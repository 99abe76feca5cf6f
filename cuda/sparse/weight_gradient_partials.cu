// The second half of the weight gradient's split-K product: adding the partial sums.
#include "weight_gradient.cuh"

namespace pixvox::sparse {
namespace {

using namespace gpu;

// One value of an f32 gradient without tensor cores, for the reasons at `recompute_row`.
__device__ float recomputed(const WeightGradient& op, int offset, int64_t at) {
  const auto value = [](const FeatureRows& from, int64_t row, int channel) {
    return static_cast<const float*>(from.data)[row * from.pitch + channel];
  };
  const int input = at / op.out_gradient.channels, output = at % op.out_gradient.channels;
  float sum = 0;
  for (int pair = op.pairs.starts[offset]; pair < op.pairs.starts[offset + 1] && sum == sum;
       ++pair) {
    sum = fmaf(value(op.in, op.pairs.inputs[pair], input),
               value(op.out_gradient, op.pairs.outputs[pair], output), sum);
  }
  return sum;
}

// `first_of`, with the warp's lanes sharing its divisions.
__device__ int first_split_of(const Splits& splits, const int32_t* starts, int offset) {
  int first = 0;
  for (int earlier = lane(); earlier < offset; earlier += warp_size)
    first += splits.of_offset(starts, earlier);
#pragma unroll
  for (int distance = warp_size / 2; distance; distance /= 2)
    first += __shfl_xor_sync(whole_warp, first, distance);
  return first;
}

// `N` values of the gradient, from a multiple of `N` in a row of a multiple of `N`.
template <int N, class Real>
__device__ void store_gradient(const WeightGradient& op, int offset, int row, int column,
                               const Pack<Real, N>& values) {
  const int64_t at = op.index_of(offset, row, column);
  if constexpr (std::is_same_v<Real, double>) {
    store_rounded<double>(op.gradient, at, values);
  } else if (op.gradient_dtype == DType::f32) {
    store_rounded<float>(op.gradient, at, values);
  } else if (op.gradient_dtype == DType::f16) {
    store_rounded<__half>(op.gradient, at, values);
  } else {
    store_rounded<__nv_bfloat16>(op.gradient, at, values);
  }
}

// gradient[j] = the sum of the partial sums of offset j's splits. A block takes consecutive packs
// of `Values` values of one offset, and each row of its threads every `blockDim.y`-th split.
// Floor: reading the partial sums.
template <class Real, int Values>
__global__ void add_splits(const __grid_constant__ WeightGradient op, Splits splits,
                           bool may_be_stored) {
  using Sums = Pack<Real, Values>;
  constexpr int in_flight = 8;
  __shared__ Sums parts[default_block_size];
  const int offset = blockIdx.y;
  const int count = splits.of_offset(op.pairs.starts, offset);
  if (may_be_stored && skips_partials(op, count)) return;
  const int64_t size = op.matrix_size(), at = first_index() * Values;
  const Real* partials = static_cast<const Real*>(op.scratch) +
                         first_split_of(splits, op.pairs.starts, offset) * size +
                         (at < size ? at : 0);
  Sums sums = {};
  const auto add = [&](const Sums& values) {
#pragma unroll
    for (int i = 0; i < Values; ++i) sums[i] += values[i];
  };
  for (int first = threadIdx.y; first < count; first += in_flight * blockDim.y) {
    Sums loaded[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const int split = first + i * blockDim.y;
      loaded[i] = split < count ? pack_at<Values>(partials + split * size) : Sums{};
    }
#pragma unroll
    for (const Sums& values : loaded) add(values);
  }
  parts[threadIdx.y * blockDim.x + threadIdx.x] = sums;
  __syncthreads();
  if (threadIdx.y || at >= size) return;
  for (int y = 1; y < blockDim.y; ++y) add(parts[y * blockDim.x + threadIdx.x]);
#pragma unroll
  for (int i = 0; i < Values; ++i)
    if (op.dtype == DType::f32 && !isfinite(sums[i])) sums[i] = recomputed(op, offset, at + i);
  const uint32_t columns = op.out_gradient.channels, row = static_cast<uint32_t>(at) / columns;
  store_gradient(op, offset, row, at - int64_t{row} * columns, sums);
}

}  // namespace

void add_partial_sums(const WeightGradient& op, Splits splits, Gpu gpu) {
  const bool may_be_stored = has_tensor_cores(op.dtype, gpu);
  int most = 0, least = INT32_MAX;
  for (int offset = 0; offset < op.pairs.n_offsets; ++offset) {
    const int count = splits.of_offset(op.pairs.starts_on_host, offset);
    most = greater(most, count), least = lesser(least, count);
  }
  if (may_be_stored && least == most && skips_partials(op, most)) return;
  with_constant<1, 4>(op.out_gradient.channels % 4 ? 1 : 4, [&](auto values) {
    const int64_t packs = op.matrix_size() / values;
    // The centre has many splits. More rows of threads share them, for as long as all fit at once.
    const int64_t resident = 1024 * gpu.properties.multiprocessors;
    int rows = 1;
    while (rows < 8 && 8 * rows < most && rows * packs * op.pairs.n_offsets < resident) rows *= 2;
    const int across = default_block_size / rows;
    const dim3 blocks(divide_up(packs, across), op.pairs.n_offsets);
    with_arithmetic_type(op.dtype, [&]<class Real>(Real) {
      launch_kernel(add_splits<Real, decltype(values)::value>, {blocks, across, 0, rows}, gpu, op,
                    splits, may_be_stored);
    });
  });
}

}  // namespace pixvox::sparse
