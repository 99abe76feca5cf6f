#include "pixvox/fields/optimizer_rules.h"

#include "../core/parallel.h"

namespace pixvox::fields {

void run(const Tick& op, Cpu) { op.element(0); }

void run(const CopyWeights& op, Cpu) {
  cpu::launch_linear(op.count, [&](int64_t i) { op.element(i); });
}

void run(const SumSquares& op, Cpu) {
  double total = 0;
  for (int64_t i = 0; i < op.count; ++i) total += op.values[i] * op.values[i];
  *op.total += total;
}

template <class Rule>
void run(const Update<Rule>& op, Cpu) {
  cpu::launch_linear(op.count, [&](int64_t i) { op.element(i); });
}
PIXVOX_INSTANTIATE_UPDATES(Cpu);

}  // namespace pixvox::fields
