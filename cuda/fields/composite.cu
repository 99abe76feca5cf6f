#include "pixvox/fields/composite.h"

#include "../core/launch.cuh"

namespace pixvox::fields {

void run(const AddColumns& op, Gpu gpu) {
  gpu::launch_aos(op.rows, op.count, gpu,
                  [op] __device__(int64_t row, int column) { op.element(row, column); });
}

void run(const ReduceFeatures& op, Gpu gpu) {
  with_number_type(op.out, [&]<class Number>(Number) {
    gpu::launch_soa(op.out.features.rows, op.out.features.columns, gpu,
                    Element<ReduceFeatures, Number>{op});
  });
}

}  // namespace pixvox::fields
