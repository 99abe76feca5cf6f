// Forward pass, loss and backward pass of the network in one kernel.
#pragma once

#include "../core/reduce.cuh"
#include "mlp_last_sums.cuh"
#include "mlp_sums.cuh"

namespace pixvox::fields {

// The slabs of one launch, and its scratch.
struct BackwardLaunch {
  int64_t first_slab, end_slab;
  const void* staged_weights;
  float* losses;         // one for each block
  float4* block_sums;    // of the weight gradient, as far as it is summed on chip
  float4* team_sums;     // if their place is global
  Features stash;        // if it is not on chip; its first row is the launch's
  int cleared_per_slab;  // of the gradient's packs of four
};

// Spread over the slabs, the gradient's clearing hides behind their arithmetic.
__device__ inline void clear_share(const MlpBackward& op, int per_slab, int64_t slab) {
  float4* const packs = reinterpret_cast<float4*>(op.weight_gradient) + slab * per_slab;
  const int count = lesser<int64_t>(per_slab, op.n_cleared / 4 - slab * per_slab);
#pragma unroll 1
  for (int i = gpu::lane(); i < count; i += gpu::warp_size) packs[i] = {};
}

// A lane's targets, fetched a few columns ahead and converted only when they are needed.
class Targets {
 public:
  __device__ Targets(const Reals& all, int64_t row, int n_outputs, bool is_in_batch)
      : own_(all.from(row * n_outputs)), n_outputs_(is_in_batch ? n_outputs : 0) {
#pragma unroll
    for (int i = 0; i < ahead; ++i) bits_[i] = fetch(i);
  }

  __device__ float operator()(int column) {
    const uint32_t bits = bits_[0];
#pragma unroll
    for (int i = 1; i < ahead; ++i) bits_[i - 1] = bits_[i];
    bits_[ahead - 1] = fetch(column + ahead);
    if (own_.dtype == DType::f16) return __half2float(__ushort_as_half(bits));
    return __uint_as_float(own_.dtype == DType::f32 ? bits : bits << 16);
  }

 private:
  static constexpr int ahead = 4;

  __device__ uint32_t fetch(int column) const {
    if (column >= n_outputs_) return 0;
    return own_.dtype == DType::f32 ? __ldg(static_cast<const uint32_t*>(own_.data) + column)
                                    : __ldg(static_cast<const uint16_t*>(own_.data) + column);
  }

  Reals own_;
  int n_outputs_;
  uint32_t bits_[ahead];
};

// The warps that share a stash and a scale.
template <class Model>
struct Team {
  static constexpr int size = Model::stash_on_chip ? Model::strips : 1;

  int index, member;

  __device__ explicit Team(int warp) : index(warp / size), member(warp % size) {}

  __device__ void meet() const {
    if constexpr (size == 1) {
      __syncwarp();
    } else {
      asm volatile("bar.sync %0, %1;" ::"r"(index + 1), "n"(size * gpu::warp_size) : "memory");
    }
  }

  // After this, each warp may multiply what all have stored.
  __device__ void share_stores() const {
    if constexpr (Model::warpgroups) gpu::warpgroup::publish_stores();
    meet();
  }

  __device__ float largest(float magnitude, float* reduction) const {
    magnitude = gpu::warp_max_magnitude(magnitude);
    if (size == 1) return magnitude;
    if (gpu::lane() == 0) reduction[index * size + member] = magnitude;
    meet();
    return gpu::warp_max_magnitude(reduction[index * size + gpu::lane() % size]);
  }
};

// Adds up the teams' sums, in a fixed order.
__device__ inline void store_block_sums(const float4* team_sums, int teams, int count,
                                        float4* out) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    float4 total = team_sums[i];
    for (int team = 1; team < teams; ++team) {
      const float4 part = team_sums[team * count + i];
      total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
    out[i] = total;
  }
}

