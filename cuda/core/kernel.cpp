#include "pixvox/core/kernel.h"

#include <cmath>
#include <map>
#include <memory>
#include <mutex>

#include "check.h"
#include "driver.h"
#include "pixvox/core/error.h"
#include "pixvox/core/log.h"
#include "pixvox/core/scalar.h"

namespace pixvox {
namespace {

struct Loaded {
  std::mutex mutex;
  std::shared_ptr<Compiler> compiler;
  std::map<std::pair<int, std::string>, CUlibrary> libraries;
};
Loaded& loaded = *new Loaded;

constexpr const char* action = "load a compiled kernel";

CUlibrary load(const std::string& code, Device device) {
  DeviceScope scope(device);
  gpu::RelaxedCapture relaxed;
  CUlibrary library;
  gpu::check(PIXVOX_DRIVER(cuLibraryLoadData)(&library, code.data(), nullptr, nullptr, 0, nullptr,
                                              nullptr, 0),
             action);
  return library;
}

CUkernel kernel_of(CUlibrary library, const char* name, Device device) {
  DeviceScope scope(device);
  gpu::RelaxedCapture relaxed;
  CUkernel kernel;
  CUfunction function;
  int static_bytes;
  gpu::check(PIXVOX_DRIVER(cuLibraryGetKernel)(&kernel, library, name), action);
  // Loading is lazy, and a failure should show here and not at the launch.
  gpu::check(PIXVOX_DRIVER(cuKernelGetFunction)(&function, kernel), action);
  gpu::check(PIXVOX_DRIVER(cuKernelGetAttribute)(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                                                 kernel, device.index),
             action);
  gpu::check(PIXVOX_DRIVER(cuKernelSetAttribute)(
                 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 gpu_properties(device.index).shared_memory_per_block - static_bytes, kernel,
                 device.index),
             action);
  return kernel;
}

}  // namespace

void set_compiler(Compiler compiler) {
  auto replacement = std::make_shared<Compiler>(std::move(compiler));
  std::lock_guard lock(loaded.mutex);
  loaded.compiler.swap(replacement);
}

CUkern_st* compiled_kernel(const std::string& source, Device device, bool is_requested,
                           const char* name) {
  const std::pair key(device.index, source);
  std::unique_lock lock(loaded.mutex);
  const auto found = loaded.libraries.find(key);
  CUlibrary library = found == loaded.libraries.end() ? nullptr : found->second;
  const std::shared_ptr<Compiler> compiler = loaded.compiler;
  // The compiler runs Python code. Two threads may both compile a source, which does no harm.
  lock.unlock();
  const GpuProperties& properties = gpu_properties(device.index);
  const int capability = lesser(properties.compute_capability, properties.real_capability);
  const std::string code =
      !library && compiler ? (*compiler)(source, capability, is_requested) : "";
  if (!library && code.empty()) return nullptr;

  try {
    if (!library) library = load(code, device);
    const CUkernel kernel = kernel_of(library, name, device);
    lock.lock();
    loaded.libraries.emplace(key, library);
    return kernel;
  } catch (const Error& error) {
    if (error.kind != ErrorKind::device) throw;
    log(Severity::warning, text("turning jit_fusion off: ", error.what()));
    return nullptr;
  }
}

std::string literal(float value) {
  if (!std::isfinite(value))
    fail(ErrorKind::config, "a constant is ", value, "; expected a finite one");
  return text(std::hexfloat, value, 'f');
}

std::string literal(bool value) { return value ? "true" : "false"; }

}  // namespace pixvox
