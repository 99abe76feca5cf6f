#include "pixvox/core/batch_norm.h"

#include "channel_pass.cuh"
#include "pixvox/core/split_batch_norm.h"

namespace pixvox {

int64_t scratch_bytes(const BatchNorm& op, Gpu gpu) {
  return op.sums() ? PassPlan(op, gpu).bytes : 0;
}
void run(const BatchNorm& op, Gpu gpu) {
  op.sums() ? run_with_sums(op, gpu) : run_without_sums(op, gpu);
}

int64_t scratch_bytes(const MeasureBatch& op, Gpu gpu) { return PassPlan(op, gpu).bytes; }
void run(const MeasureBatch& op, Gpu gpu) { run_with_sums(op, gpu); }

int64_t scratch_bytes(const NormalizeMeasured&, Gpu) { return 0; }
void run(const NormalizeMeasured& op, Gpu gpu) { run_without_sums(op, gpu); }

int64_t scratch_bytes(const BatchNormBackward& op, Gpu gpu) { return PassPlan(op, gpu).bytes; }
void run(const BatchNormBackward& op, Gpu gpu) { run_with_sums(op, gpu); }

int64_t scratch_bytes(const SumChannels& op, Gpu gpu) { return PassPlan(op, gpu).bytes; }
void run(const SumChannels& op, Gpu gpu) { run_with_sums(op, gpu); }

}  // namespace pixvox
