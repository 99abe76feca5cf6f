// The operations that are a plain loop over their `element`.
#include "../core/parallel.h"
#include "pixvox/detect/augmentation.h"
#include "pixvox/detect/matching.h"
#include "pixvox/detect/pooling.h"

namespace pixvox::detect {

PIXVOX_RUN_LOOP(PairIous)
PIXVOX_RUN_LOOP(CodeBoxes)
PIXVOX_RUN_LOOP(DrawFlips)
PIXVOX_RUN_LOOP(FlipImages)
PIXVOX_RUN_LOOP(FlipBoxes)
PIXVOX_RUN_LOOP(BuildColourMatrices)
PIXVOX_RUN_LOOP(TransformColours)
PIXVOX_RUN_LOOP(MaxPool)
PIXVOX_RUN_LOOP(MaxPoolBackward)

}  // namespace pixvox::detect
