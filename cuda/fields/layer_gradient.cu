// transpose(delta) * input. A warp sums a square of the result over a run of slabs, straight from
// memory, and a second kernel adds the runs up in a fixed order.
// Floor: one read of both operands, up to a width of about 500.
#include <algorithm>

#include "../core/launch.cuh"
#include "../core/mma_typed.cuh"
#include "../core/reduce.cuh"
#include "pixvox/core/dtype.h"
#include "pixvox/fields/layer.h"
#include "slab.cuh"

namespace pixvox::fields {
namespace {

using gpu::TypedTile;

constexpr int warps_per_block = gpu::default_block_size / gpu::warp_size;
constexpr int prefetched_slabs = 3;

// Tiles along a square's side.
template <class T>
constexpr int side = sizeof(T) == 2 ? 4 : 2;

struct Squares {
  static constexpr int capacity = 16;

  struct Square {
    int product, first_row, first_column;
  };

  WeightProduct products[capacity];
  int ends[capacity];  // of each product's squares
  int count, length, runs;
  int64_t slabs_per_run;
  float* partial_sums;  // [run][square][tile][value][lane]

  __device__ Square operator[](int index) const {
    int product = 0;
    while (index >= ends[product]) ++product;
    index -= product ? ends[product - 1] : 0;
    const int across = divide_up(products[product].columns, length);
    return {product, index / across * length, index % across * length};
  }
};

// Sixteen rows of sixteen columns as they lie in memory: a lane has four rows of one pair. Turned
// into a tile, the pair's columns become its rows r and r + 8.
template <class T>
struct Patch {
  static constexpr int words = sizeof(T) / 2;
  uint4 bits[words];

  __device__ void load(const T* pair) {
#pragma unroll
    for (int i = 0; i < words; ++i) bits[i] = __ldg(reinterpret_cast<const uint4*>(pair) + i);
  }

  __device__ void keep_rows(int count) {
#pragma unroll
    for (int i = 0; i < 4 * words; ++i) {
      if (i / words >= count) reinterpret_cast<uint32_t*>(bits)[i] = 0;
    }
  }

  __device__ TypedTile<T> tile() const {
    TypedTile<T> result;
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      if constexpr (words == 1) {
        const auto* rows = reinterpret_cast<const uint32_t*>(bits) + q / 2 * 2;
        result.parts[0].quadrants[q] = __byte_perm(rows[0], rows[1], q % 2 ? 0x7632 : 0x5410);
      } else {
        const auto* values = reinterpret_cast<const float*>(bits) + q / 2 * 4 + q % 2;
        result.set(q, values[0], values[2]);
      }
    }
    return result;
  }
};

// A square's columns of one operand. Tiles beyond the last repeat it, and are not used.
template <class T>
class Panel {
 public:
  __device__ Panel(const Features& features, int first_column, int64_t slab)
      : tile_stride_(tile_size * features.pitch), slab_stride_(features.slab_stride) {
    last_tile_ = lesser(side<T>, (features.columns - first_column) / tile_size) - 1;
    own_ = features.column<T>(first_column + gpu::lane() / 4 * 2) + slab * slab_stride_ +
           gpu::lane() % 4 * 8;
  }

  __device__ void load(int half) {
#pragma unroll
    for (int i = 0; i < side<T>; ++i)
      patches[half][i].load(own_ + lesser(i, last_tile_) * tile_stride_ + half * 2 * tile_size);
  }
  __device__ void advance() { own_ += slab_stride_; }
  // The four lanes of a pair of columns each take one tile's line.
  __device__ void prefetch() const {
    gpu::prefetch_to_l2(own_ + lesser(gpu::lane() % 4, last_tile_) * tile_stride_ +
                        prefetched_slabs * slab_stride_);
  }

  Patch<T> patches[2][side<T>];  // of each half of a slab

