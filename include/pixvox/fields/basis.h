// The encodings without parameters: each expands its inputs in a fixed set of functions.
#pragma once

#include "pixvox/core/dual.h"
#include "pixvox/core/launch.h"
#include "pixvox/fields/features.h"

namespace pixvox::fields {

enum class BasisType { identity, frequency, triangle_wave, one_blob, spherical_harmonics };

struct Basis {
  BasisType type;
  int order;  // the number of frequencies or bins, or the degree
  float scale;
  float offset;

  // Inputs are expanded in groups, each into its own run of columns.
  PIXVOX_SHARED int group_inputs() const { return type == BasisType::spherical_harmonics ? 3 : 1; }
  PIXVOX_SHARED int group_columns() const {
    switch (type) {
      case BasisType::identity: return 1;
      case BasisType::frequency: return 2 * order;
      case BasisType::spherical_harmonics: return order * order;
      default: return order;
    }
  }

  // emit(column, value) for each column of one group.
  template <class Number, class Emit>
  PIXVOX_SHARED void expand(const Number (&x)[3], Emit&& emit) const {
    switch (type) {
      case BasisType::identity: return emit(0, scale * x[0] + offset);
      case BasisType::frequency: return sines(x[0], emit);
      case BasisType::triangle_wave: return triangles(x[0], emit);
      case BasisType::one_blob: return blob(x[0], emit);
      default: return harmonics(2.f * x[0] - 1.f, 2.f * x[1] - 1.f, 2.f * x[2] - 1.f, emit);
    }
  }

 private:
  static constexpr float pi = 3.14159265f;

  template <class Number, class Emit>
  PIXVOX_SHARED void sines(Number x, Emit& emit) const {
    for (int k = 0; k < order; ++k) {
      // Whole turns come off exactly, so the top octaves are as accurate as the first.
      const float half_turns = power_of_two(k) * value_of(x), rate = power_of_two(k) * pi;
      float sine, cosine;
      sin_cos_pi(half_turns - 2 * rintf(half_turns / 2), sine, cosine);
      emit(2 * k, chain(x, sine, rate * cosine));
      emit(2 * k + 1, chain(x, cosine, -rate * sine));
    }
  }

  template <class Number, class Emit>
  PIXVOX_SHARED void triangles(Number x, Emit& emit) const {
    for (int k = 0; k < order; ++k) {
      const Number phase = power_of_two(k - 1) * x + 0.25f * k;
      const Number centred = phase - floorf(value_of(phase)) - 0.5f;
      emit(k, (value_of(centred) < 0 ? -4.f : 4.f) * centred - 1.f);
    }
  }

  // The integral of a quartic kernel of radius 1, from minus infinity to u.
  template <class Number>
  PIXVOX_SHARED static Number quartic_integral(Number u) {
    if (fabsf(value_of(u)) >= 1) return value_of(u) > 0 ? 1.f : 0.f;
    const Number square = u * u;
    return 0.5f + 15 / 16.f * u * (1.f + square * (0.2f * square - 2 / 3.f));
  }

  template <class Number, class Emit>
  PIXVOX_SHARED void blob(Number x, Emit& emit) const {
    const float bins = order;
    // With its copies one period to either side, the blob wraps around [0, 1].
    const auto below = [&](int edge) {
      const Number u = static_cast<float>(edge) - bins * x;
      return quartic_integral(u - bins) + quartic_integral(u) + quartic_integral(u + bins);
    };
    Number left = below(0);
    for (int k = 0; k < order; ++k) {
      const Number right = below(k + 1);
      emit(k, right - left);
      left = right;
    }
  }

  // Real harmonics with the Condon-Shortley sign, as polynomials: the direction is not normalised.
  template <class Number, class Emit>
  PIXVOX_SHARED void harmonics(Number x, Number y, Number z, Emit& emit) const {
    Number real = 1.f, imaginary = 0.f;  // (x + iy)^m
    float first_legendre = 1, first_ratio = 1;
    for (int m = 0; m < order; ++m) {
      Number previous = 0.f, legendre = first_legendre;  // the m-th derivative of P_l, signed
      float ratio = first_ratio;                         // (l - m)! / (l + m)!
      for (int l = m; l < order; ++l) {
        const Number radial = sqrtf((m ? 2 : 1) * (2 * l + 1) * ratio / (4 * pi)) * legendre;
        emit(l * l + l + m, radial * real);
        if (m) emit(l * l + l - m, radial * imaginary);
        const float step = 1.f / (l + 1 - m);
        const Number next = (2 * l + 1) * step * z * legendre - (l + m) * step * previous;
        previous = legendre;
        legendre = next;
        ratio *= static_cast<float>(l + 1 - m) / (l + 1 + m);
      }
      const Number next_real = real * x - imaginary * y;
      imaginary = real * y + imaginary * x;
      real = next_real;
      first_legendre *= -(2 * m + 1);
      first_ratio /= (2 * m + 1) * (2 * m + 2);
    }
  }
};

struct BasisForward {
  Basis basis;
  int n_dims;
  const float* inputs;
  Features out;

  int n_groups() const { return n_dims / basis.group_inputs(); }

  template <class T>
  PIXVOX_SHARED void element(int64_t row, int group) const {
    const float* first = inputs + row * n_dims + group * basis.group_inputs();
    float x[3] = {};
    PIXVOX_UNROLL
    for (int i = 0; i < 3; ++i) x[i] = i < basis.group_inputs() ? first[i] : 0;
    const int first_column = group * basis.group_columns();
    basis.expand(x, [&](int column, float value) {
      out.column<T>(first_column + column)[2 * row] = convert<T>(value);
    });
  }
};
PIXVOX_OPERATION(BasisForward);

struct BasisInputGradient {
  Basis basis;
  int n_dims;
  const float* inputs;
  Features gradient;
  float* out;

  template <class T>
  PIXVOX_SHARED void element(int64_t row, int dim) const {
    const int size = basis.group_inputs(), group = dim / size;
    const float* first = inputs + row * n_dims + group * size;
    Dual x[3];
    PIXVOX_UNROLL
    for (int i = 0; i < 3; ++i) x[i] = i < size ? Dual(first[i], i == dim % size) : Dual();
    const int first_column = group * basis.group_columns();
    float sum = 0;
    basis.expand(x, [&](int column, Dual value) {
      sum += value.slope * convert<float>(gradient.column<T>(first_column + column)[2 * row]);
    });
    out[row * n_dims + dim] = sum * gradient.scale(row);
  }
};
PIXVOX_OPERATION(BasisInputGradient);

}  // namespace pixvox::fields
