// Both networks on a few rows, which stay in cache.
#pragma once

#include <vector>

#include "../core/gemm.h"
#include "pixvox/radiance/network.h"

namespace pixvox::radiance {

inline std::vector<float> transposed_weights(const void* params) {
  const float* weights = static_cast<const float*>(params);
  std::vector<float> transposed(n_weights);
  for (int matrix = 0; matrix < n_matrices; ++matrix) {
    const int rows = rows_of(matrix), columns = columns_of(matrix), offset = offset_of(matrix);
    for (int i = 0; i < rows * columns; ++i)
      transposed[offset + i % columns * rows + i / columns] = weights[offset + i];
  }
  return transposed;
}

template <int Lanes>
cpu::Vector<Lanes>& vector_at(float* address) {
  return *reinterpret_cast<cpu::Vector<Lanes>*>(address);
}

// Layer m is the input of matrix m, and the last layer is the colour's logits.
template <int Rows>
struct Layers {
  static constexpr int stride = n_neurons;

  alignas(64) float values[n_matrices + 1][Rows][stride];

  void put_harmonics(int row, const float* harmonics) {
    __builtin_memcpy(values[2][row] + n_outputs, harmonics, n_harmonics * sizeof(float));
  }

  // Applies matrices `first` to `end` - 1.
  template <int Lanes>
  void forward(cpu::LaneCount<Lanes>, const float* transposed, int first, int end, int rows) {
    using Vector = cpu::Vector<Lanes>;
    for (int matrix = first; matrix < end; ++matrix) {
      const Vector floor = Vector{} + (has_relu(matrix) ? 0 : -INFINITY);
      cpu::multiply<Lanes>(
          {values[matrix][0], stride, 1}, transposed + offset_of(matrix), rows_of(matrix), rows,
          columns_of(matrix), rows_of(matrix), [&](int row, int column, const Vector& sum) {
            vector_at<Lanes>(values[matrix + 1][row] + column) = sum < floor ? floor : sum;
          });
    }
  }
};

}  // namespace pixvox::radiance
