// Checked launches, and the three ways to spread element-wise work over threads.
// Indices are 64-bit and the loops stride over the grid, so no size is too large.
#pragma once

#include <unordered_map>

#include "check.h"
#include "driver.h"
#include "pixvox/core/launch.h"
#include "warp.cuh"

namespace pixvox::gpu {

inline constexpr int default_block_size = 256;
// A kernel with more needs driver 530.
inline constexpr int most_parameter_bytes = 4096;

struct LaunchShape {
  dim3 blocks;
  int threads = default_block_size;
  int64_t shared_bytes = 0;
  int thread_rows = 1;

  dim3 block() const { return dim3(threads, thread_rows); }
};

// Enough blocks to give each of `count` items a thread, up to a number that fills any GPU.
inline unsigned blocks_for(int64_t count, int threads = default_block_size) {
  return lesser<int64_t>(divide_up(count, threads), 1 << 20);
}

// Past 48 KiB a kernel has to opt in. Its limit is then raised all the way, because threads that
// launch one kernel share it.
inline void allow_shared_memory(const void* kernel, int64_t bytes, Gpu gpu) {
  if (bytes <= 48 * 1024) return;
  // The call takes half as long as a launch, so a thread makes it once for each context.
  thread_local std::unordered_map<const void*, unsigned long long> raised_in;
  unsigned long long context;
  check(PIXVOX_DRIVER(cuCtxGetId)(nullptr, &context), "identify the context");
  if (const auto found = raised_in.find(kernel);
      found != raised_in.end() && found->second == context)
    return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.properties.shared_memory_per_block),
        "raise a kernel's shared memory limit");
  raised_in[kernel] = context;
}

// A kernel that asks for dynamic shared memory must declare no static shared memory.
template <class... Parameters, class... Arguments>
void launch_kernel(void (*kernel)(Parameters...), LaunchShape shape, Gpu gpu,
                   const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= most_parameter_bytes);
  if (shape.blocks.x == 0 || shape.blocks.y == 0) return;
  allow_shared_memory(reinterpret_cast<const void*>(kernel), shape.shared_bytes, gpu);
  kernel<<<shape.blocks, shape.block(), shape.shared_bytes, gpu.stream>>>(arguments...);
  check(cudaGetLastError(), "launch a kernel");
}

// A kernel compiled at run time. Nothing checks that it takes exactly these types.
template <class... Arguments>
void launch_kernel(CUkern_st* kernel, LaunchShape shape, Gpu gpu, const Arguments&... arguments) {
  // The first use in a context loads the kernel there.
  RelaxedCapture relaxed;
  void* addresses[] = {const_cast<Arguments*>(&arguments)...};
  const dim3 blocks = shape.blocks, block = shape.block();
  check(PIXVOX_DRIVER(cuLaunchKernel)(reinterpret_cast<CUfunction>(kernel), blocks.x, blocks.y,
                                      blocks.z, block.x, block.y, block.z, shape.shared_bytes,
                                      gpu.stream, addresses, nullptr),
        "launch a compiled kernel");
}

template <class... Parameters, class... Arguments>
void launch_with(cudaLaunchAttribute attribute, void (*kernel)(Parameters...), LaunchShape shape,
                 Gpu gpu, const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= most_parameter_bytes);
  allow_shared_memory(reinterpret_cast<const void*>(kernel), shape.shared_bytes, gpu);
  const cudaLaunchConfig_t config{shape.blocks, shape.block(), size_t(shape.shared_bytes),
                                  gpu.stream,   &attribute,    1};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

// A cooperative launch, for a kernel with grid-wide barriers. All its blocks must be resident at
// once.
template <class... Parameters, class... Arguments>
void launch_together(void (*kernel)(Parameters...), LaunchShape shape, Gpu gpu,
                     const Arguments&... arguments) {
  cudaLaunchAttribute together{cudaLaunchAttributeCooperative};
  together.val.cooperative = 1;
  launch_with(together, kernel, shape, gpu, arguments...);
}

