// Batch norm in training as two channel passes, for a caller that learns only after the first
// whether a residual and a ReLU follow. Between them lie the statistics, f32 [4, channels]: the
// mean, the inverse deviation, the weight and the offset. They hold all that the second pass needs
// of the parameters, which may therefore change in between.
#pragma once

#include "pixvox/core/batch_norm.h"

namespace pixvox {

// BatchNorm's sums and running statistics, with no result. Floor: reading the input.
struct MeasureBatch : BatchNorm {
  static constexpr bool has_output = false;
};
PIXVOX_OPERATION_WITH_SCRATCH(MeasureBatch);

// BatchNorm's result, given the statistics, where `bias` is the offset. It is rounded before the
// residual is added, so that it has the same bits as separate layers give. Floor: each array once.
struct NormalizeMeasured : BatchNorm {
  PIXVOX_SHARED bool sums() const { return false; }

  PIXVOX_SHARED Factors finalize(int64_t channel, const Totals&, bool) const {
    return {mean[channel], inverse_deviation[channel] * weight[channel], 0, bias[channel]};
  }

  template <class Access, class T, int N>
  PIXVOX_SHARED void write(int64_t at, const Input<T, N>& inputs, const Pack<T, N>& added,
                           const Factors (&factors)[N]) const {
    Input<T, N> rounded;
    Factors identity[N];
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      const Factors& by = factors[i];
      rounded.in[i] = convert<T>((widened(inputs.in[i]) - by.centre) * by.gain + by.offset);
      identity[i] = {0, 1, 0, 0};
    }
    BatchNorm::write<Access>(at, rounded, added, identity);
  }
};
PIXVOX_OPERATION_WITH_SCRATCH(NormalizeMeasured);

}  // namespace pixvox
