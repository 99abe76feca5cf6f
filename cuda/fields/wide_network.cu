// Between cuBLAS's products, one kernel adds a layer's bias and applies its activation. Going
// backward, one applies the activation's derivative and sums the bias's gradient.
// Floor: two operations for each weight, sample and product; three products for a training pass.
#include <vector>

#include "../core/launch.cuh"
#include "../core/reduce.cuh"
#include "pixvox/core/blas.h"
#include "pixvox/core/carver.h"
#include "pixvox/core/matrix.h"
#include "pixvox/core/pack.h"
#include "pixvox/fields/loss_pass.h"
#include "pixvox/fields/sequential.h"
#include "pixvox/fields/wide_network.h"

namespace pixvox::fields {
namespace {

// A block takes 32 packs of columns in 8 rows at a time, and every gridDim.y-th such set of rows.
constexpr int pack = 8, block_rows = 8, max_row_blocks = 512;

struct LayerRows {
  int64_t rows;
  int columns, pitch;
  Reals bias;  // or null
  Nonlinearity activation;

  __device__ int first_column() const { return (blockIdx.x * gpu::warp_size + threadIdx.x) * pack; }

  // visit(the offset of a pack, its biases)
  template <class Visit>
  __device__ void for_each_pack(Visit&& visit) const {
    const int column = first_column();
    if (column >= columns) return;
    float biases[pack];
#pragma unroll
    for (int i = 0; i < pack; ++i)
      biases[i] = bias.data && column + i < columns ? bias[column + i] : 0;
#pragma unroll 2
    for (int64_t row = blockIdx.y * block_rows + threadIdx.y; row < rows;
         row += gridDim.y * block_rows)
      visit(row * pitch + column, biases);
  }

  gpu::LaunchShape launch_shape() const {
    return {dim3(divide_up(columns, gpu::warp_size * pack),
                 lesser<int64_t>(divide_up(rows, 4 * block_rows), max_row_blocks)),
            gpu::warp_size, 0, block_rows};
  }
};

// The kind is a constant for the activations that are worth a kernel of their own.
template <int Kind>
__device__ Dual activate_as(Nonlinearity activation, float x) {
  if (Kind >= 0) activation.kind = Activation{Kind};
  return activate(activation, x);
}

template <class Visit>
void with_kernel_types(DType dtype, Activation kind, Visit&& visit) {
  constexpr int relu = static_cast<int>(Activation::relu),
                softplus = static_cast<int>(Activation::softplus);
  const int index = static_cast<int>(kind);
  with_model_type(dtype, [&](auto value) {
    with_constant<relu, softplus, -1>(index == relu || index == softplus ? index : -1,
                                      [&](auto constant) { visit(value, constant); });
  });
}

// out = f(sums + bias), which may be in place.
template <class T, int Kind>
__global__ void activate_rows(const LayerRows layer, const T* sums, T* out) {
  layer.for_each_pack([&](int64_t offset, const float* biases) {
    Pack<T, pack> values = pack_at<pack>(sums + offset);
#pragma unroll
    for (int i = 0; i < pack; ++i)
      values[i] =
          convert<T>(activate_as<Kind>(layer.activation, widened(values[i]) + biases[i]).value);
    pack_at<pack>(out + offset) = values;
  });
}

// gradient *= f'(sums + bias). Each block writes its rows' share of the gradient's column sums.
template <class T, int Kind>
__global__ void differentiate_rows(const LayerRows layer, const T* __restrict__ sums,
                                   T* __restrict__ gradient, float* partial_sums) {
  __shared__ float row_totals[block_rows][gpu::warp_size * pack];
  float totals[pack] = {};
  layer.for_each_pack([&](int64_t offset, const float* biases) {
    const Pack<T, pack> inputs = pack_at<pack>(sums + offset);
    Pack<T, pack> values = pack_at<pack>(gradient + offset);
#pragma unroll
    for (int i = 0; i < pack; ++i) {
      const float slope = activate_as<Kind>(layer.activation, widened(inputs[i]) + biases[i]).slope;
      const float delta = slope * widened(values[i]);
      values[i] = convert<T>(delta), totals[i] += delta;
    }
    pack_at<pack>(gradient + offset) = values;
  });
  if (!partial_sums) return;
  for (int i = 0; i < pack; ++i) row_totals[threadIdx.y][threadIdx.x * pack + i] = totals[i];
  __syncthreads();
  const int thread = threadIdx.y * gpu::warp_size + threadIdx.x;
  const int column = blockIdx.x * gpu::warp_size * pack + thread;
  float total = 0;
  for (const auto& row : row_totals) total += row[thread];
  if (column < layer.columns) partial_sums[blockIdx.y * layer.pitch + column] = total;
}

// Deltas in f16 are scaled by one power of two, which follows from the largest of the last layer's.
struct DeltaScale {
  float* largest;  // null in other dtypes

