#include "pixvox/fields/identity.h"

#include "../core/launch.cuh"

namespace pixvox::fields {

void run(const IdentityForward& op, Gpu gpu) {
  with_feature_type(op.out.dtype, [&]<class T>(T) {
    gpu::launch_soa(op.out.rows, op.n_dims, gpu, gpu::Element<IdentityForward, T>{op});
  });
}

void run(const IdentityInputGradient& op, Gpu gpu) {
  with_feature_type(op.gradient.dtype, [&]<class T>(T) {
    gpu::launch_aos(op.gradient.rows, op.n_dims, gpu, gpu::Element<IdentityInputGradient, T>{op});
  });
}

}  // namespace pixvox::fields
