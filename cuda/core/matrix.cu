#include "pixvox/core/matrix.h"

#include "launch.cuh"

namespace pixvox {

void run(const FillBytes& op, Gpu gpu) {
  if (op.bytes) gpu::check(cudaMemsetAsync(op.data, op.value, op.bytes, gpu.stream), "fill memory");
}

PIXVOX_RUN_LOOP(Compact)
PIXVOX_RUN_LOOP(FillColumns)
PIXVOX_RUN_LOOP(OneHotRows)
PIXVOX_RUN_LOOP(Scale)
PIXVOX_RUN_LOOP(TrimAndCast)

}  // namespace pixvox