  __device__ int exponent() const { return largest ? gradient_exponent(*largest) : 0; }
};

// total[i] += the unscaled sum of partial_sums[:, i]. A warp takes a column.
__global__ void add_column_sums(const float* partial_sums, int rows, int columns, int pitch,
                                DeltaScale scale, float* total) {
  const int64_t column = gpu::first_index() / gpu::warp_size;
  if (column >= columns) return;
  float sum = 0;
  for (int row = gpu::lane(); row < rows; row += gpu::warp_size)
    sum += partial_sums[row * pitch + column];
  sum = gpu::warp_sum(sum);
  if (gpu::lane() == 0) total[column] += power_of_two(-scale.exponent()) * sum;
}

__global__ void find_largest(const float* values, int64_t count, float* largest) {
  float own = 0;
  for (int64_t i = gpu::first_index(); i < count; i += gpu::index_stride())
    own = fmaxf(own, fabsf(values[i]));
  own = gpu::warp_max_magnitude(own);
  if (gpu::lane() == 0) atomicMax(reinterpret_cast<uint32_t*>(largest), bits_of(own));
}

// Each matrix's inputs and its sums without the bias. The last one's sums are f32, and padded as
// its weights are. ReLU replaces its sums, and unless they are kept, so does any activation.
struct Layers {
  Layers(const MlpShape& shape, DType dtype, int64_t rows, bool keeps, void* memory) {
    Carver carver(memory);
    const auto take = [&](DType type, int columns) {
      const int pitch = round_up(columns, pack);
      return BlasMatrix{{carver.take<char>(rows * pitch * info(type).size), type}, pitch};
    };
    inputs.push_back(take(dtype, shape.n_inputs));
    for (int matrix = 0; matrix < shape.n_hidden_layers; ++matrix) {
      sums.push_back(!keeps && matrix >= 2 ? sums[matrix - 2] : take(dtype, shape.n_neurons));
      const bool keeps_sums = keeps && shape.activation != Activation::relu;
      inputs.push_back(keeps_sums ? take(dtype, shape.n_neurons) : sums.back());
    }
    sums.push_back(take(DType::f32, shape.padded_outputs()));
    bytes = carver.bytes();
  }

  std::vector<BlasMatrix> inputs, sums;
  int64_t bytes;
};

}  // namespace

// The passes of one chunk of rows. nvcc wants the functions around its device lambdas to be public.
struct WidePass {
  WidePass(const MlpPass& pass, int64_t first, int64_t rows, bool keeps, void* saved, Scratch given)
      : shape(pass.shape),
        weights(pass.weights),
        features(pass.inputs.row_range(first, rows)),
        dtype(pass.weights.dtype),
        rows(rows),
        scratch(given),
        gpu(gpu_of(given.stream())),
        workspace(scratch.take(Gemm::workspace_bytes)),
        layers(shape, dtype, rows, keeps,
               saved ? saved : scratch.take(Layers(shape, dtype, rows, keeps, nullptr).bytes)) {}

  BlasMatrix matrix_of(int matrix) const {
    return {weights.from(shape.offset(matrix)), shape.columns(matrix)};
  }
  Reals bias_of(int matrix) const {
    return shape.bias ? weights.from(shape.bias_offset(matrix)) : Reals{};
  }
  BlasMatrix take(int pitch) {
    return {{scratch.take(int64_t{rows} * pitch * info(dtype).size), dtype}, pitch};
  }

  void forward() const {
    scratch.launch(UnpackRows{features, {layers.inputs[0].values, shape.n_inputs}});
    for (int matrix = 0; matrix <= shape.n_hidden_layers; ++matrix) {
      const BlasMatrix& sums = layers.sums[matrix];
      launch(Gemm{rows, shape.columns(matrix), shape.rows(matrix), layers.inputs[matrix],
                  matrix_of(matrix).transposed(), sums, workspace},
             gpu);
      if (matrix == shape.n_hidden_layers) return;
      const LayerRows layer{rows, shape.n_neurons, sums.pitch, bias_of(matrix), shape.hidden()};
      with_kernel_types(dtype, shape.activation, [&]<class T>(T, auto kind) {
        gpu::launch_kernel(activate_rows<T, kind.value>, layer.launch_shape(), gpu, layer,
                           static_cast<const T*>(sums.values.data),
                           static_cast<T*>(layers.inputs[matrix + 1].values.data));
      });
    }
  }

