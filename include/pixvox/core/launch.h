// The seam between the back ends. An operation is a struct of views and numbers; cpu/ and cuda/
// each define `run` for it. `run` neither allocates device memory nor synchronises.
#pragma once

#include "pixvox/core/stream.h"

namespace pixvox {

struct Cpu {};

struct Gpu {
  CUstream_st* stream;
  const GpuProperties& properties;
};

#define PIXVOX_OPERATION(Operation) \
  void run(const Operation&, Cpu);  \
  void run(const Operation&, Gpu)

// An operation with a `scratch` member also says how many bytes that must point to.
#define PIXVOX_OPERATION_WITH_SCRATCH(Operation) \
  int64_t scratch_bytes(const Operation&, Cpu);  \
  int64_t scratch_bytes(const Operation&, Gpu);  \
  PIXVOX_OPERATION(Operation)

// The stream's device must be current.
template <class Visit>
auto with_backend(const Stream& stream, Visit&& visit) {
  if (!stream.device.is_gpu()) return visit(Cpu{});
  return visit(Gpu{stream.handle, gpu_properties(stream.device.index)});
}

template <class Operation>
void launch(const Operation& operation, const Stream& stream) {
  with_backend(stream, [&](auto backend) { run(operation, backend); });
}

template <class Operation>
int64_t scratch_for(const Operation& operation, const Stream& stream) {
  return with_backend(stream, [&](auto backend) { return scratch_bytes(operation, backend); });
}

}  // namespace pixvox
