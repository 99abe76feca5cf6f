// A thread takes a tile of rows through every layer, forward and back, while the tile stays in its
// cache. Each thread sums its own weight gradient. In a second-order pass the upper half of a tile
// holds values and the lower half slopes; going backward they swap, as on the GPU.
#include "pixvox/fields/sequential.h"

#include <algorithm>

#include "../core/gemm.h"
#include "../core/parallel.h"

namespace pixvox::fields {
namespace {

constexpr int tile_rows = 48;

// Offsets in floats. A layer's parameters are its matrix and then its bias, with padded rows.
struct Place {
  int inputs, outputs;  // padded
  int64_t parameters, transposed;
  int64_t tile_inputs, tile_outputs, derivatives;
};

struct Layout {
  explicit Layout(const SequentialPass& op)
      : is_dual(static_cast<bool>(op.ends.inputs[1])),
        samples(is_dual ? tile_rows / 2 : tile_rows),
        workers(lesser<int64_t>(cpu_thread_count(), divide_up(op.rows, 4 * samples))) {
    int64_t tile_inputs = 0;
    tile_floats = tile_rows * cpu::padded(op.layers[0].inputs);
    for (const SequentialLayer& layer : op.layers) {
      const int inputs = cpu::padded(layer.inputs), outputs = cpu::padded(layer.outputs);
      places.push_back({inputs, outputs, n_params, 0, tile_inputs, tile_floats,
                        tile_floats + tile_rows * outputs});
      tile_inputs = tile_floats;
      tile_floats += 2 * tile_rows * outputs;
      n_params += int64_t{outputs} * (inputs + 1);
    }
    for (Place& place : places) place.transposed = n_params + place.parameters;
  }

  int64_t tile(int64_t worker) const { return 2 * n_params + worker * (tile_floats + n_params); }
  int64_t gradient(int64_t worker) const { return tile(worker) + tile_floats; }

  bool is_dual;
  int samples;
  int64_t workers, n_params = 0, tile_floats;
  std::vector<Place> places;
};

void copy_parameters(const SequentialLayer& layer, const Place& place, float* scratch) {
  float* const matrix = scratch + place.parameters;
  for (int64_t row = 0; row < layer.outputs; ++row) {
    for (int64_t column = 0; column < layer.inputs; ++column) {
      matrix[row * place.inputs + column] =
          scratch[place.transposed + column * place.outputs + row] =
              layer.parameters.weights[row * layer.inputs + column];
    }
    if (layer.parameters.bias.data)
      matrix[int64_t{place.outputs} * place.inputs + row] = layer.parameters.bias[row];
  }
}

template <int Lanes>
class Tile {
 public:
  Tile(const SequentialPass& op, const Layout& layout, int64_t worker, int64_t first)
      : op_(op),
        places_(layout.places),
        scratch_(static_cast<float*>(op.scratch)),
        memory_(scratch_ + layout.tile(worker)),
        gradient_(op.wants_weight_gradient() ? scratch_ + layout.gradient(worker) : nullptr),
        is_dual_(layout.is_dual),
        first_(first),
        samples_(lesser<int64_t>(layout.samples, op.rows - first)),
        rows_(is_dual_ ? 2 * samples_ : samples_) {}

  void run() {
    const Ends<SampleMatrix>& ends = op_.ends;
    const int last = places_.size() - 1;
    for (int half = 0; half <= is_dual_; ++half)
      read(ends.inputs[half], memory_, places_[0].inputs, half, half == 0);
    const bool needs_outputs = ends.outputs[0] || ends.outputs[1] || op_.layers[last].activation;
    for (int index = 0; index < last + needs_outputs; ++index) forward(index);
    float* const outputs = memory_ + places_[last].tile_outputs;
    for (int half = 0; half <= is_dual_; ++half)
      write(ends.outputs[half], outputs, places_[last].outputs, half);
    if (!ends.output_gradient[0]) return;
    for (int half = 0; half <= is_dual_; ++half)
      read(ends.output_gradient[is_dual_ - half], outputs, places_[last].outputs, half, 0);
    for (int index = last; index >= 0; --index) backward(index);
    for (int half = 0; half <= is_dual_; ++half)
      write(ends.input_gradient[is_dual_ - half], memory_, places_[0].inputs, half);
  }