  // out = the outputs, or with a `gradient`, that times their derivative.
  void write_outputs(Nonlinearity activation, Reals gradient, Rows out) const {
    const float* sums = static_cast<const float*>(layers.sums.back().values.data);
    const Reals bias = bias_of(shape.n_hidden_layers);
    const int pitch = shape.padded_outputs();
    gpu::launch_aos(rows, out.columns, gpu, [=] __device__(int64_t row, int64_t column) {
      const Dual y =
          activate(activation, sums[row * pitch + column] + (bias.data ? bias[column] : 0));
      const int64_t index = row * out.columns + column;
      out.values.set(index, gradient.data ? y.slope * gradient[index] : y.value);
    });
  }

  // The last matrix's deltas: scaled, rounded and padded with zeros.
  BlasMatrix output_deltas(const Objective& objective, float* warp_tile_losses, DeltaScale scale) {
    const int columns = shape.n_outputs;
    const BlasMatrix deltas = take(shape.padded_outputs());
    float* exact = Scratch(scratch).take_floats(int64_t{rows} * columns);
    const Rows exact_rows{{exact, DType::f32}, columns};
    if (objective.type == LossType::external) {
      write_outputs(shape.output(), objective.targets, exact_rows);
    } else {
      write_outputs({}, {}, exact_rows);
      scratch.launch(EvaluateLoss<Objective>{objective,
                                             shape.output(),
                                             Matrix::row_major(exact, DType::f32, rows, columns),
                                             {},
                                             warp_tile_losses});
    }
    if (scale.largest) {
      const int64_t count = int64_t{rows} * columns;
      scratch.launch(FillBytes{scale.largest, sizeof(float)});
      gpu::launch_kernel(find_largest, {lesser(gpu::blocks_for(count), 1024u)}, gpu, exact, count,
                         scale.largest);
    }
    gpu::launch_aos(rows, deltas.pitch, gpu, [=] __device__(int64_t row, int64_t column) {
      const float delta = column < columns ? exact[row * columns + column] : 0;
      deltas.values.set(row * deltas.pitch + column, power_of_two(scale.exponent()) * delta);
    });
    return deltas;
  }

  // Turns the gradient of a matrix's activations into its deltas; the last one's are deltas
  // already.
  void differentiate(int matrix, const BlasMatrix& gradient, DeltaScale scale,
                     float* bias_gradient) const {
    const bool is_last = matrix == shape.n_hidden_layers;
    if (is_last && !bias_gradient) return;
    const bool has_sums = !is_last && shape.activation != Activation::relu;
    const LayerRows layer{rows, shape.rows(matrix), gradient.pitch,
                          has_sums ? bias_of(matrix) : Reals{},
                          is_last ? Nonlinearity() : shape.hidden()};
    const gpu::LaunchShape launch = layer.launch_shape();
    const int row_blocks = launch.blocks.y;
    float* partial_sums =
        Scratch(scratch).take_floats(bias_gradient ? row_blocks * layer.pitch : 0);
    const BlasMatrix& sums = layers.sums[matrix];
    with_kernel_types(dtype, layer.activation.kind, [&]<class T>(T, auto kind) {
      gpu::launch_kernel(differentiate_rows<T, kind.value>, launch, gpu, layer,
                         static_cast<const T*>(sums.values.data),
                         static_cast<T*>(gradient.values.data), partial_sums);
    });
    if (!bias_gradient) return;
    gpu::launch_kernel(add_column_sums, {gpu::blocks_for(layer.columns * gpu::warp_size)}, gpu,
                       partial_sums, row_blocks, layer.columns, layer.pitch, scale, bias_gradient);
  }

  void add_weight_gradient(int matrix, const BlasMatrix& deltas, DeltaScale scale,
                           float* total) const {
    const int outputs = shape.rows(matrix), inputs = shape.columns(matrix);
    float* product = Scratch(scratch).take_floats(outputs * inputs);
    launch(Gemm{outputs,
                rows,
                inputs,
                deltas.transposed(),
                layers.inputs[matrix],
                {{product, DType::f32}, inputs},
                workspace},
           gpu);
    gpu::launch_linear(outputs * inputs, gpu, [=] __device__(int64_t i) {
      total[i] += power_of_two(-scale.exponent()) * product[i];
    });
  }

