#pragma once

#include <memory>

#include "pixvox/core/scratch.h"
#include "pixvox/fields/basis.h"
#include "pixvox/fields/composite.h"
#include "pixvox/fields/grid.h"

namespace pixvox::fields {

// Columns of the features beyond the encoding's width are padding.
struct EncodingPass {
  Samples samples;
  Reals params;
  ParamDirections param_directions;  // for the directions that the samples have
};

// Either result may be null.
struct EncodingGradients {
  float* params;  // added to
  float* inputs;  // overwritten
  bool deterministic;
  bool overlaps_previous;  // as in GridBackward
};

// Maps f32 inputs to features. It owns no parameters, and serves any device.
class Encoding {
 public:
  virtual ~Encoding() = default;

  virtual int n_inputs() const = 0;
  virtual int width() const = 0;
  // Its first column must be a multiple of this.
  virtual int alignment() const { return 1; }
  // The column at which padding goes in.
  virtual int padding_column() const { return width(); }
  virtual int64_t n_params() const { return 0; }
  // Whether its features are its inputs, padded with ones.
  virtual bool is_plain() const { return false; }
  // The levels of all its grids, in order.
  virtual std::vector<GridLevel> levels() const { return {}; }

  virtual void initialize(Pcg32&, float /*scale*/, float* /*params*/, const Stream&) const {}
  // Writes the padding too.
  virtual void forward(const EncodingPass&, Scratch) const = 0;
  virtual void backward(const EncodingPass&, const EncodingGradients&, Scratch) const = 0;

  // Source text for NVRTC: the type from encoder.cuh that encodes one sample in the same way,
  // padded to `columns`.
  virtual std::string device_type(int columns) const = 0;
};

struct CompositeChild {
  std::shared_ptr<Encoding> encoding;
  int first_input;
};

inline constexpr int max_feature_columns = 1 << 14;

// Returns `width`, or throws if it exceeds max_feature_columns.
int checked_width(int64_t width);
Features take_features(Scratch& scratch, DType dtype, int64_t rows, int columns);
Jet take_jet(Scratch& scratch, DType dtype, int64_t rows, int columns, int n_parts);
Matrix as_matrix(const Features& features);
void fill_features(const Features& features, float value, const Stream& stream);
void clear_slopes(const Jet& jet, const Stream& stream);
// Sets the features to a constant, and their slopes to zero.
void fill_features(const Samples& samples, float value, const Stream& stream);

// For an encoding that is linear in its parameters. Moving them along a direction adds a pass of
// one order less, with that direction as the parameters. These add it to the features' slopes, and
// to the inputs' gradient. The parameters' gradient does not depend on them.
void add_moving_params(const Encoding& linear, const EncodingPass& pass, Scratch scratch);
void add_moving_params(const Encoding& linear, const EncodingPass& pass, float* input_gradient,
                       Scratch scratch);

std::shared_ptr<Encoding> make_grid(int n_inputs, const GridOptions& options);
std::shared_ptr<Encoding> make_basis(int n_inputs, const Basis& basis);
// The caller ensures that the steps index only existing inputs and slots, and write each of `width`
// outputs once.
std::shared_ptr<Encoding> make_formula(int n_inputs, int width, const Formula& formula);
// Copies the steps to the scratch's device. They stay valid until the scratch is released.
PlacedFormula placed(const Formula& formula, Scratch& scratch);
// There is at least one child, and each reads inside the inputs.
std::shared_ptr<Encoding> make_composite(int n_inputs, Reduction reduction,
                                         const std::vector<CompositeChild>& children);

}  // namespace pixvox::fields
