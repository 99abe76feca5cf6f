#include "pixvox/fields/composite.h"

#include "../core/parallel.h"

namespace pixvox::fields {

void run(const AddColumns& op, Cpu) {
  cpu::launch_aos(op.rows, op.count, [&](int64_t row, int column) { op.element(row, column); });
}

void run(const ReduceFeatures& op, Cpu) {
  cpu::launch_soa(op.out.rows, op.out.columns,
                  [&](int64_t row, int column) { op.element<float>(row, column); });
}

}  // namespace pixvox::fields
