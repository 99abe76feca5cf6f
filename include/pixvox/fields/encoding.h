#pragma once

#include <memory>

#include "pixvox/core/random.h"
#include "pixvox/fields/grid.h"
#include "pixvox/fields/identity.h"

namespace pixvox::fields {

// Maps f32 inputs to features. It owns no parameters, and serves any device.
class Encoding {
 public:
  virtual ~Encoding() = default;

  virtual int n_inputs() const = 0;
  virtual int width() const = 0;
  // What the columns between `width` and a network's aligned input hold.
  virtual float padding_value() const { return 1; }
  virtual int64_t n_params() const { return 0; }

  virtual void initialize(Pcg32&, float* /*params*/, const Stream&) const {}
  // `params` has the dtype of the features.
  virtual void forward(const float* inputs, const void* params, const Features& out,
                       const Stream&) const = 0;
  virtual void add_param_gradient(const float* /*inputs*/, const Features& /*gradient*/,
                                  float* /*param_gradient*/, const Stream&) const {}
  virtual void input_gradient(const float* inputs, const void* params, const Features& gradient,
                              float* out, const Stream&) const = 0;
};

std::shared_ptr<Encoding> make_grid(int n_inputs, const GridOptions& options);
std::shared_ptr<Encoding> make_identity(int n_inputs, const IdentityOptions& options);

}  // namespace pixvox::fields
