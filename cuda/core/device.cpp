#include "pixvox/core/device.h"

#include <cuda.h>

#include <cstdlib>
#include <mutex>
#include <optional>
#include <vector>

#include "check.h"
#include "pixvox/core/error.h"
#include "pixvox/core/scalar.h"

namespace pixvox {
namespace {

using gpu::check;

constexpr int oldest_compute_capability = 75;

struct Census {
  int count = 0;
  std::string why_none;
};

std::string version_text(int version) { return text(version / 1000, ".", version % 1000 / 10); }

Census take_census() {
  // A missing driver is reported as one that is too old, so ask for its version first.
  const int driver = cuda_driver_version();
  if (driver == 0) return {0, "no NVIDIA driver is installed"};
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {count, ""};
  cudaGetLastError();
  if (status == cudaErrorInsufficientDriver) {
    return {0, text("the NVIDIA driver supports CUDA ", version_text(driver),
                    ", and this build needs ", cuda_runtime_version() / 1000, ".0 or later")};
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) {
    return {0, text("CUDA failed to start: ", cudaGetErrorString(status))};
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return {0, visible ? text("CUDA_VISIBLE_DEVICES is '", visible, "', which selects no GPU")
                     : "the NVIDIA driver finds no GPU"};
}

const Census& census() {
  static const Census result = take_census();
  return result;
}

// The wheel does not link to the driver, so that it imports where there is none.
template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr),
        "look up a driver function");
  if (!address) fail(ErrorKind::device, "the NVIDIA driver lacks ", name);
  return reinterpret_cast<Function*>(address);
}

int64_t virtual_memory_granularity(int index) {
  const auto check_driver = [](CUresult status) {
    if (status) fail(ErrorKind::device, "could not query virtual memory: driver error ", status);
  };
  int supported = 0;
  check_driver(driver_function<decltype(cuDeviceGetAttribute)>("cuDeviceGetAttribute")(
      &supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, index));
  if (!supported) return 0;
  CUmemAllocationProp allocation{};
  allocation.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  allocation.location = {CU_MEM_LOCATION_TYPE_DEVICE, index};
  size_t granularity = 0;
  check_driver(
      driver_function<decltype(cuMemGetAllocationGranularity)>("cuMemGetAllocationGranularity")(
          &granularity, &allocation, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  return granularity;
}

// Lets a large GPU run the plans of a small one.
int shared_memory_cap() {
  const char* setting = std::getenv("PIXVOX_MAX_SHARED_MEMORY");
  if (!setting) return INT32_MAX;
  char* end;
  const long bytes = std::strtol(setting, &end, 10);
  if (*end || bytes < 1 << 16 || bytes > INT32_MAX)
    fail(ErrorKind::argument, "PIXVOX_MAX_SHARED_MEMORY is '", setting,
         "'; expected a whole number of bytes, 65536 or more");
  return bytes;
}

GpuProperties query_properties(int index) {
  cudaDeviceProp raw;
  check(cudaGetDeviceProperties(&raw, index), "query the GPU");
  return {raw.name,
          10 * raw.major + raw.minor,
          raw.multiProcessorCount,
          lesser<int>(raw.sharedMemPerBlockOptin, shared_memory_cap()),
          raw.regsPerBlock,
          virtual_memory_granularity(index)};
}

void require_present(int index) {
  const int count = gpu_count();
  if (count == 0) fail(ErrorKind::device, "device 'cuda' is not available: ", why_no_gpu());
  if (index < 0 || index >= count) {
    fail(ErrorKind::device, "device is 'cuda:", index, "'; expected an index below ", count);
  }
}

}  // namespace

int gpu_count() { return census().count; }

std::string why_no_gpu() { return census().why_none; }

Device require_gpu(int index) {
  const GpuProperties& properties = gpu_properties(index);
  if (properties.compute_capability < oldest_compute_capability) {
    fail(ErrorKind::device, "device 'cuda:", index, "' (", properties.name,
         ") is too old; expected compute capability 7.5 or later");
  }
  return {index};
}

Device gpu_holding(const void* address, const char* name) {
  const int current = current_gpu();
  if (!address) return require_gpu(current);
  cudaPointerAttributes attributes;
  check(cudaPointerGetAttributes(&attributes, address), "look up an address");
  if (!attributes.devicePointer) fail(ErrorKind::argument, name, " does not point to GPU memory");
  return require_gpu(attributes.device);
}

int current_gpu() {
  require_present(0);
  int index;
  check(cudaGetDevice(&index), "get the current GPU");
  return index;
}

void set_current_gpu(int index) {
  require_present(index);
  check(cudaSetDevice(index), "select the GPU");
}

const GpuProperties& gpu_properties(int index) {
  require_present(index);
  static std::mutex mutex;
  static auto& known = *new std::vector<std::optional<GpuProperties>>(gpu_count());
  std::lock_guard lock(mutex);
  if (!known[index]) known[index] = query_properties(index);
  return *known[index];
}

MemoryUse gpu_memory(int index) {
  require_present(index);
  DeviceScope scope({index});
  gpu::RelaxedCapture relaxed;
  size_t free, total;
  check(cudaMemGetInfo(&free, &total), "query GPU memory");
  return {static_cast<int64_t>(total), static_cast<int64_t>(free)};
}

int cuda_runtime_version() { return CUDART_VERSION; }

int cuda_driver_version() {
  int version = 0;
  check(cudaDriverGetVersion(&version), "get the driver's version");
  return version;
}

void synchronize_gpu(int index) {
  DeviceScope scope({index});
  check(cudaDeviceSynchronize(), "wait for the GPU");
}

DeviceScope::DeviceScope(Device device) {
  if (!device.is_gpu()) return;
  const int current = current_gpu();
  if (current == device.index) return;
  set_current_gpu(device.index);
  previous_ = current;
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) gpu::check_quietly(cudaSetDevice(previous_), "restore the current GPU");
}

}  // namespace pixvox
