#pragma once

#include <memory>

#include "pixvox/core/random.h"
#include "pixvox/fields/basis.h"
#include "pixvox/fields/composite.h"
#include "pixvox/fields/grid.h"

namespace pixvox::fields {

struct EncodingPass {
  const float* inputs;  // row-major
  const char* params;   // in the dtype of the features
  Features features;    // the output, or its gradient; columns beyond the width are padding
  char* scratch;
};

// Maps f32 inputs to features. It owns no parameters, and serves any device.
class Encoding {
 public:
  virtual ~Encoding() = default;

  virtual int n_inputs() const = 0;
  virtual int width() const = 0;
  // Its first column must be a multiple of this.
  virtual int alignment() const { return 1; }
  virtual int64_t n_params() const { return 0; }
  // For a pass whose features have this shape.
  virtual int64_t scratch_bytes(const Features&) const { return 0; }

  virtual void initialize(Pcg32&, float* /*params*/, const Stream&) const {}
  // Writes the padding too.
  virtual void forward(const EncodingPass&, const Stream&) const = 0;
  // Either result may be null. The first is added to, the second is overwritten.
  virtual void backward(const EncodingPass&, float* param_gradient, float* input_gradient,
                        const Stream&) const = 0;
};

struct CompositeChild {
  std::shared_ptr<Encoding> encoding;
  int first_input;
};

inline constexpr int most_feature_columns = 1 << 14;

// Throws if an encoding would have more columns than that.
int checked_width(int64_t width);
void fill_padding(const Features& padding, float value, const Stream& stream);

std::shared_ptr<Encoding> make_grid(int n_inputs, const GridOptions& options);
std::shared_ptr<Encoding> make_basis(int n_inputs, const Basis& basis);
// There is at least one child, and each reads inside the inputs.
std::shared_ptr<Encoding> make_composite(int n_inputs, Reduction reduction,
                                         const std::vector<CompositeChild>& children);

}  // namespace pixvox::fields
