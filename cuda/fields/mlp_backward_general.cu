#include "mlp_backward_built_in.cuh"

namespace pixvox::fields {

template void launch_built_in<false>(const MlpBackward&, const BackwardLaunch&, gpu::LaunchShape,
                                     Gpu);

}  // namespace pixvox::fields
