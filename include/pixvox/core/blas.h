// Matrix products by the cuBLAS that is already installed, if there is one.
#pragma once

#include <functional>
#include <string>

#include "pixvox/core/launch.h"
#include "pixvox/core/real.h"

namespace pixvox {

// `find` returns the library's path, or nothing. It is called once, when a model first has use for
// it.
void set_blas_finder(std::function<std::string()> find);
bool has_blas(Device device);

// Row-major.
struct BlasMatrix {
  Reals values;
  int pitch;
  bool is_transposed = false;

  BlasMatrix transposed() const { return {values, pitch, !is_transposed}; }
};

// out = left * right, summed in f32. `out` is f32 or has the operands' dtype.
struct Gemm {
  static constexpr int64_t workspace_bytes = 32 << 20;

  int rows, depth, columns;
  BlasMatrix left, right, out;
  void* workspace;
};
void run(const Gemm&, Gpu);

}  // namespace pixvox
