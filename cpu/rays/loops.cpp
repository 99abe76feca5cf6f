#include "pixvox/rays/loops.h"

#include "along.h"

namespace pixvox::rays {

#define PIXVOX_RUN_ALONG(Operation) \
  void run(const Operation& op, Cpu cpu) { launch_along(op, cpu); }

PIXVOX_RAYS_LOOPS(PIXVOX_RUN_LOOP)
PIXVOX_ALONG_RAYS(PIXVOX_RUN_ALONG)

}  // namespace pixvox::rays
