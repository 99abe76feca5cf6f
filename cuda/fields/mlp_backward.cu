#include <vector>

#include "mlp_backward_built_in.cuh"
#include "mlp_gradient.cuh"
#include "partial_sums.cuh"
#include "pixvox/core/carver.h"
#include "pixvox/core/matrix.h"
#include "pixvox/fields/layer.h"

namespace pixvox::fields {
namespace {

constexpr int gather_warps = 16;
// A stash that is not on chip holds about this much, and a larger batch takes several launches.
constexpr int64_t most_stash_bytes = 512 << 20;
// Of a gradient's values. Clearing 12 million in the kernel saves 11 us, and 158 million costs 18.
constexpr int64_t most_cleared = 1 << 24;
constexpr int64_t most_cleared_by_block = 1 << 15;  // where the blocks do not fill the GPU

__global__ void __launch_bounds__(most_mlp_warps* gpu::warp_size, 1)
    backpropagate_common(const __grid_constant__ MlpBackward op,
                         const __grid_constant__ BackwardLaunch launch) {
  backpropagate<CommonModel>(op, launch);
}

// Adds up the blocks' results in a fixed order. A block takes half a tile, and the last the loss.
// Floor: one read of every block's sums, from L2.
__global__ void __launch_bounds__(gather_warps* gpu::warp_size)
    gather_results(const __grid_constant__ MlpBackward op, const float4* block_sums,
                   const float* losses, int blocks) {
  gpu::let_next_start();
  __shared__ float4 partial[gather_warps][gpu::warp_size];
  if (blockIdx.x == gridDim.x - 1) {
    float loss = 0;
    for (int i = threadIdx.x; i < blocks; i += blockDim.x) loss += losses[i];
    loss = gpu::block_sum(loss, &partial[0][0].x);
    if (threadIdx.x == 0 && op.loss) *op.loss = loss;
    return;
  }

  const int warp = threadIdx.x / gpu::warp_size;
  const float4* sums = block_sums + blockIdx.x * gpu::warp_size;
  const auto add = [](float4& a, float4 b) { a = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; };
  float4 total = {};
#pragma unroll 9
  for (int block = warp; block < blocks; block += gather_warps) {
    add(total, sums[int64_t{block} * (op.shape.n_matrix_params() / 4) + gpu::lane()]);
  }
  partial[warp][gpu::lane()] = total;
  __syncthreads();
  if (warp != 0) return;
  for (int other = 1; other < gather_warps; ++other) add(total, partial[other][gpu::lane()]);
  const int tile = blockIdx.x / 2, quadrant = blockIdx.x % 2 * 2;
  gpu::atomic_add(op.weight_gradient + parameter_index(op.shape, tile, quadrant),
                  {total.x, total.y});
  gpu::atomic_add(op.weight_gradient + parameter_index(op.shape, tile, quadrant + 1),
                  {total.z, total.w});
}

// Cuts a batch into launches, and the scratch into their buffers.
class Schedule {
 public:
  Schedule(const MlpBackward& op, Gpu gpu)
      : op_(op),
        plan_(op.kernel.plan),
        slots_(op.shape, plan_, true),
        gpu_(gpu),
        carver_(op.scratch) {
    const int64_t slabs = op.inputs.n_slabs(), n_sums = op.shape.n_matrix_params() / 4;
    shape_ = launch_shape(plan_, divide_up(slabs, plan_.warps), gpu);
    const int64_t blocks = shape_.blocks.x, wave = blocks * plan_.warps;
    // Whole waves, so that no block of one launch reaches into the next one's slabs.
    const int64_t waves =
        greater<int64_t>(1, most_stash_bytes / (wave * slots_.count() * strip_bytes));
    slabs_per_launch_ =
        plan_.stash_on_chip ? slabs : lesser(round_up(slabs, plan_.warps), waves * wave);
    n_launches_ = divide_up(slabs, slabs_per_launch_);

    if (clears_in_kernel())
      buffers_.cleared_per_slab = round_up(divide_up(op.n_cleared / 4, slabs), gpu::warp_size);

    buffers_.staged_weights = carver_.take<char>(staged_weight_bytes(op));
    buffers_.losses = carver_.take<float>(n_launches_ * blocks);
    if (plan_.stash_on_chip) {
      buffers_.block_sums = carver_.take<float4>(blocks * n_sums);
      buffers_.team_sums =
          carver_.take<float4>(plan_.sums == Place::global ? wave / slots_.strips * n_sums : 0);
      return;
    }
    if (plan_.sums_last())
      buffers_.block_sums = carver_.take<float4>(n_launches_ * blocks * last_count() / 4);
    Features& stash = buffers_.stash = Features::slab_by_slab(
        DType::f16, slabs_per_launch_ * Features::slab_rows, slots_.count() * tile_size);
    stash.values.data = carver_.take<char>(stash.bytes());
    stash.slab_scales = carver_.take<float>(slabs_per_launch_);
    const std::vector<WeightProduct> all = products(stash);
    product_scratch_ = carver_.take<char>(plan_.spill == Spill::features
                                              ? scratch_bytes(WeightGradient{all}, gpu)
                                              : scratch_bytes(TiledGradient{op, stash}, gpu));
  }

