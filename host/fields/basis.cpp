#include "pixvox/fields/encoding.h"

namespace pixvox::fields {
namespace {

class BasisEncoding final : public Encoding {
 public:
  BasisEncoding(int n_inputs, const Basis& basis)
      : n_dims_(n_inputs),
        width_(checked_width(int64_t{n_inputs} / basis.group_inputs() * basis.group_columns())),
        basis_(basis) {}

  int n_inputs() const override { return n_dims_; }
  int width() const override { return width_; }

  void forward(const EncodingPass& pass, const Stream& stream) const override {
    const int padding = pass.features.columns - width_;
    launch(BasisForward{basis_, n_dims_, pass.inputs, own_columns(pass.features)}, stream);
    fill_padding(pass.features.part(pads_in_front() ? 0 : width_, padding), 1, stream);
  }

  void backward(const EncodingPass& pass, float*, float* input_gradient,
                const Stream& stream) const override {
    if (!input_gradient) return;
    launch(BasisInputGradient{basis_, n_dims_, pass.inputs, own_columns(pass.features),
                              input_gradient},
           stream);
  }

 private:
  // tiny-cuda-nn's checkpoints depend on this.
  bool pads_in_front() const { return basis_.type == BasisType::spherical_harmonics; }

  Features own_columns(const Features& padded) const {
    return padded.part(pads_in_front() ? padded.columns - width_ : 0, width_);
  }

  int n_dims_, width_;
  Basis basis_;
};

}  // namespace

std::shared_ptr<Encoding> make_basis(int n_inputs, const Basis& basis) {
  if (basis.type == BasisType::spherical_harmonics && n_inputs != 3) {
    fail(ErrorKind::config, "SphericalHarmonics is given ", n_inputs, " inputs; expected 3");
  }
  return std::make_shared<BasisEncoding>(n_inputs, basis);
}

}  // namespace pixvox::fields
