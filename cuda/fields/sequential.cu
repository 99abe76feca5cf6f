// Launches a sequential network's kernels, which are in sequential_kernels.cuh.
#include "../core/launch.cuh"
#include "pixvox/core/carver.h"
#include "pixvox/fields/sequential.h"

namespace pixvox::fields {
namespace {

// A batch whose spilled values exceed the first size takes three chunks or more, so that they need
// no more memory than keeping the activations would.
constexpr int64_t least_chunk_bytes = 64 << 20, most_chunk_bytes = 512 << 20;
// A launch counts its rows in 32 bits.
constexpr int64_t most_chunk_tiles = 1 << 24;

class Launcher {
 public:
  Launcher(const SequentialPass& op, Gpu gpu)
      : op_(op), kernels_(*op.kernels), plan_(kernels_.plan), gpu_(gpu) {
    const int64_t tiles = divide_up(op.rows, tile_samples());
    blocks_ = lesser<int64_t>(gpu.properties.multiprocessors,
                              plan_.stages ? divide_up(tiles, plan_.groups) : tiles);
    chunk_tiles_ = round_up(lesser(tiles, most_chunk_tiles), plan_.groups);
    arguments_.n_partials = blocks_;
    if (plan_.sums == WeightSums::spilled) divide_spill(tiles);

    Carver carver(op.scratch);
    arguments_.staged = carver.take<char>(plan_.bias_bytes + plan_.matrix_bytes);
    arguments_.private_slots =
        carver.take<uint4>(int64_t{blocks_} * threads() * plan_.private_slots);
    arguments_.partial_gradients =
        carver.take<float>(int64_t{arguments_.n_partials} * plan_.gradient_size);
    if (plan_.sums == WeightSums::spilled) {
      arguments_.spilled = carver.take<char>(chunk_tiles_ * tile_saved_bytes());
      arguments_.spilled_exponents = carver.take<int>(chunk_tiles_);
    }
    scratch_bytes = carver.bytes();
  }

  int64_t scratch_bytes;

  void run() {
    // Each kernel copies only as many entries as the network has layers.
    LayerArrays parameters[max_sequential_layers], gradients[max_sequential_layers];
    float constants[max_sequential_layers];
    int most_tiles = 0;
    for (size_t i = 0; i < op_.layers.size(); ++i) {
      parameters[i] = op_.layers[i].parameters, gradients[i] = op_.layers[i].gradient;
      constants[i] = op_.layers[i].activation.common.constant;
    }
    for (const LayerPlan& layer : kernels_.layers)
      most_tiles = greater(most_tiles, layer.input_tiles * layer.output_tiles);
    const dim3 tiles(divide_up(most_tiles, 4), op_.layers.size(), plan_.stages ? 2 : 1);
    if (!plan_.stages_in_block)
      gpu::launch_kernel(kernels_.stage, {tiles, 128}, gpu_, arguments_.staged, parameters);

    const int64_t chunk_rows = chunk_tiles_ * tile_samples();
    for (int64_t first = 0; first < op_.rows; first += chunk_rows) {
      select_rows(first, lesser(chunk_rows, op_.rows - first));
      gpu::launch_kernel(kernels_.pass, {dim3(blocks_), threads(), plan_.shared_bytes}, gpu_,
                         arguments_, constants, parameters);
      if (plan_.sums != WeightSums::spilled) continue;
      gpu::launch_kernel(kernels_.multiply_spilled,
                         {dim3(jobs_, arguments_.n_partials), 256, plan_.shared_limit}, gpu_,
                         arguments_);
    }
    if (plan_.sums == WeightSums::none) return;
    gpu::launch_kernel(
        kernels_.reduce,
        {dim3(divide_up(plan_.gradient_size, 128)), arguments_.n_partials > 64   ? 1024
                                                    : arguments_.n_partials > 16 ? 256
                                                                                 : 128},
        gpu_, arguments_.partial_gradients, arguments_.n_partials, op_.adds_gradient, gradients);
  }

 private:
  int threads() const { return plan_.groups * group_warps * gpu::warp_size; }
  int tile_samples() const { return group_warps * plan_.warp_samples(); }
  int64_t tile_saved_bytes() const { return int64_t{group_warps} * plan_.saved_bytes; }

  void divide_spill(int64_t tiles) {
    const int64_t bytes = tiles * tile_saved_bytes();
    if (bytes > least_chunk_bytes) {
      const int64_t chunks = greater<int64_t>(divide_up(bytes, most_chunk_bytes), 3);
      chunk_tiles_ =
          lesser(chunk_tiles_, round_up(divide_up(tiles, chunks), blocks_ * plan_.groups));
    }
    for (const LayerPlan& layer : kernels_.layers) jobs_ += layer.repeats * n_jobs(layer);
    arguments_.n_partials =
        lesser<int64_t>(greater(gpu_.properties.multiprocessors / jobs_, 1), divide_up(tiles, 4));
  }

  void select_rows(int64_t first, int64_t count) {
    for (int i = 0; i < 2; ++i) {
      arguments_.ends.inputs[i] = op_.ends.inputs[i].from(first);
      arguments_.ends.outputs[i] = op_.ends.outputs[i].from(first);
      arguments_.ends.output_gradient[i] = op_.ends.output_gradient[i].from(first);
      arguments_.ends.input_gradient[i] = op_.ends.input_gradient[i].from(first);
    }
    arguments_.rows = count;
    arguments_.adds_to_partials = first > 0;
  }

  const SequentialPass& op_;
  const SequentialKernels& kernels_;
  const SequentialPlan& plan_;
  const Gpu gpu_;
  SequentialArguments arguments_{};
  int blocks_, jobs_ = 0;
  int64_t chunk_tiles_;
};

}  // namespace

int64_t scratch_bytes(const SequentialPass& op, Gpu gpu) { return Launcher(op, gpu).scratch_bytes; }

void run(const SequentialPass& op, Gpu gpu) { Launcher(op, gpu).run(); }

}  // namespace pixvox::fields