  int64_t bytes() const { return carver_.bytes(); }

  void launch_all() const {
    if (!clears_in_kernel())
      run(FillBytes{op_.weight_gradient, op_.n_cleared * int64_t{sizeof(float)}}, gpu_);
    stage_weights(op_, const_cast<void*>(buffers_.staged_weights), gpu_);
    for (int i = 0; i < n_launches_; ++i) launch_one(i);
    if (plan_.sums_last() && op_.weight_gradient) {
      const PartialSums last{&buffers_.block_sums->x,
                             static_cast<int>(n_launches_ * shape_.blocks.x), last_count(),
                             op_.weight_gradient + op_.shape.offset(slots_.depth)};
      add_up({&last, 1}, gpu_);
    }
    const unsigned half_tiles = op_.weight_gradient && plan_.stash_on_chip
                                    ? 2 * op_.shape.n_matrix_params() / tile_elements
                                    : 0;
    if (!half_tiles && !op_.loss) return;
    gpu::launch_kernel(gather_results, {half_tiles + 1, gather_warps * gpu::warp_size}, gpu_, op_,
                       buffers_.block_sums, buffers_.losses, n_launches_ * shape_.blocks.x);
  }

 private:
  // A second launch would clear what the first has added. A Trainer's kernels lack the code.
  bool clears_in_kernel() const {
    const int64_t blocks = shape_.blocks.x;
    const int64_t most =
        blocks >= gpu_.properties.multiprocessors ? most_cleared : blocks * most_cleared_by_block;
    return n_launches_ == 1 && op_.objective.type == LossType::external && op_.n_cleared % 4 == 0 &&
           op_.n_cleared <= most;
  }

  int last_count() const { return few_outputs * op_.shape.n_neurons; }

  std::vector<WeightProduct> products(const Features& stash) const {
    std::vector<WeightProduct> all;
    for (int matrix = 0; op_.weight_gradient && matrix <= slots_.depth; ++matrix) {
      const int rows = op_.shape.rows(matrix), columns = op_.shape.columns(matrix);
      all.push_back({stash.part(slots_.delta(matrix) * tile_size, rows),
                     stash.part(slots_.input(matrix) * tile_size, columns),
                     op_.weight_gradient + op_.shape.offset(matrix), rows, columns});
    }
    return all;
  }

  void launch_one(int index) const {
    BackwardLaunch launch = buffers_;
    launch.first_slab = index * slabs_per_launch_;
    launch.end_slab = lesser(launch.first_slab + slabs_per_launch_, op_.inputs.n_slabs());
    launch.losses += index * shape_.blocks.x;
    if (plan_.sums_last()) launch.block_sums += index * shape_.blocks.x * last_count() / 4;
    launch.stash.rows =
        lesser(launch.stash.rows, op_.inputs.rows - launch.first_slab * Features::slab_rows);
    if (op_.kernel.compiled) {
      gpu::launch_kernel(op_.kernel.compiled, shape_, gpu_, op_, launch);
    } else if (plan_.sums == Place::registers) {
      gpu::launch_kernel(backpropagate_common, shape_, gpu_, op_, launch);
    } else {
      (op_.shape.activation == Activation::relu
           ? launch_built_in<true>
           : launch_built_in<false>)(op_, launch, shape_, gpu_);
    }
    if (plan_.stash_on_chip || !op_.weight_gradient) return;
    if (plan_.spill != Spill::features)
      return run(TiledGradient{op_, launch.stash, product_scratch_}, gpu_);
    const std::vector<WeightProduct> all = products(launch.stash);
    run(WeightGradient{all, product_scratch_}, gpu_);
  }

  const MlpBackward& op_;
  const MlpPlan& plan_;
  const Slots slots_;
  const Gpu gpu_;
  Carver carver_;
  gpu::LaunchShape shape_;
  int64_t slabs_per_launch_;
  int n_launches_;
  BackwardLaunch buffers_{};
  void* product_scratch_ = nullptr;
};

}  // namespace

int64_t scratch_bytes(const MlpBackward& op, Gpu gpu) { return Schedule(op, gpu).bytes(); }

void run(const MlpBackward& op, Gpu gpu) { Schedule(op, gpu).launch_all(); }

}  // namespace pixvox::fields
