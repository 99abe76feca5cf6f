// A task takes one level, so that its table stays in cache. Indices and weights are worked out for
// a block of samples in vector registers; only the table's accesses are scalar.
#include "pixvox/fields/grid.h"

#include "../core/parallel.h"
#include "../core/simd.h"
#include "grid_general.h"

namespace pixvox::fields {
namespace {

constexpr int block_rows = 128;
// Larger tables spill from a core's own cache, and are prefetched a few samples ahead.
constexpr int64_t cached_table_bytes = 1 << 19;
constexpr int prefetch_rows = 8;
constexpr int64_t task_rows = 64 * block_rows;

template <int D>
struct Corners {
  static constexpr int count = GridCell<D>::n_corners;

  uint32_t index[count][block_rows];
  float weight[count][block_rows];

  template <bool Hashed>
  void locate(const GridLevel level, const float* __restrict positions, int rows) {
    for (int row = 0; row < rows; ++row) {
      const GridCell<D> cell(positions + row * D, level.scale);
      PIXVOX_UNROLL
      for (int corner = 0; corner < count; ++corner) {
        index[corner][row] =
            Hashed ? cell.hashed_index(level, corner) : cell.linear_index(level, corner);
        weight[corner][row] = cell.weight(corner);
      }
    }
  }

  // A pass of its own, which keeps the choice out of `locate`'s loop.
  void smooth(const GridLevel level, const float* __restrict positions, int rows) {
    for (int row = 0; row < rows; ++row) {
      const GridCell<D> cell = smoothed(GridCell<D>(positions + row * D, level.scale));
      PIXVOX_UNROLL
      for (int corner = 0; corner < count; ++corner) weight[corner][row] = cell.weight(corner);
    }
  }

  void wrap(const GridLevel& level, int rows) {
    for (auto& indices : index) {
      uint32_t highest = 0;
      for (int row = 0; row < rows; ++row) highest = greater(highest, indices[row]);
      if (highest < level.size) continue;
      for (int row = 0; row < rows; ++row) indices[row] = GridCell<D>::wrap(level, indices[row]);
    }
  }
};

// visit(corners, row within the block, row) for those of rows [begin, end) whose cutoff `uses`
// accepts.
template <int D, class Uses, class Visit>
void for_each_sample(const GridPass& op, const GridLevel& level, const float* table, int n_features,
                     int64_t begin, int64_t end, Uses&& uses, Visit&& visit) {
  const TunedOptions options = op.tuned_options();
  if (begin == end || !uses(options.batch_cutoff())) return;
  const float* positions = op.samples.inputs;
  Corners<D> corners;
  for (int64_t first = begin; first < end; first += block_rows) {
    const int rows = lesser<int64_t>(block_rows, end - first);
    if (level.hashed) {
      corners.template locate<true>(level, positions + first * D, rows);
    } else {
      corners.template locate<false>(level, positions + first * D, rows);
      corners.wrap(level, rows);
    }
    if (options.is_smooth) corners.smooth(level, positions + first * D, rows);
    // Two corners that differ only in x mostly share a cache line.
    const auto prefetch = [&](int i) {
      for (int corner = 0; corner < corners.count; corner += 2)
        __builtin_prefetch(table + int64_t{corners.index[corner][i]} * n_features);
    };
    const int distance =
        level.size * sizeof(float) * n_features > cached_table_bytes ? prefetch_rows : rows;
    for (int i = 0; i < rows; ++i) {
      if (i + distance < rows) prefetch(i + distance);
      if (options.limits_each_row() && !uses(options.cutoff(first + i))) continue;
      visit(corners, i, first + i);
    }
  }
}

template <int D, int F>
void interpolate(const GridForward& op, const GridLevel& level, int64_t begin, int64_t end) {
  using Entry = cpu::Vector<F>;
  const float* table = static_cast<const float*>(op.table.data) + level.offset * F;
  float* const out = op.samples.features.column<float>(level.column);
  const int64_t pitch = op.samples.features.pitch;
  const auto store = [=](int64_t row, Entry sum) {
    for (int f = 0; f < F; ++f) out[(f / 2 * pitch + row) * 2 + f % 2] = sum[f];
  };
  if (op.samples.level_limit.fractions) {
    for (int64_t row = begin; row < end; ++row) store(row, Entry{});
  }
  const auto reads = [index = level.column / F](LevelCutoff cutoff) { return cutoff.reads(index); };
  for_each_sample<D>(
      op, level, table, F, begin, end, reads, [=](const auto& corners, int i, int64_t row) {
        Entry sum{};
        for (int corner = 0; corner < corners.count; ++corner) {
          sum += corners.weight[corner][i] *
                 *reinterpret_cast<const Entry*>(table + int64_t{corners.index[corner][i]} * F);
        }
        store(row, sum);
      });
}

template <int D, int F>
void scatter(const GridBackward& op, const GridLevel& level) {
  using Entry = cpu::Vector<F>;
  float* const table = op.table_gradient + level.offset * F;
  const float* gradient = op.samples.features.column<float>(level.column);
  const int64_t pitch = op.samples.features.pitch;
  const auto trains = [index = level.column / F](LevelCutoff cutoff) {
    return cutoff.trains(index);
  };
  for_each_sample<D>(op, level, table, F, 0, op.samples.features.rows, trains,
                     [=](const auto& corners, int i, int64_t row) {
                       Entry value;
                       for (int f = 0; f < F; ++f)
                         value[f] = gradient[(f / 2 * pitch + row) * 2 + f % 2];
                       for (int corner = 0; corner < corners.count; ++corner) {
                         *reinterpret_cast<Entry*>(table + int64_t{corners.index[corner][i]} * F) +=
                             corners.weight[corner][i] * value;
                       }
                     });
}

}  // namespace

void run(const GridForward& op, Cpu) {
  if (!op.is_tuned()) return run_general(op);
  const int64_t tasks_per_level = divide_up(op.samples.features.rows, task_rows);
  op.with_tuned_shape([&](auto dims, auto features) {
    cpu::run_tasks(op.levels.size() * tasks_per_level, [&](int64_t task) {
      const int64_t begin = task % tasks_per_level * task_rows;
      cpu::vectorised([&](auto) {
        interpolate<dims, features>(op, op.levels[task / tasks_per_level], begin,
                                    lesser(op.samples.features.rows, begin + task_rows));
      });
    });
  });
}

int64_t scratch_bytes(const GridBackward&, Cpu) { return 0; }

// A level belongs to one thread, so it needs no atomics and its sums have a fixed order.
void run(const GridBackward& op, Cpu) {
  if (!op.is_tuned()) return run_general(op);
  op.with_tuned_shape([&](auto dims, auto features) {
    cpu::run_tasks(op.levels.size(), [&](int64_t task) {
      // The finest levels take longest, so they start first.
      cpu::vectorised([&](auto) { scatter<dims, features>(op, op.levels.rbegin()[task]); });
    });
  });
}

}  // namespace pixvox::fields
