#include "../core/parallel.h"
#include "pixvox/radiance/cameras.h"

namespace pixvox::radiance {

PIXVOX_RADIANCE_LOOPS(PIXVOX_RUN_LOOP)

}  // namespace pixvox::radiance
