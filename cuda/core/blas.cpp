// The build has no cuBLAS, so the few declarations that it needs are here. They are the same in
// releases 12 and 13.
#include "pixvox/core/blas.h"

#include <dlfcn.h>
#include <library_types.h>

#include <map>
#include <mutex>
#include <optional>

#include "check.h"
#include "pixvox/core/error.h"

namespace pixvox {
namespace {

using Handle = void*;
constexpr int compute_f32 = 68, default_algorithm = -1, no_reduced_precision_sums = 16;

struct Blas {
  // A handle holds its stream, so one thread at a time may use it.
  std::mutex mutex;
  std::function<std::string()> find;
  std::optional<void*> library;
  std::map<int, Handle> handles;
};
Blas& blas = *new Blas;

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(*blas.library, name));
  const int status = function ? function(arguments...) : -1;
  constexpr int allocation_failed = 3;
  if (status) {
    fail(status == allocation_failed ? ErrorKind::out_of_memory : ErrorKind::device, name,
         " failed with status ", status);
  }
}

cudaDataType type_of(const BlasMatrix& matrix) {
  const DType dtype = matrix.values.dtype;
  return dtype == DType::f16 ? CUDA_R_16F : dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
}

}  // namespace

void set_blas_finder(std::function<std::string()> find) {
  std::lock_guard lock(blas.mutex);
  blas.find.swap(find);
}

bool has_blas(Device device) {
  // Older cards lack its bf16 products.
  if (!device.is_gpu() || gpu_properties(device.index).compute_capability < 80) return false;
  std::unique_lock lock(blas.mutex);
  if (!blas.library) {
    const auto find = blas.find;
    // The finder runs Python code.
    lock.unlock();
    const std::string path = find ? find() : "";
    lock.lock();
    blas.library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW);
  }
  return *blas.library;
}

void run(const Gemm& op, Gpu gpu) {
  // cuBLAS allocates as it starts, and loads each kernel at its first use.
  gpu::RelaxedCapture relaxed;
  int device;
  gpu::check(cudaGetDevice(&device), "query the device");
  std::lock_guard lock(blas.mutex);
  Handle& handle = blas.handles[device];
  if (!handle) {
    call("cublasCreate_v2", &handle);
    call("cublasSetMathMode", handle, no_reduced_precision_sums);
  }
  call("cublasSetStream_v2", handle, gpu.stream);
  call("cublasSetWorkspace_v2", handle, op.workspace, size_t{Gemm::workspace_bytes});
  // cuBLAS is column-major, so it computes the transpose.
  const float one = 1, zero = 0;
  call("cublasGemmEx", handle, int{op.right.is_transposed}, int{op.left.is_transposed}, op.columns,
       op.rows, op.depth, &one, op.right.values.data, type_of(op.right), op.right.pitch,
       op.left.values.data, type_of(op.left), op.left.pitch, &zero, op.out.values.data,
       type_of(op.out), op.out.pitch, compute_f32, default_algorithm);
}

}  // namespace pixvox
