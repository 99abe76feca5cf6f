#include "pixvox/fields/initialize.h"

#include "../core/launch.cuh"

namespace pixvox::fields {

void run(const Initialize& op, Gpu gpu) {
  gpu::launch_linear(op.n_groups(), gpu,
                     [op] __device__(int64_t group) { op.fill_groups(group, group + 1); });
}

}  // namespace pixvox::fields
