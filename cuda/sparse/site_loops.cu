#include "../core/launch.cuh"
#include "pixvox/sparse/loops.h"

namespace pixvox::sparse {

PIXVOX_SITE_LOOPS(PIXVOX_RUN_LOOP)

}  // namespace pixvox::sparse
