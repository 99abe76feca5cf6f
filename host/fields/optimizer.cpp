// The optimizers that move weights themselves.
#include "pixvox/fields/optimizer.h"

#include <numeric>

#include "pixvox/core/matrix.h"

namespace pixvox::fields {
namespace {

int64_t matrix_params(const ParamLayout& layout) {
  return std::accumulate(layout.matrix_sizes.begin(), layout.matrix_sizes.end(), int64_t{0});
}

class Adam final : public Optimizer {
 public:
  // One allocation, so that a model too large to train is refused before any of it is touched.
  Adam(const OptimizerOptions& options, const ParamLayout& layout, const Stream& stream)
      : Optimizer(options.learning_rate, stream),
        options_(options.update),
        n_params_(layout.n_params),
        n_matrix_params_(matrix_params(layout)),
        state_(Array::zeros({3, round_up(n_params_, 64)}, DType::f32, stream, "Adam's state")) {}

  void step(const OptimizerPass& pass, Call& call, const Stream& stream) const override {
    // A launch of its own would add a twentieth to a small step.
    const bool ticks_itself = !pass.parent && !options_.adabound;
    launch(AdamStep{.options = options_,
                    .log_beta1 = std::log(options_.beta1),
                    .log_beta2 = std::log(options_.beta2),
                    .n_params = n_params_,
                    .n_matrix_params = n_matrix_params_,
                    .clock =
                        ticks_itself ? clock().use<OptimizerClock>(call) : tick(pass, call, stream),
                    .ticks_itself = ticks_itself,
                    .gradient = pass.gradient,
                    .weights = pass.weights,
                    .first_moments = state_.use<float>(call),
                    .second_moments = state_.slice(1, 1).use<float>(call),
                    .step_counts = state_.slice(2, 1).use<uint32_t>(call)},
           stream);
  }

 private:
  AdamOptions options_;
  int64_t n_params_, n_matrix_params_;
  Array state_;
};

class Sgd final : public Optimizer {
 public:
  Sgd(const OptimizerOptions& options, const ParamLayout& layout, const Stream& stream)
      : Optimizer(options.learning_rate, stream),
        l2_reg_(options.update.l2_reg),
        n_params_(layout.n_params) {}

  void step(const OptimizerPass& pass, Call& call, const Stream& stream) const override {
    launch(
        Update<SgdUpdate>{
            tick(pass, call, stream), n_params_, {l2_reg_, pass.gradient, pass.weights}},
        stream);
  }

 private:
  float l2_reg_;
  int64_t n_params_;
};

class Novograd final : public Optimizer {
 public:
  Novograd(const OptimizerOptions& options, const ParamLayout& layout, const Stream& stream)
      : Optimizer(options.learning_rate, stream),
        options_(options.update),
        group_sizes_(layout.matrix_sizes) {
    // Everything after the matrices is one more group.
    group_sizes_.push_back(layout.n_params - matrix_params(layout));
    first_moments_ = Array::zeros({layout.n_params}, DType::f32, stream, "Novograd's state");
    groups_ = Array::zeros({std::ssize(group_sizes_), 2}, DType::f32, stream);
    running_total_ = Array::zeros({1}, DType::f32, stream);
  }

  void step(const OptimizerPass& pass, Call& call, const Stream& stream) const override {
    const OptimizerClock* clock = tick(pass, call, stream);
    GroupMoment* groups = groups_.use<GroupMoment>(call);
    float* first_moments = first_moments_.use<float>(call);
    static_assert(offsetof(GroupMoment, sum_of_squares) == 0);
    launch(FillColumns{Matrix::row_major(groups, DType::f32, group_sizes_.size(), 2), 0, 1, 0},
           stream);
    int64_t first = 0;
    for (size_t i = 0; i < group_sizes_.size(); first += group_sizes_[i++]) {
      launch(SumSquares{pass.gradient + first, group_sizes_[i], &groups[i].sum_of_squares}, stream);
      float* total = i + 1 < group_sizes_.size() ? running_total_.use<float>(call) : nullptr;
      launch(Update<NovogradMoment>{clock, 1, {options_.beta2, groups + i, total}}, stream);
      const NovogradUpdate rule{
          options_.beta1, options_.epsilon,      options_.relative_decay, options_.absolute_decay,
          groups + i,     pass.gradient + first, first_moments + first,   pass.weights.from(first)};
      launch(Update<NovogradUpdate>{clock, group_sizes_[i], rule}, stream);
    }
  }

 private:
  AdamOptions options_;
  std::vector<int64_t> group_sizes_;
  Array first_moments_, groups_, running_total_;
};

}  // namespace

Optimizer::Optimizer(float learning_rate, const Stream& stream)
    : clock_(Array::zeros({sizeof(OptimizerClock)}, DType::u8, stream)) {
  set_learning_rate(clock_, learning_rate, stream);
}

OptimizerClock* Optimizer::tick(const OptimizerPass& pass, Call& call, const Stream& stream,
                                const DecaySchedule& schedule, uint32_t child_period) const {
  OptimizerClock* clock = clock_.use<OptimizerClock>(call);
  launch(Tick{pass.parent, clock, schedule, child_period}, stream);
  return clock;
}

std::unique_ptr<Optimizer> Optimizer::make(const OptimizerOptions& options,
                                           const ParamLayout& layout, const Stream& stream) {
  switch (options.type) {
    case OptimizerType::adam: return std::make_unique<Adam>(options, layout, stream);
    case OptimizerType::sgd: return std::make_unique<Sgd>(options, layout, stream);
    case OptimizerType::novograd: return std::make_unique<Novograd>(options, layout, stream);
    default: return make_nesting_optimizer(options, layout, stream);
  }
}

void set_learning_rate(const Array& clock, float learning_rate, const Stream& stream) {
  static_assert(offsetof(OptimizerClock, learning_rate) == 0);
  Call call(stream);
  launch(FillColumns{Matrix::row_major(clock.use(call), DType::f32, 1, 1), 0, 1, learning_rate},
         stream);
}

}  // namespace pixvox::fields
