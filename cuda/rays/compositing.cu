#include "pixvox/rays/compositing.h"

#include "along.cuh"

namespace pixvox::rays {
namespace {

template <class Pass>
void launch_pass(const Pass& op, Gpu gpu) {
  if (op.gives_slopes) return launch_along(PassOn<Pass, Dual>{op}, gpu);
  launch_along(PassOn<Pass, float>{op}, gpu);
}

}  // namespace

void run(const Composite& op, Gpu gpu) { launch_pass(op, gpu); }

void run(const CompositeBackward& op, Gpu gpu) { launch_pass(op, gpu); }

}  // namespace pixvox::rays
