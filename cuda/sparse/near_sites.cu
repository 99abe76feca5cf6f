// A thread takes a site, and asks the filter about all its offsets first. After that each turn
// probes one slot, of whichever offset is next for it, so that lanes do not wait for each other's
// offsets. Sharing a block's probes out evenly was faster on sparse clouds, and as much slower on
// dense ones.
// Floor: a slot and a site read for each pair, and the table written.
#include "../core/launch.cuh"
#include "pixvox/sparse/site_index.h"

namespace pixvox::sparse {
namespace {

constexpr int threads = 128;

// The offsets that may be there, as bits.
__device__ uint32_t candidates_of(const FindNearSites& op, const Key<4> anchor) {
  const SiteIndex& index = op.index;
  // Offsets in a row mostly share a word of the filter. Nothing waits for a word until all have
  // been asked for.
  uint32_t words[op.most_offsets], bits[op.most_offsets], is_new = 0, last = ~0u;
#pragma unroll
  for (int j = 0; j < op.most_offsets; ++j) {
    Key<4> key = op.offsets[j];
    const bool is_wanted = key.add(anchor) && j < op.volume;
    const auto probe = index.probe_for(key);
    words[j] = probe.filter_word != last ? __ldg(index.filter + probe.filter_word) : 0;
    is_new |= uint32_t{probe.filter_word != last} << j;
    bits[j] = is_wanted ? probe.filter_bit : 0;
    last = probe.filter_word;
  }
  uint32_t mask = 0, word = 0;
#pragma unroll
  for (int j = 0; j < op.most_offsets; ++j) {
    if (is_new >> j & 1) word = words[j];
    mask |= uint32_t{(word & bits[j]) != 0} << j;
  }
  return mask;
}

__global__ void __launch_bounds__(threads)
    find_near_sites(const __grid_constant__ FindNearSites op) {
  __shared__ Key<4> offsets[op.most_offsets];
  __shared__ int32_t found[op.most_offsets][threads];
  if (threadIdx.x < op.volume) offsets[threadIdx.x] = op.offsets[threadIdx.x];
  __syncthreads();
  const SiteIndex& index = op.index;
  const int64_t row = gpu::first_index(), count = index.sites.count;
  if (row >= count) return;
  const Key<4> anchor = Key<4>::at(index.sites.data, row, 4);
  uint32_t mask = candidates_of(op, anchor);

  found[op.volume / 2][threadIdx.x] = row;
  for (uint32_t left = mask & ~(1u << op.volume / 2), tries = 0; left;) {
    const int j = __ffs(left) - 1;
    Key<4> key = offsets[j];
    key.add(anchor);
    const auto probe = index.probe_for(key);
    const int32_t other =
        __ldg(index.slots + ((probe.slot + tries++ * probe.step) & index.slot_mask)) - 1;
    if (other >= 0 && !index.holds(other, key)) continue;
    found[j][threadIdx.x] = other;
    if (other < 0) mask ^= 1u << j;
    left ^= 1u << j, tries = 0;
  }
  for (int j = 0; j < op.volume; ++j)
    op.table[j * count + row] = mask >> j & 1 ? found[j][threadIdx.x] : -1;
  op.masks[row] = mask;
}

}  // namespace

void run(const FindNearSites& op, Gpu gpu) {
  gpu::launch_kernel(find_near_sites, {dim3(divide_up(op.index.sites.count, threads)), threads},
                     gpu, op);
}

}  // namespace pixvox::sparse
