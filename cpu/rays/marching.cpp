#include "pixvox/rays/marching.h"

#include "along.h"

namespace pixvox::rays {

void run(const March& op, Cpu cpu) {
  if (op.is_for_lanes()) return launch_along(op, cpu);
  cpu::for_each_run(op.n_rays(), rays_per_task, [&](int64_t begin, int64_t end) {
    for (int64_t ray = begin; ray < end; ++ray) op.element(ray);
  });
  op.pad(0, 1);
}

}  // namespace pixvox::rays
