#include "pixvox/detect/matching.h"

#include "../core/parallel.h"

namespace pixvox::detect {

void run(const Match& op, Cpu) {
  cpu::run_tasks(op.batch.capacity,
                 [&](int64_t row) { op.claims()[row] = op.best_claim(row, 0, 1); });
  cpu::Loops{}.aos(op.batch.images, op.n_anchors, op);
}

}  // namespace pixvox::detect
