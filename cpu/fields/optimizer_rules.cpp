#include "pixvox/fields/optimizer_rules.h"

#include "../core/parallel.h"

namespace pixvox::fields {

void run(const Tick& op, Cpu) { op.element(0); }

void run(const SumSquares& op, Cpu) {
  cpu::run_tasks(op.n_parts, [&](int64_t part) {
    double total = 0;
    for (int64_t i = part * op.count / op.n_parts; i < (part + 1) * op.count / op.n_parts; ++i)
      total += op.values[i] * op.values[i];
    op.parts[part] = total;
  });
}

template <class Rule>
void run(const Update<Rule>& op, Cpu) {
  cpu::launch_linear(op.count, [&](int64_t i) { op.element(i); });
}
PIXVOX_INSTANTIATE_UPDATES(Cpu);

}  // namespace pixvox::fields
