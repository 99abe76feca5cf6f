#include "pixvox/rays/loops.h"

#include "along.cuh"

namespace pixvox::rays {

#define PIXVOX_RUN_ALONG(Operation) \
  void run(const Operation& op, Gpu gpu) { launch_along(op, gpu); }

PIXVOX_RAYS_LOOPS(PIXVOX_RUN_LOOP)
PIXVOX_ALONG_RAYS(PIXVOX_RUN_ALONG)

}  // namespace pixvox::rays
