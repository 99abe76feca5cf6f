#pragma once

#include <list>
#include <mutex>

#include "pixvox/core/graph.h"
#include "pixvox/fields/adam.h"
#include "pixvox/fields/module.h"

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

// Trains parameters that the caller holds. Threads may share it: their calls take turns.
class Trainer {
 public:
  // `weights` is f32. `working_weights` is its f16 copy on a GPU, and itself on the CPU.
  Trainer(const Module& module, const Array& weights, const Array& working_weights, LossType loss,
          const AdamOptions& adam, float learning_rate, const Stream& stream);

  // Keeps the batch's loss, which is 0 for an empty one.
  void forward(const Batch& batch, const Stream& stream);
  // Also adds its gradient to `gradient()`.
  void backward(const Batch& batch, const Stream& stream);
  // Applies `gradient()` and clears it.
  void optimizer_step(const Stream& stream);
  // `backward` and `optimizer_step`, as one graph on a GPU. An empty batch changes no parameter.
  void step(const Batch& batch, const Stream& stream);

  void set_learning_rate(float learning_rate, const Stream& stream);
  // These two wait for the device.
  AdamClock read_clock(const Stream& stream) const;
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
  void launch_adam(const Stream& stream) const;
  Graph& recorded_step(const Batch& batch, const Stream& stream);

  const Module module_;
  const LossType loss_type_;
  const AdamOptions adam_;
  const Array weights_, working_weights_;
  Array gradient_, first_moments_, second_moments_, step_counts_, clock_, loss_, workspace_;
  std::list<RecordedStep> recorded_;  // the most recently used first
  std::mutex mutex_;
};

}  // namespace pixvox::fields
