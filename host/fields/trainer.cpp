#include "pixvox/fields/trainer.h"

#include <algorithm>
#include <random>

#include "pixvox/core/matrix.h"
#include "pixvox/core/pool.h"

namespace pixvox::fields {
namespace {

// Loaders and caching allocators rotate among a few addresses, and each needs a graph.
constexpr size_t most_recorded_steps = 16;

template <class T>
T read_back(const Array& array, const Stream& stream) {
  Call call(stream);
  T value;
  copy_bytes(&value, Device{}, array.use(call), array.device(), sizeof value, stream);
  return value;
}

// The same memory, but not the caller's hold on it, which a recorded step must not prolong.
Batch addresses_only(Batch batch, const Array& stand_in) {
  for (Array* array : {&batch.inputs, &batch.targets, &batch.densities}) {
    if (*array) array->storage = stand_in.storage;
  }
  return batch;
}

}  // namespace

uint32_t trainer_generator_seed(uint32_t seed) {
  uint32_t words[2];
  std::seed_seq{seed}.generate(words, words + 2);
  return words[0];
}

Trainer::Trainer(const Module& module, const Array& weights, const Array& working_weights,
                 LossType loss, const AdamOptions& adam, float learning_rate, const Stream& stream)
    : module_(module),
      loss_type_(loss),
      adam_(adam),
      weights_(weights),
      working_weights_(working_weights) {
  // One allocation, so that a model too large to train is refused before any of it is touched.
  const int64_t count = module.n_params(), pitch = round_up(count, 64);
  const Array state =
      Array::zeros({4 * pitch + 8}, DType::f32, stream, "the gradient and Adam's state");
  gradient_ = state.slice(0, count);
  first_moments_ = state.slice(pitch, count);
  second_moments_ = state.slice(2 * pitch, count);
  step_counts_ = state.slice(3 * pitch, count);
  clock_ = state.slice(4 * pitch, sizeof(AdamClock) / sizeof(float));
  loss_ = state.slice(4 * pitch + 4, 1);
  set_learning_rate(learning_rate, stream);
}

void Trainer::reserve_workspace(int64_t rows, const Stream& stream) {
  const int64_t bytes = module_.backward_workspace_bytes(rows, working_weights_.view.dtype, stream);
  if (workspace_ && workspace_.bytes() >= bytes) return;
  // Batches that grow a little at a time should not cost an allocation each.
  const int64_t headroom = workspace_ ? bytes / 8 : 0;
  recorded_.clear();
  workspace_ = {};
  workspace_ = Array::empty({bytes + headroom}, DType::u8, stream, "a batch's features");
}

void Trainer::launch_backward(const Batch& batch, const Array& gradient,
                              const Stream& stream) const {
  module_.backward({.inputs = batch.inputs,
                    .params = working_weights_,
                    .loss_type = loss_type_,
                    .targets = batch.targets,
                    .densities = batch.densities,
                    .param_gradient = gradient,
                    .loss = loss_},
                   workspace_, stream);
}

void Trainer::launch_adam(const Stream& stream) const {
  Call call(stream);
  launch(AdamStep{.options = adam_,
                  .log_beta1 = std::log(adam_.beta1),
                  .log_beta2 = std::log(adam_.beta2),
                  .n_params = module_.n_params(),
                  .n_matrix_params = module_.n_matrix_params(),
                  .clock = clock_.use<AdamClock>(call),
                  .gradient = gradient_.use<float>(call),
                  .weights = weights_.use<float>(call),
                  .half_weights =
                      stream.device.is_gpu() ? working_weights_.use<__half>(call) : nullptr,
                  .first_moments = first_moments_.use<float>(call),
                  .second_moments = second_moments_.use<float>(call),
                  .step_counts = step_counts_.use<uint32_t>(call)},
         stream);
}

Graph& Trainer::recorded_step(const Batch& batch, const Stream& stream) {
  const BatchKey key{batch.inputs.view.data, batch.targets.view.data, batch.densities.view.data,
                     batch.rows()};
  auto step = std::ranges::find(recorded_, key, &RecordedStep::key);
  if (step == recorded_.end()) {
    reserve_workspace(key.rows, stream);
    if (recorded_.size() < most_recorded_steps) recorded_.emplace_back(stream.device);
    step = std::prev(recorded_.end());
    step->key = {};
    step->graph.capture([&](const Stream& capturing) {
      launch_backward(addresses_only(batch, workspace_), gradient_, capturing);
      launch_adam(capturing);
    });
    step->key = key;
  }
  recorded_.splice(recorded_.begin(), recorded_, step);
  return step->graph;
}

void Trainer::forward(const Batch& batch, const Stream& stream) {
  std::lock_guard lock(mutex_);
  reserve_workspace(batch.rows(), stream);
  launch_backward(batch, {}, stream);
}

void Trainer::backward(const Batch& batch, const Stream& stream) {
  std::lock_guard lock(mutex_);
  reserve_workspace(batch.rows(), stream);
  launch_backward(batch, gradient_, stream);
}

void Trainer::optimizer_step(const Stream& stream) {
  std::lock_guard lock(mutex_);
  launch_adam(stream);
}

void Trainer::step(const Batch& batch, const Stream& stream) {
  const int64_t rows = batch.rows();
  if (rows == 0) return backward(batch, stream);
  std::lock_guard lock(mutex_);
  if (stream.device.is_gpu() && !stream.is_capturing()) {
    Call call(stream);
    for (const Array* array : {&batch.inputs, &batch.targets, &batch.densities}) {
      if (*array) array->use(call);
    }
    recorded_step(batch, stream).replay(stream);
  } else {
    reserve_workspace(rows, stream);
    launch_backward(batch, gradient_, stream);
    launch_adam(stream);
  }
}

void Trainer::set_learning_rate(float learning_rate, const Stream& stream) {
  static_assert(offsetof(AdamClock, learning_rate) == 0);
  Call call(stream);
  launch(FillColumns{Matrix::row_major(clock_.use(call), DType::f32, 1, 1), 0, 1, learning_rate},
         stream);
}

AdamClock Trainer::read_clock(const Stream& stream) const {
  return read_back<AdamClock>(clock_, stream);
}

float Trainer::read_loss(const Stream& stream) const { return read_back<float>(loss_, stream); }

}  // namespace pixvox::fields
