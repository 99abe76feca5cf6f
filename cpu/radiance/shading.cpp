// A thread follows one ray at a time, and evaluates the field a few steps ahead.
#include <algorithm>
#include <cstring>
#include <utility>

#include "../core/parallel.h"
#include "network.h"
#include "pixvox/radiance/occupancy.h"

namespace pixvox::radiance {
namespace {

// A thread fills its own range of the batch, so that results repeat.
struct Slots {
  float* features;
  int32_t next, end;
  int32_t capacity;  // of the whole batch
};

// Each method picks its own vector width, since GCC does not flatten through `always_inline`.
class Shader {
 public:
  // Two of `multiply`'s blocks. More would mostly lie behind a surface.
  static constexpr int tile = 12;

  int32_t queue[queue_length];

  Shader(const FieldView& field, const float* transposed, Slots* slots)
      : field_(field), transposed_(transposed), slots_(slots) {}

  void sync() {}
  void place(int row, Point p) {
    points_[0][row] = p.x, points_[1][row] = p.y, points_[2][row] = p.z;
  }
  float logit(int row) const { return layers_.values[2][row][0]; }
  Point colour(int row) const {
    const float* logits = layers_.values[n_matrices][row];
    return {sigmoid(logits[0]), sigmoid(logits[1]), sigmoid(logits[2])};
  }

  void find_densities(int count) {
    cpu::vectorised([&](auto lanes) {
      for (int level = 0; level < n_levels; ++level) locate(level, count);
      for (int level = 0; level < n_levels; ++level) interpolate(level, count);
      layers_.forward(lanes, transposed_, 0, 2, count);
    });
  }

  void find_colours(int count, const float* harmonics) {
    for (int row = 0; row < count; ++row) layers_.put_harmonics(row, harmonics);
    cpu::vectorised([&](auto lanes) { layers_.forward(lanes, transposed_, 2, n_matrices, count); });
  }

  int32_t reserve(int count) {
    const int32_t first = std::exchange(slots_->next, slots_->next + count);
    return first < slots_->end ? first : slots_->capacity;
  }
  void save_features(int row, int32_t slot, int count) {
    if (count)
      std::copy_n(layers_.values[0][row], n_features,
                  slots_->features + int64_t{slot} * n_features);
  }

 private:
  using Cell = fields::GridCell<3>;
  using Entry = cpu::Vector<features_per_level>;
  static constexpr int padded_tile = 16;

  const Entry* table(int level) const {
    return reinterpret_cast<const Entry*>(static_cast<const float*>(field_.params) + n_weights) +
           field_.levels[level].offset;
  }

  // Every level's entries are requested before any is read, so that their cache misses overlap.
  void locate(int index, int count) {
    const fields::GridLevel level = field_.levels[index];
    const auto find = [&](auto is_hashed) {
      for (int row = 0; row < padded_tile; ++row) {
        const float position[] = {points_[0][row], points_[1][row], points_[2][row]};
        const Cell cell(position, level.scale);
        PIXVOX_UNROLL
        for (int corner = 0; corner < Cell::n_corners; ++corner) {
          entries_[index][corner][row] =
              is_hashed ? cell.hashed_index(level, corner) : cell.linear_index(level, corner);
          weights_[index][corner][row] = cell.weight(corner);
        }
      }
    };
    level.hashed ? find(std::true_type{}) : find(std::false_type{});
    for (int row = 0; level.hashed && row < count; ++row) {
      for (int corner = 0; corner < Cell::n_corners; corner += 2)
        __builtin_prefetch(table(index) + entries_[index][corner][row]);
    }
  }

  void interpolate(int index, int count) {
    for (int row = 0; row < count; ++row) {
      Entry sum{};
      for (int corner = 0; corner < Cell::n_corners; ++corner) {
        const uint32_t entry = Cell::wrap(field_.levels[index], entries_[index][corner][row]);
        sum += weights_[index][corner][row] * table(index)[entry];
      }
      *reinterpret_cast<Entry*>(layers_.values[0][row] + index * features_per_level) = sum;
    }
  }

  const FieldView& field_;
  const float* transposed_;
  Slots* slots_;
  float points_[3][padded_tile] = {};
  uint32_t entries_[n_levels][Cell::n_corners][padded_tile];
  float weights_[n_levels][Cell::n_corners][padded_tile];
  Layers<tile> layers_;
};

// Each task takes consecutive items. With `slots`, each has one of those.
template <class Operation>
Tally shade_all(const Operation& op, int64_t n_tasks, Slots* slots = nullptr) {
  const std::vector<float> transposed = transposed_weights(op.field.params);
  const int64_t n_items = op.n_items();
  std::vector<Tally> tallies(n_tasks);
  cpu::run_tasks(n_tasks, [&](int64_t task) {
    cpu::vectorised([&](auto) {
      Slots own = slots ? slots[task] : Slots{};
      Shader shader(op.field, transposed.data(), &own);
      Tally tally{};
      for (int64_t item = task * n_items / n_tasks; item < (task + 1) * n_items / n_tasks; ++item)
        op.shade(item, shader, tally);
      tallies[task] = tally;
      if (slots) slots[task] = own;
    });
  });
  Tally total{};
  for (const Tally& tally : tallies) total = total + tally;
  return total;
}

constexpr int64_t items_per_task = 64;

template <class Operation>
Tally shade_all(const Operation& op) {
  return shade_all(op, divide_up(op.n_items(), items_per_task));
}

}  // namespace

void run(const TracePicture& op, Cpu) { shade_all(op); }
void run(const MeasureDensities& op, Cpu) { shade_all(op); }
void run(const RefreshCells& op, Cpu) { *op.total() = shade_all(op); }

void run(const TraceBatch& op, Cpu) {
  // A range holds the longest ray.
  constexpr int32_t min_range = 4096;
  const Batch& batch = op.batch;
  float* features = static_cast<float*>(batch.features);
  const int64_t n_tasks = greater(1, lesser(cpu_thread_count(), batch.capacity / min_range));
  const auto begin_of = [&](int64_t task) -> int32_t { return task * batch.capacity / n_tasks; };
  std::vector<Slots> slots;
  for (int64_t task = 0; task < n_tasks; ++task)
    slots.push_back({features, begin_of(task), begin_of(task + 1), batch.capacity});
  *op.total() = shade_all(op, n_tasks, slots.data());

  int64_t kept = 0;
  for (int64_t task = 0; task < n_tasks; ++task) {
    const int64_t begin = begin_of(task), count = lesser(slots[task].next, slots[task].end) - begin;
    std::memmove(batch.points + kept, batch.points + begin, count * sizeof(Point));
    std::memmove(batch.samples + kept, batch.samples + begin, count * sizeof(SavedSample));
    std::memmove(features + kept * n_features, features + begin * n_features,
                 count * n_features * sizeof(float));
    kept += count;
    op.progress->n_dropped += slots[task].next - begin - count;
  }
  op.progress->n_samples = kept;
}

}  // namespace pixvox::radiance