 private:
  using Vector = cpu::Vector<Lanes>;

  static Vector& at(float* address) { return *reinterpret_cast<Vector*>(address); }

  // out = left * right, with a depth that may be long: sums of its pieces lose fewer bits.
  void multiply(const float* left, int left_stride, const float* right, int depth, float* out,
                int width) const {
    constexpr int piece = 256;
    for (int first = 0; first < depth; first += piece) {
      cpu::multiply<Lanes>({left + first, left_stride, 1}, right + int64_t{first} * width, width,
                           rows_, lesser(piece, depth - first), width,
                           [=](int row, int column, const Vector& sum) {
                             Vector& total = at(out + row * width + column);
                             total = first ? total + sum : sum;
                           });
    }
  }

  void read(const SampleMatrix& from, float* tile, int width, int half, float padding) const {
    const int columns = from ? from.columns : 0;
    for (int row = 0; row < samples_; ++row) {
      float* to = tile + int64_t{half * samples_ + row} * width;
      if (!from.pitch && from.values.dtype == DType::f32) {
        std::copy_n(static_cast<float*>(from.values.from((first_ + row) * columns).data), columns,
                    to);
      } else {
        for (int i = 0; i < columns; ++i) to[i] = from.values[from.offset(first_ + row, i)];
      }
      std::fill(to + columns, to + width, padding);
    }
  }

  void write(const SampleMatrix& to, const float* tile, int width, int half) const {
    for (int row = 0; to && row < samples_; ++row) {
      const float* from = tile + int64_t{half * samples_ + row} * width;
      if (!to.pitch && to.values.dtype == DType::f32) {
        std::copy_n(from, to.columns,
                    static_cast<float*>(to.values.data) + to.offset(first_ + row, 0));
      } else {
        for (int i = 0; i < to.columns; ++i) to.values.set(to.offset(first_ + row, i), from[i]);
      }
    }
  }

  void forward(int index) {
    const SequentialLayer& layer = op_.layers[index];
    const Place& place = places_[index];
    const int width = place.outputs;
    float* const z = memory_ + place.tile_outputs;
    float* const bias = scratch_ + place.parameters + int64_t{width} * place.inputs;
    multiply(memory_ + place.tile_inputs, place.inputs, scratch_ + place.transposed, layer.inputs,
             z, width);
    for (int row = 0; layer.parameters.bias.data && row < samples_; ++row) {
      for (int i = 0; i < width; i += Lanes) at(z + row * width + i) += at(bias + i);
    }
    if (!layer.activation) return;
    // f'(z), and below it f''(z) * the slope of z.
    float* const kept = memory_ + place.derivatives;
    const int count = samples_ * width;
    if (layer.activation.is_rectifier()) {
      const bool is_relu = layer.activation.common.kind == Activation::relu;
      const float leak = is_relu ? 0 : layer.activation.common.constant;
      for (int i = 0; i < count; i += Lanes) {
        const Vector sum = at(z + i), zero = {};
        at(kept + i) = sum > 0 ? zero + 1 : zero + leak;
        at(z + i) = sum <= 0 ? (is_relu ? zero : leak * sum) : sum;
        if (is_dual_) at(kept + count + i) = zero;
      }
    } else {
      for (int i = 0; i < count; ++i) {
        if (i % width >= layer.outputs) continue;
        const ActivationTerms terms = layer.activation.at(z[i]);
        z[i] = terms.value, kept[i] = terms.slope;
        if (is_dual_) kept[count + i] = terms.curvature * z[count + i];
      }
    }
    for (int i = 0; is_dual_ && i < count; ++i) z[count + i] *= kept[i];
  }

