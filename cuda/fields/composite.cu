#include "pixvox/fields/composite.h"

#include "../core/launch.cuh"

namespace pixvox::fields {

void run(const AddColumns& op, Gpu gpu) {
  gpu::launch_aos(op.rows, op.count, gpu,
                  [op] __device__(int64_t row, int column) { op.element(row, column); });
}

void run(const ReduceFeatures& op, Gpu gpu) {
  with_feature_type(op.out.dtype, [&]<class T>(T) {
    gpu::launch_soa(op.out.rows, op.out.columns, gpu, gpu::Element<ReduceFeatures, T>{op});
  });
}

}  // namespace pixvox::fields
