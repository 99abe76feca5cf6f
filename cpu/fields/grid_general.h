#pragma once

#include "pixvox/fields/grid.h"

namespace pixvox::fields {

// The passes that have no tuned loops.
void run_general(const GridForward& op);
void run_general(const GridBackward& op);

}  // namespace pixvox::fields
