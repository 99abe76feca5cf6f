#pragma once

#include <optional>

#include "pixvox/core/array.h"
#include "pixvox/fields/encoding.h"
#include "pixvox/fields/mlp.h"

namespace pixvox::fields {

// An encoding, alone or in front of a network. It owns no parameters, and serves any device.
// The network's parameters come first, then the encoding's.
class Module {
 public:
  explicit Module(std::shared_ptr<Encoding> encoding);
  Module(std::shared_ptr<Encoding> encoding, const MlpOptions& network, int n_outputs);

  int n_inputs() const { return encoding_->n_inputs(); }
  int n_outputs() const { return network_ ? network_->n_outputs : encoding_->width(); }
  int64_t n_matrix_params() const { return network_ ? network_->n_params() : 0; }
  int64_t n_params() const { return n_matrix_params() + encoding_->n_params(); }
  std::vector<int64_t> matrix_sizes() const;
  // Whether parameters of this dtype can be computed with on the device.
  bool accepts(DType params, Device device) const;

  void initialize(uint64_t seed, const Array& params, const Stream& stream) const;

  // Below, arrays are contiguous, on the stream's device, and f32 except for `params`.

  void inference(const Array& inputs, const Array& params, const Array& out,
                 const Stream& stream) const;

  // The three results are optional. The first is added to, the others are overwritten.
  struct Backward {
    Array inputs;
    Array params;
    LossType loss_type;
    Array targets;
    Array densities;  // optional
    Array param_gradient;
    Array input_gradient;
    Array loss;
  };
  int64_t backward_workspace_bytes(int64_t rows, DType params, const Stream& stream) const;
  // Runs the forward pass too: that is cheaper than keeping its activations.
  void backward(const Backward& pass, const Array& workspace, const Stream& stream) const;

 private:
  int feature_columns() const { return network_ ? network_->n_inputs : encoding_->width(); }
  const char* encoding_params(const Array& params) const;

  std::shared_ptr<Encoding> encoding_;
  std::optional<MlpShape> network_;
};

}  // namespace pixvox::fields
