// Implicit GEMM for f16 and bf16 on Hopper. A block owns a run of sorted rows and takes the offsets
// that any of them has; a warpgroup owns 64 of the rows and skips the offsets that those lack.
// Floor: the larger of the padded products, and the gathered rows and weights read from L2.
#include "hopper.cuh"

namespace pixvox::sparse {
namespace {

using namespace gpu;
using namespace gpu::hopper;

template <int Width, int Groups, int Fillers, int Stages, int BlocksPerSm>
struct Policy {
  static constexpr int width = Width, groups = Groups, blocks_per_sm = BlocksPerSm;
  static constexpr int rows = Groups * group_rows, tiles = rows / Tiles::tile_rows;
  static constexpr int feature_bytes = rows * panel_row_bytes,
                       weight_bytes = Width * panel_row_bytes;
  using Ring = hopper::Ring<Groups, Fillers, Stages, feature_bytes + weight_bytes>;
};

template <class Visit>
void with_policy(int outputs, Visit&& visit) {
  const int v = getenv("PV_HOPPER") ? atoi(getenv("PV_HOPPER")) : 0;
  switch (best_width(outputs, {64, 96, 128, 256}, 64)) {
    case 64:
      return v == 1   ? visit(Policy<64, 4, 5, 5, 1>{})
             : v == 2 ? visit(Policy<64, 1, 2, 4, 3>{})
                      : visit(Policy<64, 2, 4, 4, 2>{});
    case 96: return visit(Policy<96, 2, 3, 3, 2>{});
    case 128: return v == 1 ? visit(Policy<128, 4, 4, 4, 1>{}) : visit(Policy<128, 2, 2, 3, 2>{});
    default:
      return v == 1   ? visit(Policy<128, 4, 4, 4, 1>{})
             : v == 2 ? visit(Policy<128, 2, 2, 3, 2>{})
                      : visit(Policy<256, 2, 4, 4, 1>{});
  }
}

struct Layout {
  int steps, column_blocks, width;
  float* bias;
  char* weights;  // a panel for each [column block, offset, step]
};

// A thread writes 16 bytes.
template <class T>
__global__ void stage_weights(Weights weights, Layout layout, int64_t count) {
  if (first_index() < layout.column_blocks * layout.width)
    layout.bias[first_index()] = weights.bias_at<float>(first_index());
  for (int64_t index = first_index(); index < count; index += index_stride()) {
    const uint32_t whole_row = index / 8, panel = whole_row / layout.width;
    const int piece = index % 8, row = whole_row % layout.width;
    const int line = panel / layout.steps % weights.offsets;
    const int output = channel_at(panel / layout.steps / weights.offsets * layout.width + row);
    Pack<float, 8> values;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values[i] =
          weights.at<float>(line, panel % layout.steps * panel_channels + 8 * piece + i, output);
    store_rounded<T>(
        layout.weights + int64_t{panel} * layout.width * panel_row_bytes + panel_offset(row, piece),
        0, values);
  }
}

// A filler takes every `fillers`-th step of the block.
template <class T, class P>
__device__ void fill(const Convolve& op, const Layout& layout, typename P::Ring ring, int filler,
                     const uint32_t (&masks)[P::tiles], uint32_t offsets, int64_t first_row,
                     int column_block) {
  ring.advance(filler);
  for (int step = filler; offsets; offsets &= offsets - 1, step -= layout.steps) {
    if (step >= layout.steps) continue;
    const int line = __ffs(offsets) - 1;
    const int32_t* table = op.tiles.rows + line * op.tiles.length + first_row + lane();
    int32_t rows[P::tiles];
#pragma unroll
    for (int i = 0; i < P::tiles; ++i)
      rows[i] = masks[i] >> line & 1 ? __ldg(table + i * Tiles::tile_rows) : -1;
    for (; step < layout.steps; step += ring.fillers) {
      ring.fill([&](uint32_t stage, Barrier filled) {
        const int64_t panel =
            (int64_t{column_block} * op.weights.offsets + line) * layout.steps + step;
        if (lane() == 0)
          filled.arrive_with_bulk_copy(stage + P::feature_bytes,
                                       layout.weights + panel * P::weight_bytes, P::weight_bytes);
#pragma unroll
        for (int i = 0; i < P::tiles; ++i) {
          if ((masks[i] | masks[i ^ 1]) >> line & 1)
            gather_panel<T>(stage + i * Tiles::tile_rows * panel_row_bytes, op.in, rows[i],
                            step * panel_channels);
        }
      });
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

template <class T, class P>
__global__ void __launch_bounds__(P::Ring::threads, P::blocks_per_sm)
    convolve(const __grid_constant__ Convolve op, const __grid_constant__ Layout layout) {
  const int column_block = blockIdx.x % layout.column_blocks, warp = warp_in_block(),
            group = warp / 4;
  const int64_t first_row = int64_t{blockIdx.x / layout.column_blocks} * P::rows;
  uint32_t masks[P::tiles], offsets = 0, own_offsets = 0;
#pragma unroll
  for (int i = 0; i < P::tiles; ++i) {
    masks[i] = __ldg(&op.tiles.mask(0, first_row / Tiles::tile_rows + i));
    offsets |= masks[i];
    if (i / 2 == group) own_offsets |= masks[i];
  }
  auto ring = P::Ring::set_up(1);
  if (group >= P::groups)
    return fill<T, P>(op, layout, ring, warp - 4 * P::groups, masks, offsets, first_row,
                      column_block);

  const int32_t* order = op.tiles.order + first_row + warp * tile_size + lane() / 4;
  const int32_t upper_row = __ldg(order), lower_row = __ldg(order + 8);
  // The shuffles tell the compiler that a warp never parts ways around its products.
  offsets = __shfl_sync(whole_warp, offsets, 0),
  own_offsets = __shfl_sync(whole_warp, own_offsets, 0);
  FloatTile sums[P::width / tile_size] = {};
  for (; offsets; offsets &= offsets - 1) {
    for (int step = 0; step < layout.steps; ++step) {
      ring.read(sums, own_offsets & offsets & -offsets, [&](uint32_t stage) {
        const uint64_t left = describe_panel(stage + group * group_rows * panel_row_bytes);
        const uint64_t right = describe_panel(stage + P::feature_bytes);
#pragma unroll
        for (int i = 0; i < panel_channels / tile_size; ++i)
          multiply_panels<T, false>(sums, left + 2 * i, right + 2 * i);
      });
    }
  }
  store_row<T>(op, layout.bias, sums, 0, upper_row, column_block * P::width);
  store_row<T>(op, layout.bias, sums, 1, lower_row, column_block * P::width);
}

}  // namespace

bool suits_hopper(const Convolve& op, Gpu gpu) {
  const Weights& weights = op.weights;
  if (getenv("PV_HOPPER") && atoi(getenv("PV_HOPPER")) < 0) return false;
  return is_hopper(gpu) && info(op.dtype).size == 2 && weights.offsets <= 32 &&
         weights.inputs > 32 && weights.outputs > 32;
}

int64_t convolve_on_hopper(const Convolve& op, Gpu gpu, bool launches) {
  int64_t bytes;
  with_policy(op.weights.outputs, [&]<class P>(P) {
    Layout layout{static_cast<int>(divide_up(op.weights.inputs, panel_channels)),
                  static_cast<int>(divide_up(op.weights.outputs, P::width)), P::width};
    const int64_t weight_bytes =
        int64_t{layout.column_blocks} * op.weights.offsets * layout.steps * P::weight_bytes;
    bytes = weight_bytes + layout.column_blocks * P::width * sizeof(float);
    if (!launches) return;
    layout.weights = static_cast<char*>(op.scratch);
    layout.bias = reinterpret_cast<float*>(layout.weights + weight_bytes);
    const unsigned blocks = op.tiles.length / P::rows * layout.column_blocks;
    with_16_bit_type(op.dtype, [&]<class T>(T) {
      launch_kernel(stage_weights<T>, {blocks_for(weight_bytes / 16)}, gpu, op.weights, layout,
                    weight_bytes / 16);
      launch_kernel(convolve<T, P>, {blocks, P::Ring::threads, P::Ring::bytes}, gpu, op, layout);
    });
  });
  return bytes;
}

}  // namespace pixvox::sparse
