// Sparse convolution as a warp-specialised implicit GEMM on Hopper's wgmma.
#include "hopper.cuh"

namespace pixvox::sparse {
namespace {

using namespace gpu;
using namespace gpu::hopper;

// wgmma reads 16-bit features from shared memory. f32 ones are loaded into registers and split into
// `Parts` bf16 values. A step is 128 bytes of input channels, and fills one pipeline stage.
template <class Value, int Parts, int Width, int Producers, int Stages, int BlocksPerSm>
struct Policy {
  using T = Value;
  static constexpr int parts = Parts, width = Width, groups = 2, blocks_per_sm = BlocksPerSm;
  static constexpr int rows = groups * group_rows, tiles = rows / Tiles::tile_rows;
  static constexpr int step_channels = panel_row_bytes / sizeof(T),
                       weight_pieces = Parts * step_channels / 8;
  static constexpr int feature_bytes = rows * panel_row_bytes,
                       weight_bytes = Width * weight_pieces * 16;
  using Pipeline =
      hopper::Pipeline<groups, Producers, Stages, feature_bytes + weight_bytes, (Parts > 1)>;
};

// Blocks of 256 rows were 3 to 27% slower than these of 128, and so, at width 64, were ones of 64.
template <class Visit>
void with_policy(const Convolve& op, Visit&& visit) {
  if (op.dtype == DType::f32) {
    return with_constant<2, 3>(op.allows_tf32 ? 2 : 3, [&](auto parts) {
      with_constant<64, 96, 128>(
          best_width(op.weights.outputs, {64, 96, 128}, 32),
          [&](auto width) { visit(Policy<float, parts, width, 4, 5, 1>{}); });
    });
  }
  with_16_bit_type(op.dtype, [&]<class T>(T) {
    switch (best_width(op.weights.outputs, {64, 96, 128, 256}, 64)) {
      case 64: return visit(Policy<T, 1, 64, 4, 4, 2>{});
      case 96: return visit(Policy<T, 1, 96, 3, 3, 2>{});
      case 128: return visit(Policy<T, 1, 128, 2, 3, 2>{});
      default: return visit(Policy<T, 1, 256, 4, 4, 1>{});
    }
  });
}

// The parts of a step's f32 weights lie side by side, as [outputs, parts * 32].
template <class P>
__device__ SharedMatrix split_weights_at(uint32_t base) {
  return {base, P::weight_pieces * SharedMatrix::quadrant_bytes, SharedMatrix::quadrant_bytes};
}

struct Layout {
  int steps, column_blocks;
  float* bias;
  char* weights;  // a panel for each [column block, offset, step]
  int jobs;
};

// Casts and pads the weights and the bias, and stores each step's weights exactly as a stage holds
// them, so that one bulk copy loads them. A thread takes 8 inputs of one output, and a warp lies
// along whichever axis is contiguous. Floor: the weights read and written once.
template <class P>
__global__ void stage_weights(Weights weights, Layout layout, int64_t count) {
  constexpr int pieces = P::step_channels / 8;
  if (first_index() < layout.column_blocks * P::width)
    layout.bias[first_index()] = weights.bias_at<float>(first_index());
  for (int64_t index = first_index(); index < count; index += index_stride()) {
    const uint32_t panel = index / (P::width * pieces), within = index % (P::width * pieces);
    // Two pieces make a sector, which is written whole.
    const bool is_along_inputs = weights.input_pitch == 1;
    const int piece = is_along_inputs ? within % pieces : within / (2 * P::width) * 2 + within % 2;
    const int column = is_along_inputs ? within / pieces : within / 2 % P::width;
    const int row = channel_at(column), first = panel % layout.steps * P::step_channels;
    Pack<float, 8> values = load_weights<8>(
        weights, panel / layout.steps % weights.offsets,
        panel / layout.steps / weights.offsets * P::width + column,
        [&](int i) { return first + (P::parts == 1 ? 8 * piece + i : 2 * piece + channel_at(i)); });
    char* to = layout.weights + int64_t{panel} * P::weight_bytes;
    if constexpr (P::parts == 1) {
      store_rounded<typename P::T>(to + panel_offset(row, piece), 0, values);
    } else {
      const SharedMatrix matrix = split_weights_at<P>(0);
      to += row / 8 * matrix.row_stride + piece * matrix.column_stride + row % 8 * 16;
#pragma unroll
      for (int part = 0; part < P::parts; ++part, to += pieces * matrix.column_stride) {
        store_rounded<__nv_bfloat16>(to, 0, values);
#pragma unroll
        for (float& value : values.values) value -= widened(convert<__nv_bfloat16>(value));
      }
    }
  }
}

// Starts sums += features * weights for one step in 16 bits. `features` is this warpgroup's panel.
template <class P, int Count>
__device__ void multiply_whole(FloatTile (&sums)[Count], uint32_t features, uint32_t weights) {
  const uint64_t left = describe_panel(features), right = describe_panel(weights);
  warpgroup::begin();
#pragma unroll
  for (int i = 0; i < P::step_channels / tile_size; ++i)
    multiply_panels<typename P::T, false>(sums, left + 2 * i, right + 2 * i);
}

// This warp's rows of a warpgroup's panel of f32 features.
template <int Parts>
__device__ LeftParts<Parts> load_parts(uint32_t features) {
  LeftParts<Parts> left;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = threadIdx.x / warp_size % 4 * tile_size + quadrant_row(i % 2);
    float4 four;
    asm volatile("ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];"
                 : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w)
                 : "r"(features + panel_offset(row, lane() % 4 * 2 + i / 2))
                 : "memory");
    left.set(i / 2, i % 2, four.x, four.y);
    left.set(i / 2, i % 2 + 2, four.z, four.w);
  }
  return left;
}