// Each warp takes a slab forward and back in registers, leaving every layer's input and gradient in
// the stash. If that is on chip, its team multiplies the two on the way back.
// Floor: 6 operations a weight and sample on tensor cores, and a read and a write of the features.
template <class Model>
__device__ __forceinline__ void backpropagate(const MlpBackward& op, const BackwardLaunch& launch) {
  extern __shared__ __align__(128) char shared[];
  constexpr bool on_chip = Model::stash_on_chip;
  // Where there are registers to spare for the next input.
  constexpr bool fetches_early = Model::strips <= 4 && Model::kept_tiles <= 10;
  const MlpShape& shape = Model::shape(op);
  const MlpPlan& plan = Model::plan(op);
  const Slots slots(shape, plan, true);
  const int warp = gpu::warp_in_block(), depth = shape.n_hidden_layers,
            n_sums = shape.n_matrix_params() / 4;
  const Team<Model> team(warp);
  float* const reduction = reinterpret_cast<float*>(shared);
  const OutputColumns outputs(shared + plan.outputs_offset + warp * plan.output_bytes_per_warp);

  constexpr int quadrant = gpu::SharedMatrix::quadrant_bytes;
  const uint32_t team_base = __cvta_generic_to_shared(shared) + plan.strips_offset +
                             team.index * team.size * plan.strips_per_warp * strip_bytes;
  const gpu::SharedMatrix team_stash{team_base, quadrant, 4 * team.size * quadrant};
  const auto strips_from = [&](int first) {
    return SharedStrips{team_stash.address(2 * team.member, first), quadrant,
                        team_stash.column_stride};
  };
  const SharedStrips strips = strips_from(Model::relays ? strips_before_input : 0);

  const int64_t rows = op.inputs.rows, stride = gridDim.x * plan.warps;
  int64_t index = launch.first_slab + blockIdx.x * plan.warps + warp;
  auto input = first_input<Model>(op, shape, index);
  const auto weights = place_weights<Model>(op, shape, shared, launch.staged_weights, true);
  const int teams = plan.warps / team.size;
  float4* const team_sums = plan.sums == Place::global
                                ? launch.team_sums + int64_t{blockIdx.x} * teams * n_sums
                                : reinterpret_cast<float4*>(shared + plan.sums_offset);
  TeamSums<Model> sums(shape, team_sums + team.index * n_sums, team.member);
  if constexpr (on_chip && !Model::kept_tiles) sums.clear_memory();
  const LastSums<Model::strips> last_sums(shared + plan.sums_offset, warp);
  if constexpr (Model::sums_last) last_sums.clear();
  __syncthreads();

  Objective objective = op.objective;
  objective.type = Model::loss(objective);
  float loss = 0;
  for (; index - warp < launch.end_slab; index += stride) {
    const auto stash = [&] {
      if constexpr (on_chip) {
        return strips;
      } else {
        auto* signs =
            reinterpret_cast<uint16_t*>(shared + plan.signs_offset + warp * slots.sign_bytes());
        const auto spilled = [&]<class Memory>() {
          return SpilledStrips<Memory>{Memory(launch.stash, index - launch.first_slab),
                                       signs + gpu::lane(), strips_from(0)};
        };
        if constexpr (Model::spills_tiles) {
          return spilled.template operator()<TiledStrips>();
        } else {
          return spilled.template operator()<FeatureStrips>();
        }
      }
    }();
    const auto layers = layers_of<Model>(shape, slots, weights, stash);
    const int64_t row = index * Features::slab_rows + gpu::lane();
    Targets targets(objective.targets, row, shape.n_outputs, row < rows);
    input.begin(index, strips);
    if (!Model::encodes && objective.type == LossType::external && launch.cleared_per_slab)
      clear_share(op, launch.cleared_per_slab, index);
    const auto last = layers.forward([&](auto&& visit) { input.for_each(strips, visit); });

    // Outputs, and later the inputs, take the place of relayed strips.
    const auto free_relay = [] {
      if constexpr (Model::copies) TiledStrips::wait_for_copies<0>();
    };
    free_relay();
#pragma unroll 1
    for (int strip = 0; strip < slots.outputs; ++strip)
      outputs.store(strip, layers.output(last, strip), shape.n_outputs);
    __syncwarp();
    const auto own_output = [&](int column) -> float& { return outputs.at(gpu::lane(), column); };
    float largest = 0;
    if (row < rows) {
      largest = score_sample(objective, shape.output_activation, shape.n_outputs, row, own_output,
                             targets, loss);
    } else {
      for (int column = 0; column < shape.n_outputs; ++column) own_output(column) = 0;
    }
    __syncwarp();
    if (fetches_early) input.fetch(index + stride);
    const int exponent = gradient_exponent(team.largest(largest, reduction));
    const float scale = power_of_two(-exponent);
    if (gpu::lane() == 0) {
      if (!on_chip) launch.stash.slab_scales[index - launch.first_slab] = scale;
      if (op.input_gradient && index < launch.end_slab)
        op.input_gradient.slab_scales[index] = scale;
    }
#pragma unroll 1
    for (int strip = 0; strip < slots.outputs; ++strip)
      stash.store(slots.delta(depth) + strip,
                  to_half(outputs.load(strip, shape.n_outputs), power_of_two(exponent)));
    if constexpr (Model::sums_last)
      last_sums.add(last.strips, to_half(outputs.load(0, shape.n_outputs), power_of_two(exponent)),
                    scale);
    __syncwarp();

    const auto add_weight_gradient = [&](auto matrix) {
      if constexpr (on_chip) {
        if (!op.weight_gradient) return;
        team.share_stores();
        sums.add(matrix, team_stash, slots, scale);
      }
    };
    // A gradient may take the place of activations that the team has been multiplying.
    const auto keep_delta = [&](int matrix, const auto& delta) {
      (on_chip && Model::relu) ? team.meet() : __syncwarp();
      if (slots.keeps_delta(matrix)) layers.keep(slots.delta(matrix), delta);
    };
    if constexpr (Model::kept_tiles) {
      add_weight_gradient(Constant<Model::shape().n_hidden_layers>{});
    } else {
      add_weight_gradient(depth);
    }
    auto delta =
        layers.from_output([&](int strip) { return stash.load(slots.delta(depth) + strip); });
    const auto go_back_through = [&](auto matrix) {
      keep_delta(matrix, delta);
      add_weight_gradient(matrix);
      delta = layers.backward(delta, matrix);
    };
    if constexpr (Model::kept_tiles) {
      count_down<Model::shape().n_hidden_layers - 1, 1>(go_back_through);
    } else {
#pragma unroll 1
      for (int matrix = depth - 1; matrix > 0; --matrix) go_back_through(matrix);
    }
    keep_delta(0, delta);
    if (!fetches_early) input.fetch(index + stride);
    if (!Model::encodes && op.input_gradient) {
#pragma unroll 2
      for (int strip = 0; strip < slots.inputs; ++strip)
        Slab(index, rows).store(op.input_gradient, strip, layers.input_gradient(delta, strip));
    }
    add_weight_gradient(Constant<0>{});
    team.meet();
    free_relay();
    if constexpr (Model::encodes) {
      if constexpr (Model::trains_encoding || Model::wants_input_gradient) {
#pragma unroll 2
        for (int strip = 0; strip < slots.inputs; ++strip)
          strips.store(strip, layers.input_gradient(delta, strip));
        input.backward(index, strips, scale);
      }
    }
  }

  if constexpr (Model::streams) weights.wait();
  __syncthreads();
  if constexpr (on_chip) {
    sums.finish();
    __syncthreads();
    store_block_sums(team_sums, teams, n_sums, launch.block_sums + int64_t{blockIdx.x} * n_sums);
  }
  if constexpr (Model::sums_last)
    last_sums.store(&launch.block_sums->x + blockIdx.x * few_outputs * shape.n_neurons, plan.warps);
  loss = gpu::block_sum(loss, reduction);
  if (threadIdx.x == 0) launch.losses[blockIdx.x] = loss;
}

}  // namespace pixvox::fields
