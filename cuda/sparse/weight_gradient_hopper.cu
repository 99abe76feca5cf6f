// The weight gradient of wide layers, on Hopper's wgmma.
#include "hopper.cuh"
#include "weight_gradient.cuh"

namespace pixvox::sparse {
namespace {

using namespace gpu;
using namespace gpu::hopper;

// wgmma reads 16-bit rows from shared memory, as a panel for every 64 channels. In f32 it takes
// `Parts` bf16 values for each: producers split the output's gradient as they gather it, and
// consumers split the input, which they load into registers.
template <class Value, int Parts, int Width, int Producers, int Stages, int BlocksPerSm>
struct Policy {
  using T = Value;
  static constexpr int parts = Parts, groups = 2, width = Width, blocks_per_sm = BlocksPerSm;
  static constexpr int height = groups * group_rows, pairs = Parts == 1 ? 64 : 32;
  static constexpr int left_panel_channels = panel_row_bytes / sizeof(T);
  static constexpr int left_panels = height / left_panel_channels,
                       right_panels = divide_up(Width, panel_channels);
  static constexpr int panel_bytes = pairs * panel_row_bytes,
                       left_bytes = left_panels * panel_bytes,
                       part_bytes = right_panels * panel_bytes;
  using Pipeline =
      hopper::Pipeline<groups, Producers, Stages, left_bytes + Parts * part_bytes, (Parts > 1)>;
};

// Half of a stage's f32 rows of the output's gradient, in a warp's registers. One load takes 32
// channels of four rows.
template <class P>
struct HalfOfRows {
  static constexpr int across = P::width / 32, count = 4 * across;
  float4 values[count];
  int half;

  // The two rows of half a warp are four apart, so that the swizzle sends them to different banks.
  __device__ int row(int i) const {
    return 16 * half + i / across / 2 * 8 + i / across % 2 * 2 + lane() / 8 % 2 * 4 + lane() / 16;
  }
  static __device__ int channel(int i) { return i % across * 32 + lane() % 8 * 4; }

  // Each lane names one row of the stage, or -1 for zeros.
  __device__ HalfOfRows(const FeatureRows& from, int32_t own_row, int first_channel, int half)
      : half(half) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int32_t source = __shfl_sync(whole_warp, own_row, row(i));
      const int column = first_channel + channel(i);
      const bool is_present = source >= 0 && column < from.pitch;
      const float* address = static_cast<const float*>(from.data) + int64_t{source} * from.pitch +
                             (first_channel + channel(0)) + i % across * 32;
      float4& four = values[i] = {};
      // Written as a condition it would be a branch, which keeps the next load from being issued.
      asm volatile(
          "{.reg .pred p; setp.ne.u32 p, %4, 0; @p ld.global.nc.L1::no_allocate.v4.f32 "
          "{%0,%1,%2,%3}, [%5];}"
          : "+f"(four.x), "+f"(four.y), "+f"(four.z), "+f"(four.w)
          : "r"(uint32_t{is_present}), "l"(address));
    }
  }

  __device__ void store_parts(uint32_t panels) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      TypedTile<float> split;
      split.set<P::parts - 1>(0, values[i].x, values[i].y);
      split.set<P::parts - 1>(1, values[i].z, values[i].w);
      // The swizzle is an exclusive or, so these offsets differ from the first by constants.
      const uint32_t first = panel_offset(row(0) % 8, lane() % 8 / 2) + lane() % 2 * 8;
      const int down = i / across, column = i % across;
      const uint32_t to =
          panels + (first ^ (down % 2 * (2 * panel_row_bytes + 32) ^ column % 2 * 64)) +
          (16 * half + down / 2 * 8) * panel_row_bytes + column / 2 * P::panel_bytes;
#pragma unroll
      for (int part = 0; part < P::parts; ++part) {
        const uint32_t* words = split.parts[part].quadrants;
        asm volatile("st.shared.v2.b32 [%0], {%1,%2};" ::"r"(to + part * P::part_bytes),
                     "r"(words[0]), "r"(words[1])
                     : "memory");
      }
    }
  }
};

// A warp copies 32 rows for each of a lane's `rows` into consecutive panels.
template <class T, int Panels, int Rounds>
__device__ void gather_panels(uint32_t to, const FeatureRows& from, const int32_t (&rows)[Rounds],
                              int first_channel) {
#pragma unroll
  for (int i = 0; i < Rounds * Panels; ++i)
    gather_panel<T>(to + i * warp_size * panel_row_bytes, from, rows[i % Rounds],
                    first_channel + i / Rounds * (panel_row_bytes / sizeof(T)));
}

// A producer warp fills one stage, with the pairs from `first` on that lie before `end`.
template <class P>
__device__ void produce(const WeightGradient& op, typename P::Pipeline& pipeline,
                        BlockTile block_tile, int64_t first, int32_t end) {
  using T = P::T;
  constexpr int rounds = P::pairs / warp_size;
  int32_t inputs[rounds], outputs[rounds];
#pragma unroll
  for (int i = 0; i < rounds; ++i) {
    const int64_t pair = first + i * warp_size + lane();
    inputs[i] = pair < end ? __ldg(op.pairs.inputs + pair) : -1;
    outputs[i] = pair < end ? __ldg(op.pairs.outputs + pair) : -1;
  }
  if constexpr (P::parts == 1) {
    pipeline.produce([&](uint32_t stage, Barrier) {
      gather_panels<T, P::left_panels>(stage, op.in, inputs, block_tile.input);
      gather_panels<T, P::right_panels>(stage + P::left_bytes, op.out_gradient, outputs,
                                        block_tile.output);
    });
  } else {
    const HalfOfRows<P> early(op.out_gradient, outputs[0], block_tile.output, 0);
    pipeline.produce([&](uint32_t stage, Barrier) {
      early.store_parts(stage + P::left_bytes);
      const HalfOfRows<P> late(op.out_gradient, outputs[0], block_tile.output, 1);
      gather_panels<T, P::left_panels>(stage, op.in, inputs, block_tile.input);
      late.store_parts(stage + P::left_bytes);
      warpgroup::publish_stores();
    });
  }
}