  void backward(const Objective& objective, float* warp_tile_losses, float* gradient,
                const Features& input_gradient) {
    const DeltaScale scale{scratch.take_floats(dtype == DType::f16)};
    BlasMatrix deltas = output_deltas(objective, warp_tile_losses, scale), buffers[2] = {};
    const int depth = shape.n_hidden_layers;
    for (int i = 0; i < lesser(depth, 2); ++i) buffers[i] = take(layers.sums[0].pitch);
    const BlasMatrix of_inputs = take(input_gradient ? shape.n_inputs : 0);
    for (int matrix = depth; matrix >= 0; --matrix) {
      differentiate(matrix, deltas, scale,
                    gradient && shape.bias ? gradient + shape.bias_offset(matrix) : nullptr);
      if (gradient) add_weight_gradient(matrix, deltas, scale, gradient + shape.offset(matrix));
      if (matrix == 0 && !input_gradient) return;
      const BlasMatrix downstream = matrix ? buffers[(depth - matrix) % 2] : of_inputs;
      launch(Gemm{rows, shape.rows(matrix), shape.columns(matrix), deltas, matrix_of(matrix),
                  downstream, workspace},
             gpu);
      deltas = downstream;
    }
    scratch.launch(PackRows{{deltas.values, shape.n_inputs}, input_gradient, 0});
    if (float* scales = input_gradient.warp_tile_scales) {
      gpu::launch_linear(input_gradient.n_warp_tiles(), gpu, [=] __device__(int64_t i) {
        scales[i] = power_of_two(-scale.exponent());
      });
    }
  }

  const MlpShape shape;
  const Reals weights;
  const Features features;
  const DType dtype;
  const int rows;
  Scratch scratch;
  const Gpu gpu;
  void* const workspace;
  const Layers layers;
};

namespace {

// Calls visit(first row, rows) for chunks of about equal length, whose activations take about 1
// GiB.
template <class Visit>
void for_each_chunk(const MlpPass& pass, bool keeps, void* saved, Visit&& visit) {
  const int64_t rows = pass.inputs.rows;
  const int64_t bytes = Layers(pass.shape, pass.weights.dtype, rows, keeps, nullptr).bytes;
  const int64_t chunks = saved ? 1 : divide_up(bytes, 1 << 30);
  const int64_t length = round_up(divide_up(rows, chunks), 256);
  for (int64_t first = 0; first < rows; first += length) visit(first, lesser(length, rows - first));
}

}  // namespace

bool runs_on_blas(const MlpShape& shape, Device device) {
  const int width =
      shape.n_hidden_layers ? shape.n_neurons : greater(shape.n_inputs, shape.n_outputs);
  return width > max_sequential_width && has_blas(device);
}

int64_t wide_saved_bytes(const MlpShape& shape, DType dtype, int64_t rows) {
  return Layers(shape, dtype, rows, true, nullptr).bytes;
}

void wide_forward(const MlpForward& pass, void* saved, Scratch scratch) {
  for_each_chunk(pass, saved, saved, [&](int64_t first, int64_t rows) {
    const WidePass chunk(pass, first, rows, saved, saved, scratch);
    chunk.forward();
    chunk.write_outputs(pass.shape.output(), {}, pass.out.from(first));
  });
}

void wide_backward(const MlpBackward& pass, void* saved, Scratch scratch) {
  const int64_t warp_tiles =
      pass.objective.type == LossType::external ? 0 : pass.inputs.n_warp_tiles();
  float* warp_tile_losses = scratch.take_floats(warp_tiles);
  for_each_chunk(pass, true, saved, [&](int64_t first, int64_t rows) {
    WidePass chunk(pass, first, rows, true, saved, scratch);
    if (!saved) chunk.forward();
    chunk.backward(pass.objective.from(first * pass.shape.n_outputs),
                   warp_tiles ? warp_tile_losses + first / Features::warp_tile_rows : nullptr,
                   pass.weight_gradient, pass.input_gradient.row_range(first, rows));
  });
  if (pass.loss) scratch.launch(Sum{warp_tile_losses, warp_tiles, pass.loss});
}

}  // namespace pixvox::fields
