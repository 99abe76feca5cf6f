#include "pixvox/fields/image.h"

#include "../core/launch.cuh"

namespace pixvox::fields {

void run(const SampleImage& op, Gpu gpu) {
  gpu::launch_linear(op.count, gpu, [op] __device__(int64_t sample) { op.element(sample); });
}

}  // namespace pixvox::fields
