// The identity encoding, which puts a bare network's inputs into the layout of features.
#pragma once

#include "pixvox/core/launch.h"
#include "pixvox/fields/features.h"

namespace pixvox::fields {

struct IdentityOptions {
  float scale;
  float offset;
};

struct IdentityForward {
  IdentityOptions options;
  int n_dims;
  const float* inputs;
  Features out;

  template <class T>
  PIXVOX_SHARED void element(int64_t row, int column) const {
    out.column<T>(column)[2 * row] =
        convert<T>(options.scale * inputs[row * n_dims + column] + options.offset);
  }
};
PIXVOX_OPERATION(IdentityForward);

struct IdentityInputGradient {
  IdentityOptions options;
  int n_dims;
  Features gradient;
  float* out;

  template <class T>
  PIXVOX_SHARED void element(int64_t row, int column) const {
    out[row * n_dims + column] =
        options.scale * gradient.scale(row) * convert<float>(gradient.column<T>(column)[2 * row]);
  }
};
PIXVOX_OPERATION(IdentityInputGradient);

}  // namespace pixvox::fields
