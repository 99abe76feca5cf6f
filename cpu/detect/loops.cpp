// The operations that are a plain loop over their `element`.
#include "../core/parallel.h"
#include "pixvox/detect/augmentation.h"
#include "pixvox/detect/matching.h"

namespace pixvox::detect {

PIXVOX_RUN_LOOP(PairIous)
PIXVOX_RUN_LOOP(CodeBoxes)
PIXVOX_RUN_LOOP(DrawFlips)
PIXVOX_RUN_LOOP(FlipImages)
PIXVOX_RUN_LOOP(FlipBoxes)
PIXVOX_RUN_LOOP(BuildColourMatrices)
PIXVOX_RUN_LOOP(TransformColours)

}  // namespace pixvox::detect
