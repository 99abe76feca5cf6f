#include "pixvox/sparse/loops.h"

#include "../core/parallel.h"

namespace pixvox::sparse {

PIXVOX_SITE_LOOPS(PIXVOX_RUN_LOOP)
PIXVOX_FEATURE_LOOPS(PIXVOX_RUN_LOOP)

}  // namespace pixvox::sparse
