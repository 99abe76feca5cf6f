#include "pixvox/fields/trainer.h"

#include <algorithm>
#include <random>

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

Weights use(const Params& params, Call& call) {
  const bool has_copy = params.working.view.dtype == DType::f16;
  return {params.master.use<float>(call), has_copy ? params.working.use<__half>(call) : nullptr};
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

Trainer::Trainer(const Module& module, const Params& model, LossType loss,
                 const OptimizerOptions& optimizer, const Stream& stream)
    : module_(module),
      loss_type_(loss),
      model_(model),
      trained_(model),
      optimizer_(Optimizer::make(optimizer, {module.matrix_sizes(), module.n_params()}, stream)) {
  gradient_ = Array::zeros({module.n_params()}, DType::f32, stream, "the gradient");
  loss_ = Array::zeros({1}, DType::f32, stream);
  if (!optimizer_->has_inference_weights()) return;
  const auto twin = [&](const Array& array) {
    return Array::empty(array.shape(), array.view.dtype, stream, "the weights in training");
  };
  trained_.master = twin(model.master);
  trained_.working = stream.device.is_gpu() ? twin(model.working) : trained_.master;
  adopt_model(stream);
}

void Trainer::adopt_model(const Stream& stream) {
  if (!optimizer_->has_inference_weights()) return;
  std::lock_guard lock(mutex_);
  Call call(stream);
  const float* weights = model_.master.use<float>(call);
  launch(CopyWeights{weights, use(trained_, call), module_.n_params()}, stream);
  optimizer_->adopt(weights, call, stream);
}

void Trainer::reserve_workspace(int64_t rows, const Stream& stream) {
  const int64_t bytes = module_.backward_workspace_bytes(rows, trained_.working.view.dtype, stream);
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
                    .params = trained_.working,
                    .loss_type = loss_type_,
                    .targets = batch.targets,
                    .densities = batch.densities,
                    .param_gradient = gradient,
                    .loss = loss_},
                   workspace_, stream);
}

void Trainer::launch_optimizer(const Stream& stream) const {
  Call call(stream);
  optimizer_->step({nullptr, gradient_.use<float>(call), use(trained_, call), use(model_, call)},
                   call, stream);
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
      launch_optimizer(capturing);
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
  launch_optimizer(stream);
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
    launch_optimizer(stream);
  }
}

void Trainer::set_learning_rate(float learning_rate, const Stream& stream) {
  fields::set_learning_rate(optimizer_->rate_clock(), learning_rate, stream);
}

float Trainer::read_learning_rate(const Stream& stream) const {
  return read_back<OptimizerClock>(optimizer_->rate_clock(), stream).learning_rate;
}

uint32_t Trainer::read_steps(const Stream& stream) const {
  return read_back<OptimizerClock>(optimizer_->clock(), stream).steps;
}

float Trainer::read_loss(const Stream& stream) const { return read_back<float>(loss_, stream); }

}  // namespace pixvox::fields
