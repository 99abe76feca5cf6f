#pragma once

#include <list>
#include <mutex>

#include "pixvox/core/graph.h"
#include "pixvox/fields/module.h"
#include "pixvox/fields/optimizer.h"

namespace pixvox::fields {

// The seed of the generator that a Trainer's initial parameters come from, as in tiny-cuda-nn.
uint32_t trainer_generator_seed(uint32_t seed);

// Contiguous f32 arrays on the trainer's device.
struct Batch {
  Array inputs;
  Array targets;
  Array densities;  // optional

  int64_t rows() const { return inputs.view.shape[0]; }
};

// `master` is f32. `working` is its f16 copy on a GPU, and itself on the CPU.
struct Params {
  Array master;
  Array working;
};

// Trains parameters that the caller holds. Threads may share it: their calls take turns.
class Trainer {
 public:
  // If the optimizer has inference weights, `model` receives those, and a private copy is trained.
  Trainer(const Module& module, const Params& model, LossType loss,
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

  void set_learning_rate(float learning_rate, const Stream& stream);
  // These three wait for the device.
  float read_learning_rate(const Stream& stream) const;
  uint32_t read_steps(const Stream& stream) const;
  float read_loss(const Stream& stream) const;

  const Array& gradient() const { return gradient_; }

 private:
  // What a recorded step has frozen.
  struct BatchKey {
    const void* inputs;
    const void* targets;
    const void* densities;
    int64_t rows;
    bool operator==(const BatchKey&) const = default;
  };
  struct RecordedStep {
    explicit RecordedStep(Device device) : graph(device) {}
    BatchKey key{};
    Graph graph;
  };

  void reserve_workspace(int64_t rows, const Stream& stream);
  void launch_backward(const Batch& batch, const Array& gradient, const Stream& stream) const;
  void launch_optimizer(const Stream& stream) const;
  Graph& recorded_step(const Batch& batch, const Stream& stream);

  const Module module_;
  const LossType loss_type_;
  const Params model_;
  Params trained_;
  std::unique_ptr<Optimizer> optimizer_;
  Array gradient_, loss_, workspace_;
  std::list<RecordedStep> recorded_;  // the most recently used first
  std::mutex mutex_;
};

}  // namespace pixvox::fields
