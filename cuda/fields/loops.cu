#include "pixvox/fields/loops.h"

#include "../core/launch.cuh"

namespace pixvox::fields {

PIXVOX_FIELD_LOOPS(PIXVOX_RUN_LOOP)

}  // namespace pixvox::fields
