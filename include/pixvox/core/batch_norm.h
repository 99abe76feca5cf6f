// Batch norm over the last axis, and the sum that is a bias's gradient, as channel passes.
// Features are f16, bf16 or f32, aligned to 16 bytes, with at least one channel. Training needs at
// least two rows. Bit i % 8 of a mask's byte i / 8 says whether the ReLU let value i through.
#pragma once

#include "pixvox/core/channel_pass.h"

namespace pixvox {

template <class T, int N>
struct Input {
  Pack<T, N> in;
};

// out = (in - mean) / sqrt(variance + epsilon) * weight + bias + residual, then optionally ReLU.
// Floor: reading the input twice, and the residual and the result once.
struct BatchNorm {
  Channels channels;
  const void *in, *residual;               // the residual is optional
  const float *weight, *bias;              // both optional
  float *running_mean, *running_variance;  // optional in training
  int64_t* batches;                        // optional: counts the calls
  bool is_training, rectifies;
  float momentum, epsilon;
  void* out;
  float *mean, *inverse_deviation;  // optional, together
  uint8_t* mask;                    // optional
  void* scratch;
  float *kept_weight, *kept_offset;  // optional, together: see split_batch_norm.h

  static constexpr bool has_output = true;
  PIXVOX_SHARED bool sums() const { return is_training; }

  template <class T, int N, class Access>
  PIXVOX_SHARED Input<T, N> read(int64_t at) const {
    return {Access::template load<N>(static_cast<const T*>(in) + at)};
  }

  template <class T, int N, class Access>
  PIXVOX_SHARED Pack<T, N> read_extra(int64_t at) const {
    return residual ? Access::template load<N>(static_cast<const T*>(residual) + at) : Pack<T, N>{};
  }

  PIXVOX_SHARED float shift(int64_t, float first_value) const { return first_value; }

  template <class T, int N>
  PIXVOX_SHARED void add(PartialSums<N>& partial, const Input<T, N>& inputs,
                         const Pack<T, N>&) const {
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      const float distance = widened(inputs.in[i]) - partial.shift[i];
      partial.first[i] += distance, partial.second[i] += distance * distance;
    }
  }

  // From the sums of x - shift and its square, to those of x and x^2.
  PIXVOX_SHARED Totals totals(double shift, double first, double second, int count) const {
    return {first + count * shift, second + shift * (2 * first + count * shift)};
  }

  // Many threads may call this for one channel, but only one with `records`, which stores the
  // statistics. What rounding the mean to f32 loses goes into the offset.
  PIXVOX_SHARED Factors finalize(int64_t channel, const Totals& totals, bool records) const {
    float centre, variance, rounding = 0;
    if (is_training) {
      const double per_row = 1. / channels.rows, exact = totals.first * per_row;
      centre = exact, rounding = exact - centre;
      variance = greater(totals.second * per_row - exact * exact, 0.);
    } else {
      centre = running_mean[channel], variance = running_variance[channel];
    }
    const float inverse = 1 / sqrtf(variance + epsilon);
    const float scale = weight ? weight[channel] : 1, gain = inverse * scale;
    if (records && mean) mean[channel] = centre, inverse_deviation[channel] = inverse;
    if (records && batches && channel == 0) ++*batches;
    if (records && is_training && running_mean) {
      const float unbiased = variance * (channels.rows / (channels.rows - 1.f));
      running_mean[channel] = (1 - momentum) * running_mean[channel] + momentum * centre;
      running_variance[channel] = (1 - momentum) * running_variance[channel] + momentum * unbiased;
    }
    const float offset = (bias ? bias[channel] : 0) - gain * rounding;
    if (records && kept_weight) kept_weight[channel] = scale, kept_offset[channel] = offset;
    return {centre, gain, 0, offset};
  }

  template <class Access, class T, int N>
  PIXVOX_SHARED void write(int64_t at, const Input<T, N>& inputs, const Pack<T, N>& added,
                           const Factors (&factors)[N]) const {
    Pack<T, N> results;
    uint32_t bits = 0;
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      const Factors& by = factors[i];
      const float value =
          (widened(inputs.in[i]) - by.centre) * by.gain + by.offset + widened(added[i]);
      const bool is_cut = rectifies && value <= rounds_to_zero<T>;
      results[i] = convert<T>(select(is_cut, 0.f, value));
      bits |= uint32_t{!is_cut} << i;
    }
    Access::store(static_cast<T*>(out) + at, results);
    if (N == 1 && mask && at % flat_pack) bits = bits << at % flat_pack | mask[at >> 3];
    if (mask) mask[at >> 3] = bits;
  }

  // The largest f32 that rounds to zero as a T. The mask must agree with the rounded result.
  template <class T>
  static constexpr float rounds_to_zero = std::is_same_v<T, __half> ? 0x1p-25f
                                          : sizeof(T) == 2          ? 0x1p-134f
                                                                    : 0;
};
PIXVOX_OPERATION_WITH_SCRATCH(BatchNorm);

