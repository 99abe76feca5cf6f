// A network that is too wide to fuse, on a GPU: cuBLAS multiplies its row-major activations.
#pragma once

#include "pixvox/core/scratch.h"
#include "pixvox/fields/mlp.h"

namespace pixvox::fields {

// Whether the two passes below are the fastest way, and can run.
bool runs_on_blas(const MlpShape& shape, Device device);

// What `wide_forward` can save, so that `wide_backward` need not repeat it.
int64_t wide_saved_bytes(const MlpShape& shape, DType dtype, int64_t rows);

// `saved` may be null in both.
void wide_forward(const MlpForward& pass, void* saved, Scratch scratch);
void wide_backward(const MlpBackward& pass, void* saved, Scratch scratch);

}  // namespace pixvox::fields
