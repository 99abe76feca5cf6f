#include "loops.cuh"

namespace pixvox::sparse {

PIXVOX_SITE_LOOPS(PIXVOX_RUN)

}  // namespace pixvox::sparse