// 128 sorted rows by `P::width` output channels.
struct Job {
  int first_row, column_block;
  uint4 masks;

  __device__ uint32_t mask(int tile) const {
    return tile == 0 ? masks.x : tile == 1 ? masks.y : tile == 2 ? masks.z : masks.w;
  }
  __device__ uint32_t offsets() const { return masks.x | masks.y | masks.z | masks.w; }
};

// Calls visit(job) for each of this block's jobs. The first jobs are the longest, so the blocks
// take every other round in reverse.
template <class P, class Visit>
__device__ void for_each_job(const Convolve& op, const Layout& layout, Visit visit) {
  const auto job_at = [&](int round) {
    const int index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (index >= layout.jobs) return Job{-1};
    const int rows = index / layout.column_blocks;
    return Job{rows * P::rows, index % layout.column_blocks,
               __ldg(reinterpret_cast<const uint4*>(op.tiles.masks) + rows)};
  };
  Job next = job_at(0);
  for (int round = 1; next.first_row >= 0; ++round) {
    const Job job = next;
    next = job_at(round);
    visit(job);
  }
}

// A producer warp's part of a job. It takes every `producers`-th step of the block, from `step` on,
// bulk-copies that step's weights and gathers its feature rows.
template <class P>
__device__ void produce(const Convolve& op, const Layout& layout, typename P::Pipeline& pipeline,
                        const Job& job, int& step) {
  for (uint32_t offsets = job.offsets(); offsets; offsets &= offsets - 1, step -= layout.steps) {
    if (step >= layout.steps) continue;
    const int offset = __ffs(offsets) - 1;
    const int32_t* table = op.tiles.rows + offset * op.tiles.length + job.first_row + lane();
    int32_t rows[P::tiles];
#pragma unroll
    for (int i = 0; i < P::tiles; ++i)
      rows[i] = job.mask(i) >> offset & 1 ? __ldg(table + i * Tiles::tile_rows) : -1;
    for (; step < layout.steps; step += pipeline.producers) {
      pipeline.produce([&](uint32_t stage, Barrier full) {
        const int64_t panel =
            (int64_t{job.column_block} * op.weights.offsets + offset) * layout.steps + step;
        if (lane() == 0)
          full.arrive_with_bulk_copy(stage + P::feature_bytes,
                                     layout.weights + panel * P::weight_bytes, P::weight_bytes);
#pragma unroll
        for (int i = 0; i < P::tiles; ++i) {
          if ((job.mask(i) | job.mask(i ^ 1)) >> offset & 1)
            gather_panel<typename P::T>(stage + i * Tiles::tile_rows * panel_row_bytes, op.in,
                                        rows[i], step * P::step_channels);
        }
      });
    }
  }
}

