#include "check.h"

#include "pixvox/core/error.h"
#include "pixvox/core/log.h"

namespace pixvox::gpu {
namespace {

std::string describe(cudaError_t status, const char* action) {
  // Without this the runtime would report the same failure after the next launch.
  cudaGetLastError();
  const char* hint = "";
  if (status == cudaErrorNoKernelImageForDevice) {
    hint = "; rebuild pixvox with this GPU in PIXVOX_CUDA_ARCHS";
  } else if (status == cudaErrorInitializationError) {
    hint = "; a process forked after its parent used the GPU cannot use it";
  }
  return text("could not ", action, ": ", cudaGetErrorString(status), " (",
              cudaGetErrorName(status), ")", hint);
}

}  // namespace

void raise(cudaError_t status, const char* action) {
  const bool out_of_memory = status == cudaErrorMemoryAllocation;
  throw Error(out_of_memory ? ErrorKind::out_of_memory : ErrorKind::device,
              describe(status, action));
}

void check_quietly(cudaError_t status, const char* action) noexcept {
  // At exit and in a forked child, CUDA's objects are gone already.
  if (status == cudaSuccess || status == cudaErrorCudartUnloading ||
      status == cudaErrorInitializationError) {
    return;
  }
  log(Severity::warning, describe(status, action));
}

}  // namespace pixvox::gpu
