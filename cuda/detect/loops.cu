#include "pixvox/detect/loops.h"

#include "../core/launch.cuh"

namespace pixvox::detect {

PIXVOX_DETECT_LOOPS(PIXVOX_RUN_LOOP)

}  // namespace pixvox::detect
