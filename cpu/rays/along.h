#pragma once

#include "../core/parallel.h"
#include "pixvox/rays/layout.h"

namespace pixvox::rays {

inline constexpr int64_t rays_per_task = 256;

template <class Operation>
void launch_along(const Operation& op, Cpu) {
  cpu::for_each_run(op.n_rays(), rays_per_task, [&](int64_t begin, int64_t end) {
    for (int64_t ray = begin; ray < end; ++ray) op.along(ray);
  });
  if constexpr (requires { op.pad(0, 1); }) op.pad(0, 1);
}

}  // namespace pixvox::rays
