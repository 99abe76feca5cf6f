// Chooses the kernel that a network runs on, and has it compiled for one model where that pays.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "pixvox/fields/encoding.h"
#include "pixvox/fields/mlp.h"
#include "pixvox/fields/sequential.h"

namespace pixvox::fields {

enum class FusionMode { off, on, automatic };

// Everything about a call that a compiled kernel treats as constant.
struct KernelVariant {
  bool trains;
  bool encodes;
  LossType loss;
  bool wants_param_gradient;  // of the encoding
  bool wants_input_gradient;

  auto operator<=>(const KernelVariant&) const = default;
};

struct PlanTarget {
  int shared_memory;  // bytes a block may have
  int compute_capability;
  bool is_compiled;
  bool is_small_batch;  // too few rows to give every multiprocessor eight warp tiles
};
MlpPlan plan_mlp(const MlpShape& shape, const KernelVariant& variant, const PlanTarget& target);

// The kernels of one model, compiled on demand and cached. It is thread-safe.
class Fusion {
 public:
  Fusion(std::shared_ptr<Encoding> encoding, const MlpShape& shape)
      : encoding_(std::move(encoding)), shape_(shape) {}

  // A failed compilation turns it off.
  std::atomic<FusionMode> mode = FusionMode::automatic;

  // `has_built_in` says that a fused kernel is there without compiling, so that there is less to
  // gain.
  bool compiles(int64_t rows, bool has_built_in) const;

  // The kernel for this call. Its plan.warps is 0 if the network does not fit.
  // `variant.encodes` allows, but does not force, computing the encoding in the same kernel.
  MlpKernel kernel(KernelVariant variant, int64_t rows, Device gpu);

  // The same for the general network, which takes any shape and precision. Null if there are none.
  const SequentialKernels* kernels(const SequentialPass& pass, bool has_built_in, Device gpu);

  // Empty if the variant does not fit.
  std::string kernel_source(const KernelVariant& variant, const PlanTarget& target) const;
  // Defines `Model`, for device_function.cuh.
  std::string device_function_source() const;

 private:
  std::string model_source(const KernelVariant& variant, const MlpPlan& plan) const;
  MlpKernel compiled(const KernelVariant& variant, Device gpu, bool is_requested);

  const std::shared_ptr<Encoding> encoding_;
  const MlpShape shape_;
  std::mutex mutex_;
  std::map<std::pair<KernelVariant, int>, MlpKernel> compiled_;
};

}  // namespace pixvox::fields