// This warp's 16 input channels of a stage's f32 rows, transposed.
template <class P>
__device__ LeftParts<P::parts> load_parts(uint32_t stage, int warp) {
  const auto load = [&](int pair, int channel) {
    float value;
    asm volatile(
        "ld.shared.f32 %0, [%1];"
        : "=f"(value)
        : "r"(stage + warp / 2 * P::panel_bytes + panel_offset(pair, channel / 4) + channel % 4 * 4)
        : "memory");
    return value;
  };
  LeftParts<P::parts> left;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int pair = i / 4 * tile_size + quadrant_column(i % 4);
    const int channel = warp % 2 * tile_size + quadrant_row(i % 4);
    left.set(i / 4, i % 4, load(pair, channel), load(pair + 1, channel));
  }
  return left;
}

// partial[split] = the sum over the split's pairs (p, q) of transpose(in[p]) * out_gradient[q].
// A block takes 128 input by `P::width` output channels for one split. Producer warps gather
// `P::pairs` pairs into each stage. Each of two consumer warpgroups multiplies 64 of the input
// channels.
// Floor: the larger of the products, and the gathered rows read from L2.
template <class P>
__global__ void __launch_bounds__(P::Pipeline::threads, P::blocks_per_sm)
    sum_split(const __grid_constant__ WeightGradient op, Splits splits) {
  const BlockTile block_tile = tile_of_block(op, P::height, P::width);
  const Splits::Split split = find_split(splits, op.pairs, block_tile.split);
  const int64_t first = split.begin + int64_t{split.index} * P::pairs,
                stride = int64_t{split.n_splits} * P::pairs;
  const int runs =
      __shfl_sync(whole_warp, divide_up(greater<int64_t>(split.end - first, 0), stride), 0);
  const int warp = warp_in_block(), group = warp / 4;
  auto pipeline = P::Pipeline::set_up(0);

  if (group >= P::groups) {
    const int producer = warp - 4 * P::groups;
    pipeline.advance(producer);
    for (int run = producer; run < runs; run += pipeline.producers)
      produce<P>(op, pipeline, block_tile, first + run * stride, split.end);
    return wait_for_copies();
  }

  const auto describe = [](uint32_t panels, int depth) {
    return describe_panel(panels + depth * tile_size * panel_row_bytes, P::panel_bytes);
  };
  FloatTile sums[P::width / tile_size] = {};
  [[maybe_unused]] FloatTile product[P::width / tile_size] = {};
  for (int run = 0; run < runs; ++run) {
    if constexpr (P::parts == 1) {
      pipeline.consume(sums, true, [&](uint32_t stage) {
        warpgroup::begin();
#pragma unroll
        for (int depth = 0; depth < P::pairs / tile_size; ++depth)
          multiply_panels<typename P::T, true>(sums,
                                               describe(stage + group * P::panel_bytes, depth),
                                               describe(stage + P::left_bytes, depth));
      });
    } else {
      pipeline.consume(product, true, [&](uint32_t stage) {
        multiply_parts<true>(product, load_parts<P>(stage, warp), [&](int part, int depth) {
          return describe(stage + P::left_bytes + part * P::part_bytes, depth);
        });
      });
      add_product(sums, product);
    }
  }
  store_sums<typename P::T>(op, block_tile, split, sums, warp * tile_size, 0);
}

template <class Visit>
void with_policy(const WeightGradient& op, Visit&& visit) {
  const int outputs = op.out_gradient.channels;
  if (op.dtype == DType::f32) {
    return with_constant<2, 3>(op.allows_tf32 ? 2 : 3, [&](auto parts) {
      with_constant<96, 128>(best_width(outputs, {96, 128}, 32),
                             [&](auto width) { visit(Policy<float, parts, width, 4, 5, 1>{}); });
    });
  }
  with_16_bit_type(op.dtype, [&]<class T>(T) {
    best_width(outputs, {128, 256}, 128) == 256 ? visit(Policy<T, 1, 256, 4, 4, 1>{})
                                                : visit(Policy<T, 1, 128, 2, 3, 2>{});
  });
}

}  // namespace

bool suits_hopper(const WeightGradient& op, Gpu gpu) {
  return is_hopper(gpu) && op.dtype != DType::f64 && op.in.channels > 64 &&
         op.out_gradient.channels > 64;
}

Splits sum_splits_on_hopper(const WeightGradient& op, Gpu gpu, bool launches) {
  Splits splits;
  with_policy(op, [&]<class P>(P) {
    splits =
        launch_splits(sum_split<P>, op, P::height, P::width,
                      {P::blocks_per_sm, P::Pipeline::threads, P::Pipeline::bytes}, gpu, launches);
  });
  return splits;
}

}  // namespace pixvox::sparse
