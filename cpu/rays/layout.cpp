#include "pixvox/rays/layout.h"

#include <numeric>

#include "pixvox/core/launch.h"

namespace pixvox::rays {

int64_t scratch_bytes(const SumCounts&, Cpu) { return 0; }

void run(const SumCounts& op, Cpu) {
  std::partial_sum(op.counts, op.counts + op.length, op.counts);
}

}  // namespace pixvox::rays
