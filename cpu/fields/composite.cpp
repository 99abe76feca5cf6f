#include "pixvox/fields/composite.h"

#include "../core/parallel.h"

namespace pixvox::fields {

void run(const AddColumns& op, Cpu) {
  cpu::launch_aos(op.rows, op.count, [&](int64_t row, int column) { op.element(row, column); });
}

void run(const ReduceFeatures& op, Cpu) {
  with_number_type(op.out, [&]<class Number>(Number) {
    cpu::launch_soa(op.out.features.rows, op.out.features.columns,
                    [&](int64_t row, int column) { op.element<Number>(row, column); });
  });
}

}  // namespace pixvox::fields
