// Gather, multiply, scatter, a cache-sized block at a time.
#include "pixvox/sparse/convolution.h"

#include <algorithm>
#include <vector>

#include "../core/gemm.h"
#include "../core/parallel.h"

namespace pixvox::sparse {
namespace {

using cpu::multiply_add, cpu::padded, cpu::workers_for;

constexpr int block_rows = 192;

template <class T>
void widen_row(const FeatureRows& from, int64_t row, Arithmetic<T>* to) {
  const T* values = static_cast<const T*>(from.data) + row * from.pitch;
  for (int i = 0; i < from.channels; ++i) to[i] = widened(values[i]);
}

int64_t staged_values(const Weights& weights) {
  return int64_t{weights.offsets} * weights.inputs * padded(weights.outputs);
}

int64_t values_per_worker(int inputs, int outputs) {
  return int64_t{block_rows} * (inputs + padded(outputs));
}

template <class T>
void convolve(const Convolve& op) {
  using Real = Arithmetic<T>;
  const Weights& weights = op.weights;
  const int inputs = weights.inputs, outputs = weights.outputs, columns = padded(outputs);
  Real* staged = static_cast<Real*>(op.scratch);
  cpu::for_each_run(weights.offsets, 1 + cpu::element_grain / (int64_t{inputs} * columns),
                    [&](int begin, int end) {
                      Real* to = staged + int64_t{begin} * inputs * columns;
                      for (int offset = begin; offset < end; ++offset)
                        for (int input = 0; input < inputs; ++input)
                          for (int output = 0; output < columns; ++output)
                            *to++ = weights.at<Real>(offset, input, output);
                    });

  const int64_t length = op.table.length;
  const int workers = workers_for(divide_up(length, block_rows));
  cpu::run_tasks(workers, [&](int64_t worker) {
    Real* gathered = staged + staged_values(weights) + worker * values_per_worker(inputs, outputs);
    Real* sums = gathered + block_rows * inputs;
    for (int64_t first = worker * block_rows; first < length; first += workers * block_rows) {
      const int rows = lesser<int64_t>(block_rows, length - first);
      for (int output = 0; output < columns; ++output) sums[output] = weights.bias_at<Real>(output);
      for (int row = 1; row < rows; ++row) std::copy_n(sums, columns, sums + row * columns);
      for (int offset = 0; offset < weights.offsets; ++offset) {
        int targets[block_rows], count = 0;
        for (int row = 0; row < rows; ++row) {
          const int32_t source = op.table.at(offset, first + row);
          if (source < 0) continue;
          widen_row<T>(op.in, source, gathered + count * inputs);
          targets[count++] = row;
        }
        multiply_add<Real>({gathered, inputs, 1}, staged + int64_t{offset} * inputs * columns,
                           count, inputs, columns, sums, [&](int i) { return targets[i]; });
      }
      T* out = static_cast<T*>(op.out) + first * outputs;
      for (int row = 0; row < rows; ++row)
        for (int output = 0; output < outputs; ++output)
          *out++ = convert<T>(rectify(op.rectifier, sums[row * columns + output]));
    }
  });
}

// The number of splits does not depend on the threads, so neither does the result.
Splits splits_of(const WeightGradient& op) {
  return Splits::balance(op.pairs, op.pairs.n_offsets + 48, 4096);
}

int64_t values_per_split(const WeightGradient& op) {
  return int64_t{op.in.channels} * padded(op.out_gradient.channels);
}

template <class T>
void sum_weight_gradient(const WeightGradient& op) {
  using Real = Arithmetic<T>;
  const Pairs& pairs = op.pairs;
  const Splits splits = splits_of(op);
  const int inputs = op.in.channels, outputs = op.out_gradient.channels, columns = padded(outputs);
  Real* partial = static_cast<Real*>(op.scratch);
  const int workers = workers_for(splits.count);
  cpu::run_tasks(workers, [&](int64_t worker) {
    Real* left =
        partial + splits.count * values_per_split(op) + worker * values_per_worker(inputs, outputs);
    Real* right = left + block_rows * inputs;
    std::fill_n(right, block_rows * columns, 0);
    for (int index = worker; index < splits.count; index += workers) {
      const Splits::Split split = splits.find(pairs.starts, pairs.n_offsets, index);
      Real* sums = partial + index * values_per_split(op);
      std::fill_n(sums, values_per_split(op), 0);
      for (int64_t first = split.begin + int64_t{split.index} * block_rows; first < split.end;
           first += split.n_splits * block_rows) {
        const int count = lesser<int64_t>(block_rows, split.end - first);
        for (int i = 0; i < count; ++i) {
          widen_row<T>(op.in, pairs.inputs[first + i], left + i * inputs);
          widen_row<T>(op.out_gradient, pairs.outputs[first + i], right + i * columns);
        }
        multiply_add<Real>({left, 1, inputs}, right, inputs, count, columns, sums,
                           [](int i) { return i; });
      }
    }
  });
  cpu::run_tasks(pairs.n_offsets, [&](int64_t offset) {
    const Real* first = partial + splits.first_of(pairs.starts, offset) * values_per_split(op);
    const int count = splits.of_offset(pairs.starts, offset);
    for (int64_t input = 0; input < inputs; ++input) {
      for (int output = 0; output < outputs; ++output) {
        Real sum = 0;
        for (int i = 0; i < count; ++i)
          sum += first[i * values_per_split(op) + input * columns + output];
        op.set(offset, input, output, sum);
      }
    }
  });
}

}  // namespace

int64_t scratch_bytes(const Convolve& op, Cpu) {
  const int workers = workers_for(divide_up(op.table.length, block_rows));
  const int64_t per_worker = values_per_worker(op.weights.inputs, op.weights.outputs);
  return (staged_values(op.weights) + workers * per_worker) * arithmetic_size(op.dtype);
}

void run(const Convolve& op, Cpu) {
  with_real_type(op.dtype, [&]<class T>(T) { convolve<T>(op); });
}

int64_t scratch_bytes(const WeightGradient& op, Cpu) {
  const int count = splits_of(op).count;
  const int64_t per_worker = values_per_worker(op.in.channels, op.out_gradient.channels);
  return (count * values_per_split(op) + workers_for(count) * per_worker) *
         arithmetic_size(op.dtype);
}

void run(const WeightGradient& op, Cpu) {
  with_real_type(op.dtype, [&]<class T>(T) { sum_weight_gradient<T>(op); });
}

}  // namespace pixvox::sparse
