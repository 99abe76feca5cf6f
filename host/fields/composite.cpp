#include <numeric>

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
      most_child_inputs_ = greater(most_child_inputs_, child.encoding->n_inputs());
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

  int64_t scratch_bytes(const Features& features) const override {
    int64_t for_children = 0;
    for (size_t i = 0; i < children_.size(); ++i) {
      for_children =
          greater(for_children, children_[i].encoding->scratch_bytes(share(features, i)));
    }
    return Scratch(*this, features).end + for_children;
  }

  void initialize(Pcg32& generator, float* params, const Stream& stream) const override {
    for (const Child& child : children_)
      child.encoding->initialize(generator, params + child.first_param, stream);
  }

  void forward(const EncodingPass& pass, const Stream& stream) const override {
    if (reduction_ != Reduction::concatenation) {
      return reduce(encode_side_by_side(pass, stream), -1, {}, pass.features, stream);
    }
    for (size_t i = 0; i < children_.size(); ++i) {
      children_[i].encoding->forward(child_pass(pass, i, share(pass.features, i), stream), stream);
    }
  }

  void backward(const EncodingPass& pass, float* param_gradient, float* input_gradient,
                const Stream& stream) const override {
    if (!input_gradient && !(param_gradient && n_params_)) return;
    const int64_t rows = pass.features.rows;
    const Scratch scratch(*this, pass.features);
    float* of_child_inputs =
        input_gradient ? reinterpret_cast<float*>(pass.scratch + scratch.input_gradient) : nullptr;
    // Ranges may overlap or leave gaps, so the children's input gradients are added onto zeros.
    if (input_gradient) launch(ZeroBytes{input_gradient, rows * n_inputs_ * float_bytes}, stream);
    const Features outputs =
        reduction_ == Reduction::product ? encode_side_by_side(pass, stream) : Features{};

    for (size_t i = 0; i < children_.size(); ++i) {
      const Child& child = children_[i];
      if (!input_gradient && !child.encoding->n_params()) continue;
      Features gradient = share(pass.features, i);
      if (reduction_ == Reduction::product) {
        gradient.data = pass.scratch + scratch.child_gradient;
        gradient.first_column = 0;
        reduce(outputs, i, pass.features, gradient, stream);
      }
      child.encoding->backward(child_pass(pass, i, gradient, stream),
                               param_gradient ? param_gradient + child.first_param : nullptr,
                               of_child_inputs, stream);
      if (input_gradient) {
        launch(AddColumns{of_child_inputs, rows, child.encoding->n_inputs(),
                          input_gradient + child.first_input, n_inputs_},
               stream);
      }
    }
  }

 private:
  static constexpr int64_t float_bytes = sizeof(float);

  struct Child : CompositeChild {
    int first_column;
    int64_t first_param;
  };

  // Offsets in the scratch, which begins with one child's inputs and ends with that child's own.
  struct Scratch {
    int64_t input_gradient, child_outputs, child_gradient, end;

    Scratch(const Composite& composite, const Features& features) {
      const bool reduces = composite.reduction_ != Reduction::concatenation;
      const int64_t one_output = reduces ? features.bytes() : 0;
      input_gradient = round_up(features.pitch * composite.most_child_inputs_ * float_bytes, 256);
      child_outputs = 2 * input_gradient;
      child_gradient = child_outputs + one_output * composite.children_.size();
      end = child_gradient + one_output;
    }
  };

  // The columns that a child is responsible for, with its padding.
  Features share(const Features& features, size_t index) const {
    if (reduction_ != Reduction::concatenation) return features;
    const int first = children_[index].first_column;
    const int end =
        index + 1 < children_.size() ? children_[index + 1].first_column : features.columns;
    return features.part(first, end - first);
  }

  // Copies the child's inputs together, which lets every encoding assume contiguous ones.
  EncodingPass child_pass(const EncodingPass& pass, size_t index, const Features& features,
                          const Stream& stream) const {
    const Child& child = children_[index];
    float* all_inputs = const_cast<float*>(pass.inputs);
    launch(
        TrimAndCast{
            Matrix::row_major(all_inputs + child.first_input, DType::f32, features.rows, n_inputs_),
            Matrix::row_major(pass.scratch, DType::f32, features.rows, child.encoding->n_inputs())},
        stream);
    return {reinterpret_cast<float*>(pass.scratch),
            pass.params + child.first_param * info(features.dtype).size, features,
            pass.scratch + Scratch(*this, pass.features).end};
  }

  Features encode_side_by_side(const EncodingPass& pass, const Stream& stream) const {
    const int columns = pass.features.columns, stride = round_up(columns, 2);
    Features all = pass.features;
    all.data = pass.scratch + Scratch(*this, pass.features).child_outputs;
    all.first_column = 0;
    all.columns = stride * children_.size();
    for (size_t i = 0; i < children_.size(); ++i) {
      children_[i].encoding->forward(child_pass(pass, i, all.part(i * stride, columns), stream),
                                     stream);
    }
    return all;
  }

  void reduce(const Features& outputs, int replaced, const Features& replacement,
              const Features& out, const Stream& stream) const {
    launch(ReduceFeatures{reduction_, outputs, static_cast<int>(children_.size()), replaced,
                          replacement, out},
           stream);
  }

  int n_inputs_;
  Reduction reduction_;
  std::vector<Child> children_;
  int width_ = 0, alignment_ = 1, most_child_inputs_ = 0;
  int64_t n_params_ = 0;
};

}  // namespace

std::shared_ptr<Encoding> make_composite(int n_inputs, Reduction reduction,
                                         const std::vector<CompositeChild>& children) {
  return std::make_shared<Composite>(n_inputs, reduction, children);
}

}  // namespace pixvox::fields
