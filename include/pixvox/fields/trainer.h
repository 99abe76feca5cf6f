#pragma once

#include <array>
#include <list>

#include "pixvox/core/graph.h"
#include "pixvox/fields/module.h"
#include "pixvox/fields/optimizer.h"

namespace pixvox::fields {

// The seed of the generator that a Trainer's initial parameters come from, as in tiny-cuda-nn.
uint32_t trainer_generator_seed(uint32_t seed);

enum class GradientMode { accumulate, overwrite, ignore };

struct BatchOptions {
  bool targets_are_gradient;  // of the outputs, in place of a loss
  bool use_inference_params;
  bool deterministic;
  GradientMode gradient_mode;

  bool operator==(const BatchOptions&) const = default;
};

// Contiguous f32 arrays on the trainer's device.
struct Batch {
  Array inputs;
  Array targets;
  // These three are optional.
  Array densities;
  Array max_level;
  Array input_gradient;  // overwritten
  BatchOptions options;

  int64_t rows() const { return inputs.view.shape[0]; }
};

// `master` is f32. `working` is its copy in the dtype computed in, or itself.
struct Params {
  Array master;
  Array working;
};

struct TrainingLoss {
  LossType type;
  std::shared_ptr<Formula> formula;  // if set, it stands in for the type
  Array constant_gradient;           // if set, each output's, for a formula that multiplies by it
  float eikonal_weight;
  float perturbation_sigma;
  uint64_t noise_seed, first_noise_draw;
};

// Trains parameters that the caller holds. Calls must take turns, and so must those of all trainers
// of the same parameters: in Python, the Field's lock sees to both.
class Trainer {
 public:
  // If the optimizer has inference weights, `model` receives those, and a private copy is trained.
  Trainer(const Module& module, const Params& model, const TrainingLoss& loss,
          const OptimizerOptions& optimizer, const Stream& stream);

  // To be called when something else has overwritten the model's weights.
  void adopt_model(const Stream& stream);

  // Keeps the batch's loss, which is 0 for an empty one.
  void forward(const Batch& batch, const Stream& stream);
  // Also adds its gradient to `gradient()`.
  void backward(const Batch& batch, const Stream& stream);
  // Applies `gradient()` and clears it.
  void optimizer_step(const Stream& stream);
  // `backward` and `optimizer_step`, as one graph on a GPU. An empty batch changes no parameter.
  void step(const Batch& batch, const Stream& stream);

  // The optimizer keeps its structure, its state and its learning rates.
  void configure(const TrainingLoss& loss, const OptimizerOptions& optimizer);

  const Optimizer& optimizer() const { return *optimizer_; }
  const Params& trained() const { return trained_; }
  const Array& gradient() const { return gradient_; }
  const Array& loss() const { return loss_value_; }
  const Array& noise_draws() const { return noise_draws_; }

 private:
  // What a recorded step has frozen.
  struct BatchKey {
    std::array<const void*, 5> addresses;
    int64_t rows, n_level_limits;
    BatchOptions options;
    FusionMode fusion;
    bool operator==(const BatchKey&) const = default;
  };
  struct RecordedStep {
    explicit RecordedStep(Device device) : graph(device) {}
    BatchKey key{};
    Graph graph;
  };

  void launch_pass(const Batch& batch, bool wants_gradients, const Stream& stream);
  void launch_in_stages(const Batch& batch, Module::Inputs in, const Module::Gradients& out,
                        Scratch scratch) const;
  void score_outputs(const Batch& batch, const Array& outputs, float* slab_losses,
                     Scratch scratch) const;
  Graph& recorded_step(const Batch& batch, const Stream& stream);

  const Module module_;
  TrainingLoss loss_;
  const Params model_;
  Params trained_;
  std::unique_ptr<Optimizer> optimizer_;
  Array gradient_, loss_value_, noise_draws_;
  Workspace workspace_;
  int64_t recorded_growths_ = 0;
  std::list<RecordedStep> recorded_;  // the most recently used first
};

}  // namespace pixvox::fields