 private:
  const T* own_;
  int64_t tile_stride_;
  int slab_stride_, last_tile_;
};

template <class T>
__global__ void __launch_bounds__(gpu::default_block_size, 1)
    sum_runs(const __grid_constant__ Squares squares) {
  constexpr int S = side<T>;
  const int job = blockIdx.x * warps_per_block + gpu::warp_in_block(), run = job / squares.count;
  if (run >= squares.runs) return;
  const Squares::Square square = squares[job % squares.count];
  const WeightProduct& product = squares.products[square.product];
  const int64_t begin = run * squares.slabs_per_run;
  const int64_t end = lesser(product.delta.n_slabs(), begin + squares.slabs_per_run);
  const auto scale_of = [&](int64_t slab) {
    return product.delta.scale(slab * Features::slab_rows);
  };
  Panel<T> deltas(product.delta, square.first_row, begin),
      inputs(product.input, square.first_column, begin);
#pragma unroll
  for (int half = 0; half < 2; ++half) deltas.load(half), inputs.load(half);

  // All slabs are brought to the scale of the run's largest.
  float scale = 0;
  for (int64_t slab = begin + gpu::lane(); slab < end; slab += gpu::warp_size)
    scale = fmaxf(scale, scale_of(slab));
  scale = gpu::warp_max_magnitude(scale);
  const float per_scale = 1 / scale;

  FloatTile sums[S][S] = {};
  float slab_scale = scale_of(begin);
  const float* scales = product.delta.slab_scales ? product.delta.slab_scales + begin : nullptr;
  int rows = lesser(product.delta.rows, end * Features::slab_rows) - begin * Features::slab_rows;
  for (; rows > 0; rows -= Features::slab_rows) {
    [[maybe_unused]] const __half2 ratio = __float2half2_rn(slab_scale * per_scale);
    if (rows > Features::slab_rows) {
      deltas.advance(), inputs.advance();
      if (scales) slab_scale = *++scales;
    }
    // One warp asks for each panel: more would only take up L2's time.
    if (rows > (prefetched_slabs + 1) * Features::slab_rows) {
      if (square.first_column == 0) deltas.prefetch();
      if (square.first_row == 0) inputs.prefetch();
    }
    if (rows < Features::slab_rows) {
#pragma unroll
      for (int i = 0; i < 2 * S; ++i) {
        const int own_rows = rows - i / S * tile_size - gpu::lane() % 4 * 4;
        deltas.patches[i / S][i % S].keep_rows(own_rows);
        inputs.patches[i / S][i % S].keep_rows(own_rows);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      TypedTile<T> left[S], right[S];
#pragma unroll
      for (int i = 0; i < S; ++i)
        left[i] = deltas.patches[half][i].tile(), right[i] = inputs.patches[half][i].tile();
      deltas.load(half), inputs.load(half);
      if constexpr (std::is_same_v<T, __half>) {
#pragma unroll
        for (int i = 0; i < 4 * S; ++i) {
          uint32_t& pair = left[i / 4].parts[0].quadrants[i % 4];
          pair = gpu::bits_of(gpu::pair_of(pair) * ratio);
        }
      }
#pragma unroll
      for (int i = 0; i < S * S; ++i)
        gpu::multiply_add(sums[i / S][i % S], left[i / S], right[i % S]);
    }
  }

  float* out = squares.partial_sums + int64_t{job} * S * S * tile_elements + gpu::lane();
#pragma unroll
  for (int i = 0; i < S * S * 8; ++i)
    out[i * gpu::warp_size] = scale * sums[i / 8 / S][i / 8 % S].values[i % 8];
}

// A block takes one value of every lane, and its warps share out the runs.
__global__ void add_runs(const __grid_constant__ Squares squares) {
  __shared__ float totals[warps_per_block][gpu::warp_size];
  const int across = squares.length / tile_size, per_square = across * across * 8,
            warp = threadIdx.x / gpu::warp_size;
  const Squares::Square square = squares[blockIdx.x / per_square];
  const WeightProduct& product = squares.products[square.product];
  const int tile = blockIdx.x % per_square / 8, value = blockIdx.x % 8;
  const int row =
      square.first_row + tile / across * tile_size + gpu::lane() / 4 * 2 + value / 2 % 2;
  const int column = square.first_column + tile % across * tile_size +
                     (gpu::lane() % 4 * 2 + value % 2) * 2 + value / 4;
  const bool exists = row < product.rows && column < product.columns;
  float total = 0;
#pragma unroll 8
  for (int run = warp; exists && run < squares.runs; run += warps_per_block)
    total +=
        squares
            .partial_sums[(int64_t{run} * gridDim.x + blockIdx.x) * gpu::warp_size + gpu::lane()];
  totals[warp][gpu::lane()] = total;
  __syncthreads();
  if (warp != 0 || !exists) return;
  for (int other = 1; other < warps_per_block; ++other) total += totals[other][gpu::lane()];
  product.gradient[int64_t{row} * product.columns + column] += total;
}

// visit(value of the type, squares, the most runs that any batch gets) for each launch.
template <class Visit>
void for_each_launch(const WeightGradient& op, Gpu gpu, Visit&& visit) {
  for (size_t first = 0; first < op.products.size(); first += Squares::capacity) {
    const Features& batch = op.products[first].delta;
    with_model_type(batch.values.dtype, [&]<class T>(T type) {
      Squares squares{.length = side<T> * tile_size,
                      .partial_sums = static_cast<float*>(op.scratch)};
      for (size_t i = 0; i < Squares::capacity && first + i < op.products.size(); ++i) {
        const WeightProduct& product = squares.products[i] = op.products[first + i];
        squares.ends[i] = squares.count +=
            divide_up(product.rows, squares.length) * divide_up(product.columns, squares.length);
      }
      const int resident = gpu.properties.multiprocessors * warps_per_block;
      const int64_t most_runs =
          std::clamp<int64_t>(resident / squares.count, 1, divide_up(batch.n_slabs(), 4));
      squares.slabs_per_run = divide_up(batch.n_slabs(), most_runs);
      squares.runs = divide_up(batch.n_slabs(), squares.slabs_per_run);
      visit(type, squares, most_runs);
    });
  }
}

}  // namespace

// It never shrinks as the batch grows, so scratch for a batch serves any part of it.
int64_t scratch_bytes(const WeightGradient& op, Gpu gpu) {
  int64_t floats = 0;
  for_each_launch(op, gpu, [&](auto, const Squares& squares, int64_t most_runs) {
    floats = greater(floats, most_runs * squares.count * squares.length * squares.length);
  });
  return floats * sizeof(float);
}

void run(const WeightGradient& op, Gpu gpu) {
  for_each_launch(op, gpu, [&]<class T>(T, const Squares& squares, int64_t) {
    gpu::launch_kernel(sum_runs<T>,
                       {dim3(divide_up(squares.runs * squares.count, warps_per_block))}, gpu,
                       squares);
    gpu::launch_kernel(add_runs, {dim3(squares.count * side<T> * side<T> * 8)}, gpu, squares);
  });
}

}  // namespace pixvox::fields
