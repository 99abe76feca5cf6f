// Generated source holds nothing but fixed text and what `literal` makes of numbers.
#include "pixvox/fields/fusion.h"

#include "pixvox/core/kernel.h"

namespace pixvox::fields {
namespace {

// For a smaller batch, a compiled kernel saves too little to be worth compiling.
constexpr int64_t min_rows_to_compile = 1 << 15, min_rows_to_fuse = 1 << 11;

std::string device_value(const MlpShape& shape) {
  return "MlpShape" +
         braced(braced(literal(shape.n_neurons), literal(shape.n_hidden_layers),
                       enumerator("Activation", shape.activation),
                       enumerator("Activation", shape.output_activation), literal(shape.bias)),
                literal(shape.n_inputs), literal(shape.n_outputs));
}

std::string device_value(const MlpPlan& plan) {
  return "MlpPlan" + braced(literal(plan.warps), literal(plan.resident), literal(plan.encodes),
                            literal(plan.weights_on_chip), literal(plan.saves_on_chip),
                            literal(plan.uses_wgmma), enumerator("MemorySpace", plan.sums),
                            enumerator("Spill", plan.spill), literal(plan.uses_staging),
                            literal(plan.fragments_offset), literal(plan.fragments_per_warp),
                            literal(plan.outputs_offset), literal(plan.output_bytes_per_warp),
                            literal(plan.sums_offset), literal(plan.signs_offset),
                            literal(plan.shared_bytes));
}

}  // namespace

bool Fusion::compiles(int64_t rows, bool has_built_in) const {
  const FusionMode wanted = mode;
  return wanted == FusionMode::on ||
         (wanted == FusionMode::automatic &&
          rows >= (has_built_in ? min_rows_to_compile : min_rows_to_fuse));
}

const SequentialKernels* Fusion::kernels(const SequentialPass& pass, bool has_built_in,
                                         Device gpu) {
  if (!compiles(pass.rows, has_built_in)) return nullptr;
  const SequentialKernels* found = sequential_kernels(pass, gpu, mode == FusionMode::on);
  if (!found) mode = FusionMode::off;
  return found && found->plan.groups ? found : nullptr;
}

MlpKernel Fusion::kernel(KernelVariant variant, int64_t rows, Device gpu) {
  const bool is_requested = mode == FusionMode::on;
  if (compiles(rows, true)) {
    // Unless the user asks, grids and plain inputs stay out of the network's kernel: a grid is
    // faster a level at a time, and plain inputs are faster packed as features.
    variant.encodes &= is_requested || (!encoding_->n_params() && !encoding_->is_plain());
    MlpKernel found = compiled(variant, gpu, is_requested);
    if (!found.plan.warps && variant.encodes) {
      variant.encodes = false;
      found = compiled(variant, gpu, is_requested);
    }
    if (found.compiled) return found;
    if (found.plan.warps) mode = FusionMode::off;
  }
  const GpuProperties& properties = gpu_properties(gpu.index);
  const bool is_small =
      rows < properties.multiprocessors * max_mlp_warps * Features::warp_tile_rows;
  variant.encodes = false;
  return {plan_mlp(
      shape_, variant,
      {properties.shared_memory_per_block, properties.compute_capability, false, is_small})};
}

MlpKernel Fusion::compiled(const KernelVariant& variant, Device gpu, bool is_requested) {
  const std::pair key(variant, gpu.index);
  std::unique_lock lock(mutex_);
  if (const auto found = compiled_.find(key); found != compiled_.end()) return found->second;
  lock.unlock();
  const GpuProperties& properties = gpu_properties(gpu.index);
  const PlanTarget target{properties.shared_memory_per_block, properties.compute_capability, true};
  MlpKernel kernel{plan_mlp(shape_, variant, target)};
  if (!kernel.plan.warps) return kernel;
  kernel.compiled = compiled_kernel(kernel_source(variant, target), gpu, is_requested);
  lock.lock();
  if (kernel.compiled) compiled_.emplace(key, kernel);
  return kernel;
}

std::string Fusion::model_source(const KernelVariant& variant, const MlpPlan& plan) const {
  return text(
      "using Encoder = ", plan.encodes ? encoding_->device_type(shape_.n_inputs) : "NoEncoder",
      ";\n", "using Model = FixedModel<\n  ", device_value(shape_), ",\n  ", device_value(plan),
      ",\n  Encoder, ", enumerator("LossType", variant.loss), ", ",
      literal(plan.encodes && variant.wants_param_gradient), ", ",
      literal(plan.encodes && variant.wants_input_gradient), ">;\n");
}

std::string Fusion::kernel_source(const KernelVariant& variant, const PlanTarget& target) const {
  const MlpPlan plan = shape_.is_fusable() ? plan_mlp(shape_, variant, target) : MlpPlan{};
  if (!plan.warps) return "";
  return text("#include \"cuda/fields/", variant.trains ? "mlp_backward" : "mlp_forward",
              ".cuh\"\n", "using namespace pixvox::fields;\n", model_source(variant, plan),
              "extern \"C\" __global__ void __launch_bounds__(", 32 * plan.warps, ", ",
              plan.resident, ")\n",
              variant.trains
                  ? "pixvox_kernel(const __grid_constant__ MlpBackward op,\n"
                    "              const __grid_constant__ BackwardLaunch launch) {\n"
                    "  backpropagate<Model>(op, launch);\n}\n"
                  : "pixvox_kernel(const __grid_constant__ MlpForward op) { infer<Model>(op); }\n");
}

std::string Fusion::device_function_source() const {
  return shape_.is_fusable() ? model_source({}, {.warps = 1, .encodes = true}) : "";
}

}  // namespace pixvox::fields
