#include "pixvox/core/kernel.h"

#include <cmath>
#include <map>
#include <memory>
#include <mutex>

#include "check.h"
#include "pixvox/core/error.h"

namespace pixvox {
namespace {

struct Loaded {
  std::mutex mutex;
  std::shared_ptr<Compiler> compiler;
  std::map<std::pair<int, std::string>, cudaKernel_t> kernels;
};
Loaded& loaded = *new Loaded;

}  // namespace

void set_compiler(Compiler compiler) {
  auto replacement = std::make_shared<Compiler>(std::move(compiler));
  std::lock_guard lock(loaded.mutex);
  loaded.compiler.swap(replacement);
}

CUkern_st* compiled_kernel(const std::string& source, int compute_capability, bool is_requested) {
  const std::pair key(compute_capability, source);
  std::unique_lock lock(loaded.mutex);
  if (const auto found = loaded.kernels.find(key); found != loaded.kernels.end())
    return found->second;
  const std::shared_ptr<Compiler> compiler = loaded.compiler;
  // The compiler runs Python code. Two threads may both compile a source, which does no harm.
  lock.unlock();
  const std::string code = compiler ? (*compiler)(source, compute_capability, is_requested) : "";
  if (code.empty()) return nullptr;

  gpu::RelaxedCapture relaxed;
  cudaLibrary_t library;
  cudaKernel_t kernel;
  gpu::check(cudaLibraryLoadData(&library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
             "load a compiled kernel");
  gpu::check(cudaLibraryGetKernel(&kernel, library, "pixvox_kernel"), "load a compiled kernel");
  lock.lock();
  return loaded.kernels.emplace(key, kernel).first->second;
}

std::string literal(float value) {
  if (!std::isfinite(value))
    fail(ErrorKind::config, "a constant is ", value, "; expected a finite one");
  return text(std::hexfloat, value, 'f');
}

std::string literal(bool value) { return value ? "true" : "false"; }

}  // namespace pixvox
