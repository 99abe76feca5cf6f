#include "pixvox/rays/layout.h"

#include <cub/device/device_scan.cuh>

#include "../core/launch.cuh"

namespace pixvox::rays {
namespace {

// Without `storage` it only says how much is needed. There are at most 2^30 + 1 counts.
size_t sum_counts(const SumCounts& op, void* storage, size_t bytes, Gpu gpu) {
  gpu::check(cub::DeviceScan::InclusiveSum(storage, bytes, op.counts, op.counts, int(op.length),
                                           gpu.stream),
             "sum the rays' counts");
  return bytes;
}

}  // namespace

int64_t scratch_bytes(const SumCounts& op, Gpu gpu) { return sum_counts(op, nullptr, 0, gpu); }

void run(const SumCounts& op, Gpu gpu) { sum_counts(op, op.scratch, scratch_bytes(op, gpu), gpu); }

}  // namespace pixvox::rays
