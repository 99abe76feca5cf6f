// mbarrier: a barrier in shared memory, on which asynchronous copies can arrive as threads do. It
// needs compute capability 8.0, and bulk copies need 9.0.
#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox::gpu::hopper {

struct Barrier {
  uint32_t address;

  __device__ void set_up(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // Arrives once this thread's earlier cp.async have landed.
  __device__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }
  // Arrives and starts a bulk copy to shared memory. The phase does not end until that has landed.
  __device__ void arrive_with_bulk_copy(uint32_t to, const void* from, int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(address)
        : "memory");
  }
  // Waits until the phase of this parity has ended. At first, that of parity 1 counts as ended.
  __device__ void wait(int parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
#if __CUDA_ARCH__ >= 900
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
#else
        "again: mbarrier.test_wait.parity.shared.b64 done, [%0], %1;\n"
#endif
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

}  // namespace pixvox::gpu::hopper
