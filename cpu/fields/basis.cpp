#include "pixvox/fields/basis.h"

#include "../core/parallel.h"

namespace pixvox::fields {

void run(const BasisForward& op, Cpu) {
  cpu::launch_soa(op.out.rows, op.n_groups(),
                  [&](int64_t row, int group) { op.element<float>(row, group); });
}

void run(const BasisInputGradient& op, Cpu) {
  cpu::launch_soa(op.gradient.rows, op.n_dims,
                  [&](int64_t row, int dim) { op.element<float>(row, dim); });
}

}  // namespace pixvox::fields