  // The layer's outputs have been replaced by their gradient, and its inputs are replaced here.
  void backward(int index) {
    const SequentialLayer& layer = op_.layers[index];
    const Place& place = places_[index];
    const int width = place.inputs, stride = place.outputs, count = samples_ * stride;
    float *const delta = memory_ + place.tile_outputs, *const inputs = memory_ + place.tile_inputs;
    float* const kept = memory_ + place.derivatives;
    for (int i = 0; layer.activation && i < count; i += Lanes) {
      at(delta + i) *= at(kept + i);
      if (!is_dual_) continue;
      at(delta + i) += at(kept + count + i) * at(delta + count + i);
      at(delta + count + i) *= at(kept + i);
    }
    if (gradient_) {
      float *const matrix = gradient_ + place.parameters, *const bias =
                                                              matrix + int64_t{stride} * width;
      cpu::multiply<Lanes>({delta, 1, stride}, inputs, width, layer.outputs, rows_, width,
                           [=](int row, int column, const Vector& sum) {
                             at(matrix + int64_t{row} * width + column) += sum;
                           });
      for (int column = 0; layer.parameters.bias.data && column < stride; column += Lanes) {
        Vector sum = {};
        for (int row = 0; row < samples_; ++row) sum += at(delta + row * stride + column);
        at(bias + column) += sum;
      }
    }
    if (index == 0 && !op_.ends.input_gradient[0] && !op_.ends.input_gradient[1]) return;
    multiply(delta, stride, scratch_ + place.parameters, layer.outputs, inputs, width);
  }

  const SequentialPass& op_;
  const std::vector<Place>& places_;
  float *const scratch_, *const memory_, *const gradient_;
  const bool is_dual_;
  const int64_t first_;
  const int samples_, rows_;
};

void write_gradient(const SequentialPass& op, const Layout& layout, size_t index) {
  const SequentialLayer& layer = op.layers[index];
  const Place& place = layout.places[index];
  const auto write = [&](const Reals& out, int64_t target, int64_t source) {
    if (!out.data) return;
    float total = op.adds_gradient ? out[target] : 0;
    for (int64_t worker = 0; worker < layout.workers; ++worker)
      total += static_cast<float*>(op.scratch)[layout.gradient(worker) + place.parameters + source];
    out.set(target, total);
  };
  for (int64_t row = 0; row < layer.outputs; ++row) {
    for (int column = 0; column < layer.inputs; ++column)
      write(layer.gradient.weights, row * layer.inputs + column, row * place.inputs + column);
    write(layer.gradient.bias, row, int64_t{place.outputs} * place.inputs + row);
  }
}

}  // namespace

int64_t scratch_bytes(const SequentialPass& op, Cpu) {
  const Layout layout(op);
  return layout.tile(layout.workers) * sizeof(float);
}

// A worker's tiles depend only on the number of workers, so results repeat from run to run.
void run(const SequentialPass& op, Cpu) {
  const Layout layout(op);
  float* const scratch = static_cast<float*>(op.scratch);
  std::fill_n(scratch, layout.tile(layout.workers), 0.f);
  for (size_t i = 0; i < op.layers.size(); ++i)
    copy_parameters(op.layers[i], layout.places[i], scratch);
  const int64_t workers = layout.workers, tiles = divide_up(op.rows, layout.samples);
  cpu::run_tasks(workers, [&](int64_t worker) {
    cpu::vectorised([&](auto lanes) {
      for (int64_t i = worker * tiles / workers; i < (worker + 1) * tiles / workers; ++i)
        Tile<lanes>(op, layout, worker, i * layout.samples).run();
    });
  });
  for (size_t i = 0; op.wants_weight_gradient() && i < op.layers.size(); ++i)
    write_gradient(op, layout, i);
}

}  // namespace pixvox::fields
