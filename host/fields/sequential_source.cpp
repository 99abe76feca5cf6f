// Has a sequential network's kernels compiled. The source holds only fixed text and numbers.
#include <map>
#include <mutex>

#include "pixvox/core/error.h"
#include "pixvox/core/kernel.h"
#include "pixvox/fields/sequential.h"

namespace pixvox::fields {
namespace {

template <class... Values>
std::string literals(const Values&... values) {
  std::string list;
  ((list += (list.empty() ? "" : ", ") + literal(values)), ...);
  return list;
}

std::string device_value(const SampleFormat (&pair)[2]) {
  const auto one = [](const SampleFormat& format) {
    return braced(enumerator("SampleLayout", format.layout),
                  enumerator("pixvox::DType", format.dtype));
  };
  return braced(one(pair[0]), one(pair[1]));
}

std::string device_value(const ProductPlan& product) {
  return braced(literals(product.block_tiles, product.step_tiles, product.offset));
}

std::string device_value(const LayerPlan& layer) {
  return braced(literals(layer.first, layer.repeats, layer.inputs, layer.outputs, layer.input_tiles,
                         layer.output_tiles, layer.has_bias),
                enumerator("Activation", layer.activation),
                enumerator("ExtraActivation", layer.extra), device_value(layer.forward),
                device_value(layer.backward),
                literals(layer.bias_offset, layer.inputs_offset, layer.deltas_offset,
                         layer.derivative_offset, layer.derivative_slots, layer.sum_offset,
                         layer.bias_sum_offset, layer.sums_transpose, layer.gradient_offset));
}

std::string device_value(const SequentialPlan& plan) {
  const Ends<SampleFormat>& formats = plan.formats;
  return braced(enumerator("Precision", plan.precision),
                literals(plan.scales_gradient, plan.uses_wgmma, plan.input_columns),
                braced(device_value(formats.inputs), device_value(formats.outputs),
                       device_value(formats.output_gradient), device_value(formats.input_gradient)),
                enumerator("WeightSums", plan.sums),
                literals(plan.groups, plan.holds_in_registers, plan.derivatives_in_registers,
                         plan.held_offset, plan.private_slots, plan.sum_tiles, plan.bias_sums,
                         plan.gradient_size, plan.saved_bytes, plan.bias_bytes, plan.matrix_bytes,
                         plan.stages, plan.stage_bytes, plan.exchange_offset, plan.buffers_offset,
                         plan.buffer_bytes, plan.saved_offset, plan.shared_bytes, plan.shared_limit,
                         plan.stages_in_block));
}

// All that the plan depends on.
std::vector<int> key_of(const SequentialPass& pass, Device gpu) {
  std::vector<int> key{gpu.index, static_cast<int>(pass.precision), pass.scales_gradient,
                       pass.wants_weight_gradient(), pass.ends.inputs[0].columns};
  const Ends<SampleMatrix>& ends = pass.ends;
  for (const auto* pair : {ends.inputs, ends.outputs, ends.output_gradient, ends.input_gradient}) {
    for (const SampleMatrix& matrix : std::span(pair, 2)) {
      key.push_back(!matrix ? -1
                            : 4 * static_cast<int>(matrix.values.dtype) + 2 * (matrix.pitch != 0) +
                                  matrix.values.is_aligned_to(16));
    }
  }
  for (const SequentialLayer& layer : pass.layers) {
    key.insert(key.end(), {layer.inputs, layer.outputs, !layer.parameters.bias.data,
                           static_cast<int>(layer.activation.common.kind),
                           static_cast<int>(layer.activation.extra)});
  }
  return key;
}

struct Cache {
  std::mutex mutex;
  std::map<std::vector<int>, SequentialKernels> kernels;
};
Cache& cache = *new Cache;

}  // namespace

std::string sequential_source(const SequentialKernels& planned) {
  if (!planned.plan.groups) return "";
  std::string layers;
  for (const LayerPlan& layer : planned.layers) layers += "    " + device_value(layer) + ",\n";
  return text("#include \"pixvox/fields/sequential_plan.h\"\n",
              "namespace pixvox::fields::sequential {\n",
              "constexpr SequentialPlan plan = ", device_value(planned.plan), ";\n",
              "constexpr LayerPlan layers[] = {\n", layers, "};\n}\n",
              "#include \"cuda/fields/sequential_kernels.cuh\"\n");
}

const SequentialKernels* sequential_kernels(const SequentialPass& pass, Device gpu,
                                            bool is_requested) {
  const std::vector<int> key = key_of(pass, gpu);
  std::unique_lock lock(cache.mutex);
  if (const auto found = cache.kernels.find(key); found != cache.kernels.end())
    return &found->second;
  lock.unlock();
  const GpuProperties& properties = gpu_properties(gpu.index);
  SequentialKernels kernels =
      plan_sequential(pass, properties.shared_memory_per_block, properties.compute_capability);
  if (kernels.plan.groups) {
    const std::string source = sequential_source(kernels);
    const auto named = [&](const char* name) {
      return compiled_kernel(source, gpu, is_requested, name);
    };
    // A failure is not remembered, since a later call may find NVRTC's headers.
    if (!(kernels.pass = named("pixvox_pass"))) return nullptr;
    kernels.stage = named("pixvox_stage_weights");
    kernels.multiply_spilled = named("pixvox_multiply_spilled");
    kernels.reduce = named("pixvox_reduce_gradient");
    if (!kernels.stage || !kernels.multiply_spilled || !kernels.reduce) return nullptr;
  }
  lock.lock();
  return &cache.kernels.emplace(key, kernels).first->second;
}

}  // namespace pixvox::fields
