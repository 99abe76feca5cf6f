#pragma once

#include <optional>

#include "pixvox/fields/fusion.h"

namespace pixvox::fields {

// An encoding, alone or in front of a network. It owns no parameters, and serves any device.
// The network's parameters come first, then the encoding's. Copies share their compiled kernels.
class Module {
 public:
  explicit Module(std::shared_ptr<Encoding> encoding);
  Module(std::shared_ptr<Encoding> encoding, const MlpOptions& network, int n_outputs,
         float sharpness);

  const Encoding& encoding() const { return *encoding_; }
  int n_inputs() const { return encoding_->n_inputs(); }
  int n_outputs() const { return network_ ? network_->n_outputs : encoding_->width(); }
  int64_t n_matrix_params() const { return network_ ? network_->n_matrix_params() : 0; }
  int64_t n_network_params() const { return network_ ? network_->n_params() : 0; }
  int64_t n_params() const { return n_network_params() + encoding_->n_params(); }
  // The rows and columns of each matrix.
  std::vector<std::pair<int, int>> layer_sizes() const;
  // Null without a network.
  Fusion* fusion() const { return fusion_.get(); }

  // Skips the generator's first `first_draw` numbers.
  void initialize(uint64_t seed, uint64_t first_draw, float scale, const Array& params,
                  const Stream& stream) const;

  // Below, arrays are contiguous, on the scratch's device, and f16, bf16 or f32. Parameters and
  // their gradient are aligned to 16 bytes. On a GPU the parameters' dtype is the one computed in.
  struct Inputs {
    Array inputs;
    Array params;
    Array max_level;  // optional: f32, one value or one for each row
    Array context;    // optional: `context_bytes`, which `forward` fills and `backward` reads
  };

  // The size of what `forward` can save for `backward`; 0 where recomputing them costs
  // no more.
  int64_t context_bytes(int64_t rows, DType params, Device device) const;

  // A GPU first rounds the parameters to `precision`, if that is given.
  void forward(const Inputs& in, const Array& out, Scratch scratch,
               std::optional<DType> precision = {}) const;
  // Layer 0 is the encoded input. `out` is as wide as the layer.
  void activations(const Inputs& in, int layer, const Array& out, Scratch scratch) const;

  // Either array may be absent.
  struct Gradients {
    Array params;  // f32, and added to
    Array inputs;
    bool deterministic = false;
    bool clears_params = false;  // before adding to them
  };

  struct Backward {
    LossType loss_type;
    Array targets;
    Array densities;  // optional
    Array loss;       // optional
  };
  // Recomputes the network's forward pass, which is cheaper than saving its activations.
  void backward(const Inputs& in, const Backward& pass, const Gradients& out,
                Scratch scratch) const;

  // Computes the gradients of dot(output_gradient, J * direction) + dot(extra_gradient, output),
  // where J is the Jacobian of the outputs with respect to the inputs.
  struct SecondOrder {
    Array direction;
    Array output_gradient;
    Array extra_gradient;  // optional
    Array output_slopes;   // optional result: J direction
  };
  void second_order(const Inputs& in, const SecondOrder& pass, const Gradients& out,
                    Scratch scratch) const;

  // Either array may be absent, which means zeros.
  struct Direction {
    Array inputs;
    Array params;
  };
  // Computes the gradients of dot(output_gradient, slopes), where the slopes are the outputs
  // differentiated along each direction in turn. It runs in f32, a layer at a time.
  struct HigherOrder {
    std::vector<Direction> directions;  // one or two
    Array output_gradient;
    Array output_slopes;  // optional result
  };
  void higher_order(const Inputs& in, const HigherOrder& pass, const Gradients& out,
                    Scratch scratch) const;

 private:
  class Pass;

  std::shared_ptr<Encoding> encoding_;
  std::optional<MlpShape> network_;
  std::shared_ptr<Fusion> fusion_;
};

}  // namespace pixvox::fields
