#include "pixvox/fields/encoding.h"

namespace pixvox::fields {
namespace {

class Identity final : public Encoding {
 public:
  Identity(int n_inputs, const IdentityOptions& options) : n_dims_(n_inputs), options_(options) {}

  int n_inputs() const override { return n_dims_; }
  int width() const override { return n_dims_; }

  void forward(const float* inputs, const void*, const Features& out,
               const Stream& stream) const override {
    launch(IdentityForward{options_, n_dims_, inputs, out}, stream);
  }

  void input_gradient(const float*, const void*, const Features& gradient, float* out,
                      const Stream& stream) const override {
    launch(IdentityInputGradient{options_, n_dims_, gradient, out}, stream);
  }

 private:
  int n_dims_;
  IdentityOptions options_;
};

}  // namespace

std::shared_ptr<Encoding> make_identity(int n_inputs, const IdentityOptions& options) {
  return std::make_shared<Identity>(n_inputs, options);
}

}  // namespace pixvox::fields
