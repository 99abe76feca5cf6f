#include "pixvox/fields/basis.h"

#include "../core/launch.cuh"

namespace pixvox::fields {

void run(const BasisForward& op, Gpu gpu) {
  with_feature_type(op.out.dtype, [&]<class T>(T) {
    gpu::launch_soa(op.out.rows, op.n_groups(), gpu, gpu::Element<BasisForward, T>{op});
  });
}

void run(const BasisInputGradient& op, Gpu gpu) {
  with_feature_type(op.gradient.dtype, [&]<class T>(T) {
    gpu::launch_soa(op.gradient.rows, op.n_dims, gpu, gpu::Element<BasisInputGradient, T>{op});
  });
}

}  // namespace pixvox::fields
