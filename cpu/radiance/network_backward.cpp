// A thread takes a tile of samples through both networks, forward and back. Each thread sums its
// own weight gradient.
#include <algorithm>

#include "../core/parallel.h"
#include "network.h"

namespace pixvox::radiance {
namespace {

constexpr int tile_rows = 24;

int64_t worker_count(const NetworkBackward& op) {
  return lesser<int64_t>(cpu_thread_count(), divide_up(op.batch.capacity, 8 * tile_rows));
}

// The backward pass overwrites each layer with its gradient.
template <int Lanes>
void differentiate(const NetworkBackward& op, const float* transposed, int64_t first, int rows,
                   float* weight_gradient) {
  using Tile = Layers<tile_rows>;
  using Vector = cpu::Vector<Lanes>;
  const Batch& batch = op.batch;
  const SavedSample* samples = batch.samples + first;
  const float unit = 1.f / *op.n_rays;
  Tile tile;
  for (int row = 0; row < rows; ++row) {
    std::copy_n(static_cast<const float*>(batch.features) + (first + row) * n_features, n_features,
                tile.values[0][row]);
    tile.put_harmonics(row, batch.rays[samples[row].ray].harmonics);
  }
  tile.forward(cpu::LaneCount<Lanes>{}, transposed, 0, n_matrices, rows);
  for (int row = 0; row < rows; ++row) {
    const Point of_ray = unit * batch.ray_gradients[samples[row].ray].channels.colour;
    float* logit = tile.values[n_matrices][row];
    for (float slope : {of_ray.x, of_ray.y, of_ray.z})
      *logit = samples[row].colour_gradient(slope, *logit), ++logit;
  }

  for (int matrix = n_matrices - 1; matrix >= 0; --matrix) {
    const int columns = columns_of(matrix);
    const int neurons = matrix == n_matrices - 1 ? 3 : rows_of(matrix);
    const float* delta = tile.values[matrix + 1][0];
    float* const sums = weight_gradient + offset_of(matrix);
    cpu::multiply<Lanes>({delta, 1, Tile::stride}, tile.values[matrix][0], Tile::stride, neurons,
                         rows, columns, [&](int row, int column, const Vector& sum) {
                           vector_at<Lanes>(sums + row * columns + column) += sum;
                         });
    // A floor of NaN turns ReLU's mask off.
    const Vector floor = Vector{} + (matrix && has_relu(matrix - 1) ? 0 : NAN);
    cpu::multiply<Lanes>({delta, Tile::stride, 1},
                         static_cast<const float*>(op.weights) + offset_of(matrix), columns, rows,
                         neurons, matrix == 2 ? n_outputs : columns,
                         [&](int row, int column, const Vector& sum) {
                           Vector& value = vector_at<Lanes>(tile.values[matrix][row] + column);
                           value = value <= floor ? Vector{} : sum;
                         });
    for (int row = 0; matrix == 2 && row < rows; ++row)
      tile.values[2][row][0] +=
          unit * samples[row].logit_gradient(batch.ray_gradients[samples[row].ray]);
  }
  for (int column = 0; column < n_features; column += 2) {
    float* pairs = op.feature_gradient.column<float>(column) + 2 * first;
    for (int row = 0; row < rows; ++row)
      std::copy_n(tile.values[0][row] + column, 2, pairs + 2 * row);
  }
}

}  // namespace

int64_t scratch_bytes(const NetworkBackward& op, Cpu) {
  return worker_count(op) * n_weights * sizeof(float);
}

void run(const NetworkBackward& op, Cpu) {
  const std::vector<float> transposed = transposed_weights(op.weights);
  const int64_t capacity = op.batch.capacity, rows = lesser<int64_t>(*op.n_samples, capacity);
  const int64_t workers = worker_count(op), tiles = divide_up(rows, tile_rows);
  float* const parts = static_cast<float*>(op.scratch);
  std::fill_n(parts, workers * n_weights, 0.f);
  cpu::run_tasks(workers, [&](int64_t worker) {
    cpu::vectorised([&](auto lanes) {
      for (int64_t i = worker * tiles / workers; i < (worker + 1) * tiles / workers; ++i) {
        differentiate<lanes>(op, transposed.data(), i * tile_rows,
                             lesser<int64_t>(tile_rows, rows - i * tile_rows),
                             parts + worker * n_weights);
      }
    });
  });
  for (int64_t i = 0; i < workers * n_weights; ++i) op.weight_gradient[i % n_weights] += parts[i];
  for (int column = 0; column < n_features; column += 2)
    std::fill_n(op.feature_gradient.column<float>(column) + 2 * rows, 2 * (capacity - rows), 0.f);
}

}  // namespace pixvox::radiance
