#pragma once

#include <memory>
#include <vector>

#include "pixvox/core/array.h"
#include "pixvox/fields/adam.h"

namespace pixvox::fields {

enum class OptimizerType {
  adam,
  sgd,
  novograd,
  exponential_decay,
  ema,
  average,
  lookahead,
  batched,
  composite
};

// Each type reads the members that concern it.
struct OptimizerOptions {
  OptimizerType type;
  float learning_rate;
  AdamOptions update;  // SGD and Novograd have some of Adam's options
  DecaySchedule schedule;
  float blend;       // EMA's decay, or Lookahead's alpha
  uint32_t period;   // of Average, Lookahead or Batched
  int64_t n_params;  // this one's share of a Composite
  std::vector<OptimizerOptions> nested;
};

// The parameters that an optimizer is responsible for: whole matrices, then any others.
struct ParamLayout {
  std::vector<int64_t> matrix_sizes;
  int64_t n_params;
};

struct OptimizerPass {
  const OptimizerClock* parent;  // or null
  float* gradient;
  Weights weights;
  Weights inference;  // used only by an optimizer that has inference weights; they are its state
};

class Optimizer {
 public:
  static std::unique_ptr<Optimizer> make(const OptimizerOptions&, const ParamLayout&,
                                         const Stream&);
  virtual ~Optimizer() = default;

  // Whether it keeps a smoothed set of weights to evaluate the model with.
  virtual bool has_inference_weights() const { return false; }
  // Applies the gradient and clears it.
  virtual void step(const OptimizerPass&, Call&, const Stream&) const = 0;
  // Makes the copies that it keeps of the weights equal to these.
  virtual void adopt(const float* /*weights*/, Call&, const Stream&) const {}

  // Each holds an OptimizerClock: its own, and the one whose learning rate is this optimizer's.
  const Array& clock() const { return clock_; }
  virtual const Array& rate_clock() const { return clock_; }

 protected:
  Optimizer(float learning_rate, const Stream& stream);

  OptimizerClock* tick(const OptimizerPass& pass, Call& call, const Stream& stream,
                       const DecaySchedule& schedule = {}, uint32_t child_period = 1) const;

 private:
  Array clock_;
};

void set_learning_rate(const Array& clock, float learning_rate, const Stream& stream);

// The optimizers that hold others.
std::unique_ptr<Optimizer> make_nesting_optimizer(const OptimizerOptions&, const ParamLayout&,
                                                  const Stream&);

}  // namespace pixvox::fields
