#include <numeric>

#include "pixvox/core/kernel.h"
#include "pixvox/core/matrix.h"
#include "pixvox/fields/encoding.h"

namespace pixvox::fields {
namespace {

class Composite final : public Encoding {
 public:
  Composite(int n_inputs, Reduction reduction, const std::vector<CompositeChild>& children)
      : n_inputs_(n_inputs), reduction_(reduction) {
    for (const CompositeChild& child : children) {
      alignment_ = std::lcm(alignment_, child.encoding->alignment());
    }
    for (const CompositeChild& child : children) {
      const Encoding& encoding = *child.encoding;
      int first_column = 0;
      if (reduction == Reduction::concatenation) {
        first_column = round_up(width_, encoding.alignment());
        width_ = checked_width(first_column + encoding.width());
      } else {
        const int width = round_up(encoding.width(), alignment_);
        if (!children_.empty() && width != width_) {
          fail(ErrorKind::config, "a Composite's Sum or Product has children of ", width_, " and ",
               width, " outputs; expected them to be equally wide");
        }
        width_ = width;
      }
      children_.push_back({child, first_column, n_params_});
      n_params_ += encoding.n_params();
    }
  }

  int n_inputs() const override { return n_inputs_; }
  int width() const override { return width_; }
  int alignment() const override { return alignment_; }
  int64_t n_params() const override { return n_params_; }

  int padding_column() const override {
    return children_.back().first_column + children_.back().encoding->padding_column();
  }

  std::vector<GridLevel> levels() const override {
    std::vector<GridLevel> all;
    for (const Child& child : children_)
      std::ranges::copy(child.encoding->levels(), std::back_inserter(all));
    return all;
  }

  void initialize(Pcg32& generator, float scale, float* params,
                  const Stream& stream) const override {
    for (const Child& child : children_)
      child.encoding->initialize(generator, scale, params + child.first_param, stream);
  }

  void forward(const EncodingPass& pass, Scratch scratch) const override {
    if (reduction_ != Reduction::concatenation) {
      const Samples outputs = encode_side_by_side(pass, scratch);
      return reduce(outputs, -1, {}, pass.samples, scratch);
    }
    for (size_t i = 0; i < children_.size(); ++i)
      encode_child(pass, i, child_columns(pass.samples, i), scratch);
  }

  void backward(const EncodingPass& pass, const EncodingGradients& gradients,
                Scratch scratch) const override {
    if (!gradients.inputs && !(gradients.params && n_params_)) return;
    const int64_t rows = pass.samples.features.rows;
    // Ranges may overlap or leave gaps, so the children's input gradients are added onto zeros.
    if (gradients.inputs)
      scratch.launch(FillBytes{gradients.inputs, rows * n_inputs_ * int64_t{sizeof(float)}});
    const Samples outputs =
        reduction_ == Reduction::product ? encode_side_by_side(pass, scratch) : Samples{};

    for (size_t i = 0; i < children_.size(); ++i) {
      const Child& child = children_[i];
      if (!gradients.inputs && !child.encoding->n_params()) continue;
      Scratch own = scratch;
      Samples gradient = child_columns(pass.samples, i);
      if (reduction_ == Reduction::product) {
        gradient = take_like(gradient, gradient.features.columns, own);
        reduce(outputs, i, pass.samples, gradient, own);
      }
      const int n_dims = child.encoding->n_inputs();
      const EncodingGradients of_child{
          gradients.params ? gradients.params + child.first_param : nullptr,
          gradients.inputs ? own.take_floats(rows * n_dims) : nullptr, gradients.deterministic};
      const EncodingPass of_this_child = child_pass(pass, i, gradient, own);
      child.encoding->backward(of_this_child, of_child, own);
      if (gradients.inputs)
        own.launch(AddColumns{of_child.inputs, rows, n_dims, gradients.inputs + child.first_input,
                              n_inputs_});
    }
  }

  std::string device_type(int columns) const override {
    std::string type = reduction_ == Reduction::concatenation
                           ? text("Concatenation<", n_inputs_)
                           : text("Reduced<", n_inputs_, ", ", columns, ", ",
                                  literal(reduction_ == Reduction::product));
    for (size_t i = 0; i < children_.size(); ++i) {
      const Child& child = children_[i];
      type +=
          text(",\n  Placed<", child.first_input, ", ", child.first_param, ", ", child.first_column,
               ", ", child.encoding->device_type(columns_of(i, columns)), ">");
    }
    return type + ">";
  }

 private:
  struct Child : CompositeChild {
    int first_column;
    int64_t first_param;
  };

  // How many of the columns a child is responsible for, with its padding.
  int columns_of(size_t index, int columns) const {
    const bool has_next = reduction_ == Reduction::concatenation && index + 1 < children_.size();
    return (has_next ? children_[index + 1].first_column : columns) - children_[index].first_column;
  }

  Samples child_columns(const Samples& samples, size_t index) const {
    return samples.part(children_[index].first_column, columns_of(index, samples.features.columns));
  }

  // Scratch features for the same rows. They are f32, which needs no scale and rounds a sum or
  // product only once.
  static Samples take_like(const Samples& samples, int columns, Scratch& scratch) {
    return samples.with_features(
        take_jet(scratch, DType::f32, samples.features.rows, columns, samples.n_parts()));
  }

  // Copies the child's inputs to a contiguous array, so that no encoding has to handle a stride.
  EncodingPass child_pass(const EncodingPass& pass, size_t index, Samples samples,
                          Scratch& scratch) const {
    const Child& child = children_[index];
    const int64_t rows = samples.features.rows;
    samples.n_dims = child.encoding->n_inputs();
    for (const float** array : {&samples.inputs, &samples.direction, &samples.second_direction}) {
      if (!*array) continue;
      float* contiguous = scratch.take_floats(rows * samples.n_dims);
      scratch.launch(TrimAndCast{Matrix::row_major(const_cast<float*>(*array) + child.first_input,
                                                   DType::f32, rows, n_inputs_),
                                 Matrix::row_major(contiguous, DType::f32, rows, samples.n_dims)});
      *array = contiguous;
    }
    return {samples, pass.params.from(child.first_param),
            pass.param_directions.from(child.first_param)};
  }

  void encode_child(const EncodingPass& pass, size_t index, const Samples& out,
                    Scratch scratch) const {
    const EncodingPass of_this_child = child_pass(pass, index, out, scratch);
    children_[index].encoding->forward(of_this_child, scratch);
  }

  Samples encode_side_by_side(const EncodingPass& pass, Scratch& scratch) const {
    const int columns = pass.samples.features.columns, stride = round_up(columns, alignment_ * 2);
    const Samples all = take_like(pass.samples, stride * children_.size(), scratch);
    for (size_t i = 0; i < children_.size(); ++i)
      encode_child(pass, i, all.part(i * stride, columns), scratch);
    return all;
  }

  void reduce(const Samples& outputs, int replaced, const Samples& replacement, const Samples& out,
              Scratch scratch) const {
    scratch.launch(ReduceFeatures{reduction_, outputs, static_cast<int>(children_.size()), replaced,
                                  replacement, out});
  }

  int n_inputs_;
  Reduction reduction_;
  std::vector<Child> children_;
  int width_ = 0, alignment_ = 1;
  int64_t n_params_ = 0;
};

}  // namespace

std::shared_ptr<Encoding> make_composite(int n_inputs, Reduction reduction,
                                         const std::vector<CompositeChild>& children) {
  return std::make_shared<Composite>(n_inputs, reduction, children);
}

}  // namespace pixvox::fields
