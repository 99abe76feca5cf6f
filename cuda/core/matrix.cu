#include "pixvox/core/matrix.h"

#include "launch.cuh"

namespace pixvox {
namespace {

constexpr int line_bytes = sizeof(uint4);

// Whole lines, after the `head` bytes that come before the first.
__global__ void fill_bytes(const FillBytes op, int64_t head) {
  uint8_t* const bytes = static_cast<uint8_t*>(op.data);
  const int64_t first = gpu::first_index(), n_lines = (op.bytes - head) / line_bytes;
  const uint32_t word = op.value * 0x01010101u;
  for (int64_t line = first; line < n_lines; line += gpu::index_stride())
    reinterpret_cast<uint4*>(bytes + head)[line] = {word, word, word, word};
  if (first < head) bytes[first] = op.value;
  if (const int64_t last = head + n_lines * line_bytes + first; last < op.bytes)
    bytes[last] = op.value;
}

}  // namespace

// Between two kernels, a third costs less than cudaMemsetAsync does.
void run(const FillBytes& op, Gpu gpu) {
  const int64_t head = -reinterpret_cast<uintptr_t>(op.data) % line_bytes;
  gpu::launch_kernel(fill_bytes, {gpu::blocks_for(divide_up(op.bytes, line_bytes))}, gpu, op,
                     lesser(head, op.bytes));
}

PIXVOX_RUN_LOOP(Compact)
PIXVOX_RUN_LOOP(FillColumns)
PIXVOX_RUN_LOOP(OneHotRows)
PIXVOX_RUN_LOOP(Scale)
PIXVOX_RUN_LOOP(TrimAndCast)

}  // namespace pixvox
