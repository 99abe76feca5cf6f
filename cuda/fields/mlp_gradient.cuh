#pragma once

#include "pixvox/core/launch.h"
#include "pixvox/fields/mlp.h"

namespace pixvox::fields {

// Adds to the pass's weight gradient from a stash of Spill::tiles or Spill::pairs, in a fixed
// order. The scratch does not depend on the rows.
struct TiledGradient {
  const MlpBackward& pass;
  Features stash;
  void* scratch;
};
int64_t scratch_bytes(const TiledGradient&, Gpu);
void run(const TiledGradient&, Gpu);

}  // namespace pixvox::fields
