#include "pixvox/detect/matching.h"

#include <cub/block/block_reduce.cuh>

#include "../core/launch.cuh"

namespace pixvox::detect {
namespace {

constexpr int threads = 128;

// claims[box] = argmax over anchors of iou(box, anchor), with ties to the lowest anchor. A block
// takes a box, and each thread every 128th anchor.
__global__ void __launch_bounds__(threads) claim_anchors(Match op) {
  using Reduce = cub::BlockReduce<uint64_t, threads>;
  __shared__ Reduce::TempStorage storage;
  const uint64_t best = Reduce(storage).Reduce(op.best_claim(blockIdx.x, threadIdx.x, threads),
                                               [](uint64_t a, uint64_t b) { return lesser(a, b); });
  if (threadIdx.x == 0) op.claims()[blockIdx.x] = best;
}

// A block takes anchors of image blockIdx.x, a thread for each. Each warp first looks for a fault
// in that image, with a lane for every 32nd box, so that the loop over boxes holds no checks.
__global__ void __launch_bounds__(gpu::default_block_size) assign_boxes(Match op) {
  const int64_t image = blockIdx.x;
  const RowRange rows = op.batch.rows_of(image);
  const int32_t begin = rows.begin, end = rows.end;
  // Invalid offsets give an image no rows.
  uint32_t seen = begin < end ? 0 : Match::fault_bit;
#pragma unroll 1
  for (int32_t row = begin + gpu::lane(); row < end; row += gpu::warp_size)
    seen |= op.claims()[row];
  const bool is_refused =
      __any_sync(gpu::whole_warp, seen & Match::fault_bit) && op.is_refused(image);
  const int32_t first = blockIdx.y * blockDim.x + threadIdx.x, step = gridDim.y * blockDim.x;
  for (int32_t anchor = first; anchor < int32_t(op.n_anchors); anchor += step)
    is_refused ? op.refuse(image, anchor) : op.assign(image, anchor, rows);
}

}  // namespace

void run(const Match& op, Gpu gpu) {
  gpu::launch_kernel(claim_anchors, {dim3(op.batch.capacity), threads}, gpu, op);
  const dim3 blocks(op.batch.segments, lesser(gpu::blocks_for(op.n_anchors), 65535u));
  gpu::launch_kernel(assign_boxes, {blocks}, gpu, op);
}

}  // namespace pixvox::detect
