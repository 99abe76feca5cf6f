#include "pixvox/rays/compositing.h"

#include "along.h"

namespace pixvox::rays {
namespace {

template <class Pass>
void launch_pass(const Pass& op, Cpu cpu) {
  if (op.gives_slopes) return launch_along(PassOn<Pass, Dual>{op}, cpu);
  launch_along(PassOn<Pass, float>{op}, cpu);
}

}  // namespace

void run(const Composite& op, Cpu cpu) { launch_pass(op, cpu); }

void run(const CompositeBackward& op, Cpu cpu) { launch_pass(op, cpu); }

}  // namespace pixvox::rays
