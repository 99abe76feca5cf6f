// A network whose layers may differ in width, bias and activation, fused into one pass over the
// samples. On a GPU its kernels are compiled for it at run time. The CPU computes in f32.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "pixvox/core/device.h"
#include "pixvox/fields/sequential_plan.h"

struct CUkern_st;

namespace pixvox::fields {

inline constexpr int max_sequential_layers = 65, max_sequential_width = 256,
                     max_sequential_ends = 1 << 14;

struct SequentialLayer {
  int inputs, outputs;
  LayerActivation activation;
  LayerArrays parameters;
  LayerArrays gradient;  // either may be null
};

struct SequentialKernels {
  SequentialPlan plan;
  std::vector<LayerPlan> layers;
  CUkern_st *stage, *pass, *multiply_spilled, *reduce;
};

// The forward pass, and perhaps the backward pass too, on plain or on dual numbers. In a
// second-order pass the parameters' gradient is the slope of the first-order one.
struct SequentialPass {
  std::span<const SequentialLayer> layers;
  Precision precision;
  int64_t rows;
  Ends<SampleMatrix> ends;
  // Whether each group of warps scales its gradient into the range of f16. An input gradient that
  // has warp-tile scales stays scaled. Only for a first-order pass.
  bool scales_gradient;
  bool adds_gradient;                // or overwrites it
  const SequentialKernels* kernels;  // on a GPU
  void* scratch;

  bool wants_weight_gradient() const {
    for (const SequentialLayer& layer : layers) {
      if (layer.gradient.weights.data || layer.gradient.bias.data) return true;
    }
    return false;
  }
};
PIXVOX_OPERATION_WITH_SCRATCH(SequentialPass);

// It has a hidden layer, and is within the limits on layers, hidden neurons, and inputs and
// outputs.
bool is_fusable(std::span<const SequentialLayer> layers);

// With no kernels yet. Only whether the pass's arrays are null, and their alignment, matter.
SequentialKernels plan_sequential(const SequentialPass& pass, int shared_memory,
                                  int compute_capability);
std::string sequential_source(const SequentialKernels& planned);

// The kernels for a pass, which are compiled once; null if that fails. If the network does not fit,
// the plan has no groups.
const SequentialKernels* sequential_kernels(const SequentialPass& pass, Device gpu,
                                            bool is_requested);

}  // namespace pixvox::fields
