// The operations that need no launcher of their own.
#pragma once

#include "pixvox/rays/cameras.h"
#include "pixvox/rays/distortion.h"
#include "pixvox/rays/grid.h"
#include "pixvox/rays/importance.h"
#include "pixvox/rays/pruning.h"
#include "pixvox/rays/scan.h"

// clang-format off
#define PIXVOX_RAYS_LOOPS(X) \
  X(FindOffsets) X(Resample) X(IntersectBoxes) X(Undistort) X(CameraRays) X(PackGrid) X(DrawCells) \
  X(UpdateGrid)

#define PIXVOX_ALONG_RAYS(X) \
  X(RunningSum) X(FindVisible) X(CountKept) X(MoveKept) X(DistortionLoss) X(DistortionBackward) \
  X(FindBrackets) X(TallyChunks) X(FindThreshold)
// clang-format on
