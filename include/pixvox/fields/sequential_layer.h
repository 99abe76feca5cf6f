// The parts of a sequential network that both back ends and the compiled kernels share.
#pragma once

#include "pixvox/fields/activation.h"
#include "pixvox/fields/features.h"

namespace pixvox::fields {

// Activations that PyTorch has and fields lack. Apart, they stay out of the built-in kernels.
enum class ExtraActivation { none, elu, gelu, gelu_tanh };

// f(x), f'(x) and f''(x).
struct ActivationTerms {
  float value, slope, curvature;
};

// At most one of the two is set. ELU's alpha is `common.constant`.
struct LayerActivation {
  Nonlinearity common;
  ExtraActivation extra;

  PIXVOX_SHARED constexpr explicit operator bool() const {
    return common || extra != ExtraActivation::none;
  }
  PIXVOX_SHARED constexpr bool is_rectifier() const {
    return common.kind == Activation::relu || common.kind == Activation::leaky_relu;
  }

  PIXVOX_SHARED ActivationTerms at(float x) const {
    switch (extra) {
      case ExtraActivation::elu: {
        const float below = common.constant * expm1f(x), slope = common.constant * quick_exp(x);
        return x > 0 ? ActivationTerms{x, 1, 0} : ActivationTerms{below, slope, slope};
      }
      case ExtraActivation::gelu: {
        const float share = 0.5f + 0.5f * erff(0.707106781f * x);
        const float density = 0.398942280f * quick_exp(-0.5f * x * x);
        return {x * share, share + x * density, 2 * density - x * density * x};
      }
      case ExtraActivation::gelu_tanh: {
        // x * sigmoid(u), with u = a * x + b * x^3. Beyond the limit the sigmoid is 0 or 1.
        constexpr float a = 1.59576912f, b = 0.0713548163f;
        const float near = clamp(x, -20, 20), u = near * (a + b * near * near);
        const float rate = a + 3 * b * near * near, share = sigmoid(u), rest = sigmoid(-u);
        return {x * share, share + near * share * rest * rate,
                share * rest * (2 * rate + near * ((rest - share) * rate * rate + 6 * b * near))};
      }
      default: {
        const Dual y = activate(common, x);
        return {y.value, y.slope, curvature(common, x)};
      }
    }
  }
};

// What the tensor cores multiply. The last two split an f32 value into bf16 parts that add up to
// it: two parts keep 16 bits, which is more than TF32 does, and three keep all 24.
enum class Precision { f16, bf16, bf16_twice, bf16_thrice };

PIXVOX_SHARED constexpr int n_parts(Precision precision) {
  return precision == Precision::bf16_thrice ? 3 : precision == Precision::bf16_twice ? 2 : 1;
}

// A matrix with a row for each sample: row-major, or else laid out as Features.
struct SampleMatrix {
  Reals values;
  int columns;
  int64_t pitch;  // 0 if it is row-major
  float* warp_tile_scales;

  PIXVOX_SHARED static SampleMatrix of(const Rows& rows) { return {rows.values, rows.columns}; }
  PIXVOX_SHARED static SampleMatrix of(const Features& features) {
    return {features.values, features.columns, features.pitch, features.warp_tile_scales};
  }

  PIXVOX_SHARED explicit operator bool() const { return values.data; }
  PIXVOX_SHARED int64_t offset(int64_t row, int column) const {
    return pitch ? ((column >> 1) * pitch + row) * 2 + (column & 1) : row * columns + column;
  }
  // `row` is a multiple of Features::warp_tile_rows.
  PIXVOX_SHARED SampleMatrix from(int64_t row) const {
    return {values.from(offset(row, 0)), columns, pitch,
            warp_tile_scales ? warp_tile_scales + row / Features::warp_tile_rows : nullptr};
  }
};

// What a pass reads and writes for each sample. The second of each pair is the slopes, which make
// it a second-order pass. Absent slopes are zero, and absent results are not computed.
template <class Matrix>
struct Ends {
  Matrix inputs[2];  // padded with ones, if the first layer has more
  Matrix outputs[2];
  Matrix output_gradient[2];  // if given, a backward pass follows
  Matrix input_gradient[2];   // may alias the inputs
};

struct LayerArrays {
  Reals weights;  // row-major, with a row for each output
  Reals bias;     // or null
};

}  // namespace pixvox::fields
