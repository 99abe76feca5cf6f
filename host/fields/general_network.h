// A Module's network as a SequentialPass, for what the kernels of tiny-cuda-nn's shapes do not
// take.
#pragma once

#include "pixvox/core/scratch.h"
#include "pixvox/fields/fusion.h"
#include "pixvox/fields/mlp_second_order.h"

namespace pixvox::fields {

// Whether a GPU can fuse the network without compiling.
inline bool has_built_in_kernel(const MlpShape& shape, DType dtype) {
  return shape.is_fusable() && dtype == DType::f16;
}

// Each method returns false, with no result written, if the network must run another way.
struct GeneralNetwork {
  Fusion& fusion;
  const MlpShape& shape;
  Reals weights;  // in the dtype that the network computes in
  int64_t rows;

  bool forward(const SampleMatrix& inputs, const Rows& out, Scratch scratch) const;

  // Each result may be null.
  struct Gradients {
    SampleMatrix inputs;
    float* weights;  // added to
    float* loss;
  };
  bool backward(const SampleMatrix& inputs, const Objective& objective, const Gradients& out,
                Scratch scratch) const;

  bool second_order(const MlpSecondOrder& pass, Scratch scratch) const;

 private:
  bool run(const Ends<SampleMatrix>& ends, float* weight_gradient, Scratch scratch) const;
};

}  // namespace pixvox::fields