// With g the output's gradient where the ReLU passed, and z = (in - mean) * inverse_deviation:
//   bias_gradient = sum(g), weight_gradient = sum(g * z), residual_gradient = g
//   in_gradient = weight * inverse_deviation * (g - (bias_gradient + z * weight_gradient) / rows)
// Outside training the statistics are constants, and the term over `rows` is left out.
// Floor: reading the input and the gradient twice, and writing the two gradients.
struct BatchNormBackward {
  Channels channels;
  const void *in, *out_gradient;
  const float *weight, *mean, *inverse_deviation;  // the weight is optional
  const uint8_t* mask;                             // optional
  bool is_training;
  void *in_gradient, *residual_gradient;  // the second is optional
  float *weight_gradient, *bias_gradient;
  void* scratch;

  static constexpr bool has_output = true;
  PIXVOX_SHARED bool sums() const { return true; }

  template <class T, int N>
  struct Inputs {
    Pack<T, N> in, gradient;

    PIXVOX_SHARED float passed(int i, uint32_t bits) const {
      return select(bits >> i & 1, widened(gradient[i]), 0.f);
    }
  };

  template <class T, int N, class Access>
  PIXVOX_SHARED Inputs<T, N> read(int64_t at) const {
    return {Access::template load<N>(static_cast<const T*>(in) + at),
            Access::template load<N>(static_cast<const T*>(out_gradient) + at)};
  }

  template <class T, int N, class Access>
  PIXVOX_SHARED uint32_t read_extra(int64_t at) const {
    return mask ? mask[at >> 3] >> (N == 1 ? at % flat_pack : 0) : 0xff;
  }

  PIXVOX_SHARED float shift(int64_t channel, float) const { return mean[channel]; }

  template <class T, int N>
  PIXVOX_SHARED void add(PartialSums<N>& partial, const Inputs<T, N>& inputs, uint32_t bits) const {
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      const float gradient = inputs.passed(i, bits);
      partial.first[i] += gradient;
      partial.second[i] += gradient * (widened(inputs.in[i]) - partial.shift[i]);
    }
  }

  PIXVOX_SHARED Totals totals(double, double first, double second, int) const {
    return {first, second};
  }

  PIXVOX_SHARED Factors finalize(int64_t channel, const Totals& totals, bool) const {
    const float inverse = inverse_deviation[channel], of_bias = totals.first;
    const float gain = inverse * (weight ? weight[channel] : 1),
                of_weight = totals.second * inverse;
    weight_gradient[channel] = of_weight, bias_gradient[channel] = of_bias;
    if (!is_training) return {0, gain, 0, 0};
    const float per_row = -gain / channels.rows;
    return {mean[channel], gain, per_row * inverse * of_weight, per_row * of_bias};
  }

  template <class Access, class T, int N>
  PIXVOX_SHARED void write(int64_t at, const Inputs<T, N>& inputs, uint32_t bits,
                           const Factors (&factors)[N]) const {
    Pack<T, N> of_input, of_residual;
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      const Factors& by = factors[i];
      const float gradient = inputs.passed(i, bits);
      const float distance = is_training ? widened(inputs.in[i]) - by.centre : 0;
      of_input[i] = convert<T>(by.gain * gradient + (by.slope * distance + by.offset));
      of_residual[i] = convert<T>(gradient);
    }
    Access::store(static_cast<T*>(in_gradient) + at, of_input);
    if (residual_gradient) Access::store(static_cast<T*>(residual_gradient) + at, of_residual);
  }
};
PIXVOX_OPERATION_WITH_SCRATCH(BatchNormBackward);

// out[c] = the sum over rows of in[row, c]. Floor: reading the input.
struct SumChannels {
  Channels channels;
  const void* in;
  Reals out;
  void* scratch;

  static constexpr bool has_output = false;
  PIXVOX_SHARED bool sums() const { return true; }

  template <class T, int N, class Access>
  PIXVOX_SHARED Input<T, N> read(int64_t at) const {
    return {Access::template load<N>(static_cast<const T*>(in) + at)};
  }

  template <class T, int N, class Access>
  PIXVOX_SHARED int read_extra(int64_t) const {
    return 0;
  }

  PIXVOX_SHARED float shift(int64_t, float) const { return 0; }

  template <class T, int N>
  PIXVOX_SHARED void add(PartialSums<N>& partial, const Input<T, N>& inputs, int) const {
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) partial.first[i] += widened(inputs.in[i]);
  }

  PIXVOX_SHARED Totals totals(double, double first, double, int) const { return {first, 0}; }

  PIXVOX_SHARED Factors finalize(int64_t channel, const Totals& totals, bool) const {
    out.set(channel, totals.first);
    return {};
  }
};
PIXVOX_OPERATION_WITH_SCRATCH(SumChannels);

}  // namespace pixvox