// A consumer warpgroup's part of a job: 64 of the rows. It skips the offsets that those lack.
template <class P>
__device__ void consume(const Convolve& op, const Layout& layout, typename P::Pipeline& pipeline,
                        const Job& job, int warp) {
  const int group = warp / 4, first_channel = job.column_block * P::width;
  const int position = job.first_row + warp * tile_size + lane() / 4;
  const int32_t upper_row = __ldg(op.tiles.order + position),
                lower_row = __ldg(op.tiles.order + position + 8);
  // The shuffles tell the compiler that a warp never diverges around its products.
  const uint32_t own_offsets =
      __shfl_sync(whole_warp, group ? job.masks.z | job.masks.w : job.masks.x | job.masks.y, 0);
  FloatTile sums[P::width / tile_size] = {};
  [[maybe_unused]] FloatTile product[P::width / tile_size] = {};
  const uint32_t own_panel = group * group_rows * panel_row_bytes;
  for (uint32_t offsets = __shfl_sync(whole_warp, job.offsets(), 0); offsets;
       offsets &= offsets - 1) {
    const bool is_needed = own_offsets & offsets & -offsets;
    for (int step = 0; step < layout.steps; ++step) {
      if constexpr (P::parts == 1) {
        pipeline.consume(sums, is_needed, [&](uint32_t stage) {
          multiply_whole<P>(sums, stage + own_panel, stage + P::feature_bytes);
        });
      } else {
        pipeline.consume(product, is_needed, [&](uint32_t stage) {
          const SharedMatrix weights = split_weights_at<P>(stage + P::feature_bytes);
          multiply_parts<false>(product, load_parts<P::parts>(stage + own_panel),
                                [&](int part, int depth) {
                                  return warpgroup::describe<false>(weights, 0, 2 * part + depth);
                                });
        });
        if (is_needed) add_product(sums, product);
      }
    }
  }
  store_row<typename P::T>(op, layout.bias, sums, 0, upper_row, first_channel);
  store_row<typename P::T>(op, layout.bias, sums, 1, lower_row, first_channel);
  if constexpr (P::parts > 1) {
    for (int bad = !is_row_finite(sums, 0) | !is_row_finite(sums, 1) << 1; bad; bad &= bad - 1)
      recompute_row(op, position + 8 * (__ffs(bad) - 1), first_channel, P::width);
    __syncwarp();
  }
}

// out[q] = bias + the sum over j of in[table[j, q]] * weights[j].
// A block steps through the input channels of each offset that any row of its job has. Producer
// warps fill the pipeline, and two consumer warpgroups multiply.
// Floor: the larger of the padded products, and the gathered rows and weights read from L2.
template <class P>
__global__ void __launch_bounds__(P::Pipeline::threads, P::blocks_per_sm)
    convolve(const __grid_constant__ Convolve op, const __grid_constant__ Layout layout) {
  const int warp = warp_in_block();
  auto pipeline = P::Pipeline::set_up(1);
  if (warp >= 4 * P::groups) {
    int step = warp - 4 * P::groups;
    pipeline.advance(step);
    for_each_job<P>(op, layout,
                    [&](const Job& job) { produce<P>(op, layout, pipeline, job, step); });
    return wait_for_copies();
  }
  for_each_job<P>(op, layout, [&](const Job& job) { consume<P>(op, layout, pipeline, job, warp); });
}

}  // namespace

bool suits_hopper(const Convolve& op, Gpu gpu) {
  const Weights& weights = op.weights;
  // A row shorter than half a panel's would leave most of each stage empty.
  return is_hopper(gpu) && op.dtype != DType::f64 && weights.offsets <= 32 &&
         weights.inputs * info(op.dtype).size > panel_row_bytes / 2 && weights.outputs > 32;
}

int64_t convolve_on_hopper(const Convolve& op, Gpu gpu, bool launches) {
  int64_t bytes;
  with_policy(op, [&]<class P>(P) {
    Layout layout{static_cast<int>(divide_up(op.weights.inputs, P::step_channels)),
                  static_cast<int>(divide_up(op.weights.outputs, P::width))};
    const int64_t weight_bytes =
        int64_t{layout.column_blocks} * op.weights.offsets * layout.steps * P::weight_bytes;
    bytes = weight_bytes + layout.column_blocks * P::width * sizeof(float);
    if (!launches) return;
    layout.weights = static_cast<char*>(op.scratch);
    layout.bias = reinterpret_cast<float*>(layout.weights + weight_bytes);
    layout.jobs = op.tiles.length / P::rows * layout.column_blocks;
    // Short jobs share a block, whose producers then run ahead into the next: up to a fifth faster.
    // Long ones differ too much in length for a fixed division.
    const bool is_persistent = op.weights.offsets * layout.steps <= 32;
    const int resident = P::blocks_per_sm * gpu.properties.multiprocessors;
    const unsigned blocks = is_persistent ? lesser(layout.jobs, resident) : layout.jobs;
    const int64_t pieces = weight_bytes / (16 * P::parts);
    launch_kernel(stage_weights<P>, {blocks_for(pieces)}, gpu, op.weights, layout, pieces);
    launch_kernel(convolve<P>, {blocks, P::Pipeline::threads, P::Pipeline::bytes}, gpu, op, layout);
  });
  return bytes;
}

}  // namespace pixvox::sparse
