#include "loops.cuh"

namespace pixvox::sparse {

PIXVOX_FEATURE_LOOPS(PIXVOX_RUN)

}  // namespace pixvox::sparse
