// A ring buffer in shared memory, which all of a block's warps read in step, from compute
// capability 8.0 on. It has no producer warp, whose registers the readers need: the last warp to
// finish with a stage starts the copies that refill it.
#pragma once

#include "barrier.cuh"
#include "warp.cuh"

namespace pixvox::gpu {

__device__ inline void copy_16_async(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

__device__ inline void wait_for_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

struct StageCopy {
  int offset;  // in the stage
  const char* from;
  int bytes;
};

// Item i of a sequence is the copies source(i, 0) to source(i, Copies - 1).
template <int Stages, int StageBytes, int Copies, class Source>
class Ring {
 public:
  // The whole block calls this. After the stages, each takes 32 more bytes.
  __device__ Ring(uint32_t base, int n_items, Source source)
      : base_(base), n_items_(n_items), source_(source) {
    if (static_cast<int>(threadIdx.x) < Stages) {
      full(threadIdx.x).set_up(has_bulk_copies ? Copies : warp_size);
      empty(threadIdx.x).set_up(blockDim.x / (has_bulk_copies ? warp_size : 1));
      asm volatile("st.shared.u32 [%0], 0;" ::"r"(counter(threadIdx.x)) : "memory");
#if __CUDA_ARCH__ >= 900
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }
    __syncthreads();
    for (int item = warp_in_block(); item < Stages && item < n_items;
         item += blockDim.x / warp_size)
      fill(item, item);
  }

  // The address of the next item, once it has arrived.
  __device__ uint32_t wait() const {
    full(slot_).wait(parity_);
    return base_ + slot_ * StageBytes;
  }

  __device__ void release() {
    if (item_ + Stages < n_items_) {
      // With cp.async each thread arrives for itself, an order that racecheck can verify.
      if (!has_bulk_copies) empty(slot_).arrive();
      __syncwarp();
      const uint32_t others = blockDim.x / warp_size - 1;
      uint32_t earlier = 0;
      if (lane() == 0) {
        if (has_bulk_copies) empty(slot_).arrive();
        asm volatile("atom.shared.inc.u32 %0, [%1], %2;"
                     : "=r"(earlier)
                     : "r"(counter(slot_)), "r"(others)
                     : "memory");
      }
      if (__any_sync(whole_warp, earlier == others)) {
        // This orders the other warps' reads before the copies.
        empty(slot_).wait(parity_);
        fill(slot_, item_ + Stages);
      }
    }
    ++item_;
    if (++slot_ == Stages) slot_ = 0, parity_ ^= 1;
  }

 private:
  static constexpr bool has_bulk_copies = __CUDA_ARCH__ >= 900;

  __device__ hopper::Barrier full(int slot) const {
    return {base_ + Stages * StageBytes + 32 * slot};
  }
  __device__ hopper::Barrier empty(int slot) const { return {full(slot).address + 8}; }
  __device__ uint32_t counter(int slot) const { return full(slot).address + 16; }

  __device__ void fill(int slot, int item) const {
    const uint32_t stage = base_ + slot * StageBytes;
    if constexpr (has_bulk_copies) {
      if (lane() < Copies) {
        const StageCopy copy = source_(item, lane());
        full(slot).arrive_with_bulk_copy(stage + copy.offset, copy.from, copy.bytes);
      }
      __syncwarp();
    } else {
#pragma unroll 1
      for (int index = 0; index < Copies; ++index) {
        const StageCopy copy = source_(item, index);
#pragma unroll 4
        for (int done = 16 * lane(); done < copy.bytes; done += 16 * warp_size)
          copy_16_async(stage + copy.offset + done, copy.from + done);
      }
      full(slot).arrive_after_copies();
    }
  }

  const uint32_t base_;
  const int n_items_;
  const Source source_;
  int item_ = 0, slot_ = 0, parity_ = 0;
};

}  // namespace pixvox::gpu
