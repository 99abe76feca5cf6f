// Stream compaction in two passes, between which the caller learns how much room the lists need.
// Floor: the selection read twice, and the lists written.
#include <cub/block/block_scan.cuh>

#include "../core/launch.cuh"
#include "../core/reduce.cuh"
#include "packed_row.cuh"

namespace pixvox::sparse {
namespace {

using namespace gpu;

constexpr int warps = 8;
constexpr int rounds = Selection::chunk_length / (warps * warp_size);

// A block takes a chunk, and each warp a run of it.
struct WarpRun {
  int64_t first;
  int32_t values[rounds];
  uint32_t selected[rounds];

  // `counts` gets the number that each warp selects.
  __device__ WarpRun(const Selection& selection, int32_t* counts) {
    first = int64_t{blockIdx.x} * Selection::chunk_length +
            threadIdx.x / warp_size * rounds * warp_size + lane();
    int32_t count = 0;
#pragma unroll
    for (int i = 0; i < rounds; ++i) values[i] = selection.value(blockIdx.y, first + i * warp_size);
#pragma unroll
    for (int i = 0; i < rounds; ++i) {
      selected[i] = __ballot_sync(whole_warp, values[i] >= 0);
      count += __popc(selected[i]);
    }
    if (lane() == 0) counts[threadIdx.x / warp_size] = count;
    __syncthreads();
  }
};

__device__ int64_t chunk_number() { return int64_t{blockIdx.y} * gridDim.x + blockIdx.x; }

__global__ void count_chunks(CountSelected op) {
  __shared__ int32_t counts[warps];
  const WarpRun run(op.selection, counts);
  if (threadIdx.x) return;
  int32_t total = 0;
  for (int32_t count : counts) total += count;
  op.chunk_starts[chunk_number()] = total;
}

constexpr int scan_threads = 1024;

__global__ void __launch_bounds__(scan_threads) scan_chunks(CountSelected op) {
  constexpr int items = 4;
  using Scan = cub::BlockScan<int32_t, scan_threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const int64_t chunks = op.selection.chunks();
  int32_t before = 0;
  for (int64_t base = 0; base <= chunks; base += scan_threads * items) {
    const int64_t first = base + threadIdx.x * items;
    int32_t counts[items], total;
#pragma unroll
    for (int i = 0; i < items; ++i) counts[i] = first + i < chunks ? op.chunk_starts[first + i] : 0;
    Scan(storage).ExclusiveSum(counts, counts, total);
#pragma unroll
    for (int i = 0; i < items; ++i)
      if (first + i <= chunks) op.chunk_starts[first + i] = before + counts[i];
    before += total;
    __syncthreads();
  }
  for (int line = threadIdx.x; line <= op.selection.table.lines; line += scan_threads)
    op.line_starts_on_host[line] = op.line_starts[line] =
        op.chunk_starts[line * op.selection.chunks_per_line()];
}

__global__ void list_chunks(ListSelected op) {
  __shared__ int32_t counts[warps];
  int32_t rank = op.chunk_starts[chunk_number()];
  const WarpRun run(op.selection, counts);
  for (int warp = 0; warp < threadIdx.x / warp_size; ++warp) rank += counts[warp];
#pragma unroll
  for (int i = 0; i < rounds; ++i) {
    op.put(run.first + i * warp_size, run.values[i],
           rank + __popc(run.selected[i] & ((1u << lane()) - 1)));
    rank += __popc(run.selected[i]);
  }
}

// Of a packed table, a block takes a chunk of every line, and each warp one line.
constexpr int packed_threads = PackedTable::lines * warp_size;

struct PackedChunk {
  uint32_t masks[Selection::chunk_length];

  static __device__ int line() { return threadIdx.x / warp_size; }
  static __device__ int32_t first_row() { return blockIdx.x * Selection::chunk_length; }
  static __device__ int number() { return line() * gridDim.x + blockIdx.x; }

  __device__ void load(const PackedTable& table) {
#pragma unroll
    for (int first = 0; first < Selection::chunk_length; first += packed_threads) {
      const int i = first + threadIdx.x;
      if (i < Selection::chunk_length) masks[i] = packed_row(table, first_row() + i).mask;
    }
    __syncthreads();
  }
};

__global__ void __launch_bounds__(packed_threads) count_packed_chunks(CountSelected op) {
  __shared__ PackedChunk chunk;
  chunk.load(op.selection.packed);
  int32_t count = 0;
  for (int i = lane(); i < Selection::chunk_length; i += warp_size)
    count += chunk.masks[i] >> chunk.line() & 1;
  count = static_cast<int32_t>(warp_sum(count));
  if (lane() == 0) op.chunk_starts[chunk.number()] = count;
}

__global__ void __launch_bounds__(packed_threads) list_packed_chunks(ListSelected op) {
  __shared__ PackedChunk chunk;
  int32_t rank = op.chunk_starts[chunk.number()];
  chunk.load(op.selection.packed);
  for (int first = lane(); first < Selection::chunk_length; first += rounds * warp_size) {
    int32_t values[rounds];
#pragma unroll
    for (int i = 0; i < rounds; ++i) {
      const int at = first + i * warp_size;
      values[i] =
          PackedRow{op.selection.packed, chunk.first_row() + at, chunk.masks[at]}.at(chunk.line());
    }
#pragma unroll
    for (int i = 0; i < rounds; ++i) {
      const uint32_t selected = __ballot_sync(whole_warp, values[i] >= 0);
      const int32_t place = rank + __popc(selected & ((1u << lane()) - 1));
      if (values[i] >= 0) {
        op.positions[place] = chunk.first_row() + first + i * warp_size;
        op.values[place] = values[i];
      }
      rank += __popc(selected);
    }
  }
}

LaunchShape shape_for(const Selection& selection) {
  if (selection.packed.data) return {dim3(selection.chunks_per_line()), packed_threads};
  return {dim3(selection.chunks_per_line(), selection.table.lines), warps * warp_size};
}

}  // namespace

void run(const CountSelected& op, Gpu gpu) {
  launch_kernel(op.selection.packed.data ? count_packed_chunks : count_chunks,
                shape_for(op.selection), gpu, op);
  launch_kernel(scan_chunks, {1, scan_threads}, gpu, op);
}

void run(const ListSelected& op, Gpu gpu) {
  launch_kernel(op.selection.packed.data ? list_packed_chunks : list_chunks,
                shape_for(op.selection), gpu, op);
}

}  // namespace pixvox::sparse
