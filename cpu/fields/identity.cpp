#include "pixvox/fields/identity.h"

#include "../core/parallel.h"

namespace pixvox::fields {

void run(const IdentityForward& op, Cpu) {
  cpu::launch_aos(op.out.rows, op.n_dims,
                  [&](int64_t row, int column) { op.element<float>(row, column); });
}

void run(const IdentityInputGradient& op, Cpu) {
  cpu::launch_aos(op.gradient.rows, op.n_dims,
                  [&](int64_t row, int column) { op.element<float>(row, column); });
}

}  // namespace pixvox::fields
