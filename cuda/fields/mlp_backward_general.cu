#include "mlp_backward.cuh"

namespace pixvox::fields {

template void launch_backpropagate<false>(const MlpBackward&, const Plan&, Gpu);

}  // namespace pixvox::fields
