// Holds objects that the GPU may still be using, and drops them at a later call.
#pragma once

#include <memory>

#include "pixvox/core/stream.h"

namespace pixvox {

// Drops `object` once the work now on `stream` has ended.
void release_after(const Stream& stream, std::shared_ptr<void> object);

// Drops `object` at a later call. Makes no CUDA call, so CUDA's callbacks may use it.
void release_soon(std::shared_ptr<void> object);

// Drops whatever is due. With `wait`, first waits for the GPU work that holds anything back.
void release_due(bool wait = false);

}  // namespace pixvox