// Programmatic dependent launch, from compute capability 9.0 on: two independent kernels with
// different bottlenecks run at the same time. The first calls `let_next_start`. The second is
// launched with this, and calls `end_after_previous`. On older GPUs, or unless `overlaps`, they run
// one after the other.
template <class... Parameters, class... Arguments>
void launch_alongside(bool overlaps, void (*kernel)(Parameters...), LaunchShape shape, Gpu gpu,
                      const Arguments&... arguments) {
  // Before CUDA 12.3, a graph cannot hold such a dependency.
  static const bool has_recent_driver = cuda_driver_version() >= 12030;
  if (!overlaps || !has_recent_driver || gpu.properties.compute_capability < 90)
    return launch_kernel(kernel, shape, gpu, arguments...);
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, kernel), "query a kernel");
  // Code built for an older GPU lacks the wait in `end_after_previous`.
  if (compiled.ptxVersion < 90) return launch_kernel(kernel, shape, gpu, arguments...);
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  launch_with(overlap, kernel, shape, gpu, arguments...);
}

__device__ inline void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The last block waits for the previous kernel to end, so that whatever follows this kernel in the
// stream also follows that one.
__device__ inline void end_after_previous() {
#if __CUDA_ARCH__ >= 900
  if (blockIdx.x == gridDim.x - 1 && blockIdx.y == gridDim.y - 1)
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline int64_t first_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ inline int64_t index_stride() { return int64_t{gridDim.x} * blockDim.x; }

// body(i), with a thread for each i in a grid-stride loop.
template <class Body>
__global__ void linear_kernel(int64_t count, Body body) {
  for (int64_t i = first_index(); i < count; i += index_stride()) body(i);
}

// body(row, column), with x over columns and y over rows in a block, so that no thread has to
// divide an index. The body is read in place from parameter memory: a copy of one that is indexed
// by column would go to local memory.
template <class Body>
__global__ void aos_kernel(int64_t rows, int64_t columns, const __grid_constant__ Body body) {
  const int64_t row_step = int64_t{gridDim.x} * blockDim.y, column_step = gridDim.y * blockDim.x;
  for (int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; row < rows; row += row_step) {
    for (int64_t column = blockIdx.y * blockDim.x + threadIdx.x; column < columns;
         column += column_step)
      body(row, column);
  }
}

// body(row, column), with a thread for each row and blockIdx.y for the column.
template <class Body>
__global__ void soa_kernel(int64_t rows, int64_t columns, const __grid_constant__ Body body) {
  for (int64_t column = blockIdx.y; column < columns; column += gridDim.y) {
    for (int64_t row = first_index(); row < rows; row += index_stride()) body(row, column);
  }
}

// body(i) for each i below `count`.
template <class Body>
void launch_linear(int64_t count, Gpu gpu, Body body) {
  launch_kernel(linear_kernel<Body>, {blocks_for(count)}, gpu, count, body);
}

// body(row, column), with neighbouring threads on neighbouring columns: an array of structures.
template <class Body>
void launch_aos(int64_t rows, int64_t columns, Gpu gpu, Body body) {
  if (columns == 0) return;
  const int across = lesser<int64_t>(columns, default_block_size),
            down = default_block_size / across;
  const dim3 blocks(blocks_for(rows, down), lesser<int64_t>(divide_up(columns, across), 65535));
  launch_kernel(aos_kernel<Body>, {blocks, across, 0, down}, gpu, rows, columns, body);
}

// body(row, column), with neighbouring threads on neighbouring rows: a structure of arrays.
template <class Body>
void launch_soa(int64_t rows, int64_t columns, Gpu gpu, Body body) {
  const dim3 blocks(blocks_for(rows), lesser<int64_t>(columns, 65535));
  launch_kernel(soa_kernel<Body>, {blocks}, gpu, rows, columns, body);
}

// The same three over an operation's `element`, for a `loop` that both back ends share.
struct Loops {
  Gpu gpu;

  template <class Operation, class... Types>
  void linear(int64_t count, const Operation& op, Types...) const {
    launch_linear(count, gpu, Element<Operation, Types...>{op});
  }
  template <class Operation, class... Types>
  void aos(int64_t rows, int64_t columns, const Operation& op, Types...) const {
    launch_aos(rows, columns, gpu, Element<Operation, Types...>{op});
  }
  template <class Operation, class... Types>
  void soa(int64_t rows, int64_t columns, const Operation& op, Types...) const {
    launch_soa(rows, columns, gpu, Element<Operation, Types...>{op});
  }
};

#define PIXVOX_RUN_LOOP(Operation) \
  void run(const Operation& op, Gpu gpu) { loop(op, gpu::Loops{gpu}); }

}  // namespace pixvox::gpu
