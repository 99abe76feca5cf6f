#include "pixvox/fields/grid_general.h"

#include "../core/parallel.h"

namespace pixvox::fields {
namespace {

// visit(D, level, row), with each row's levels on one thread.
template <class Visit>
void for_each_sample(const GridLayout& layout, int64_t rows, Visit&& visit) {
  with_grid_dims(layout.n_dims, [&](auto dims) {
    cpu::for_each_run(rows, 1024, [&](int64_t begin, int64_t end) {
      for (const GridLevel& level : layout.levels) {
        for (int64_t row = begin; row < end; ++row) visit(dims, level, row);
      }
    });
  });
}

}  // namespace

void run(const GeneralGridForward& op, Cpu) {
  const GeneralGridPass pass{op.layout, op.positions, op.out};
  for_each_sample(op.layout, op.out.rows, [&](auto dims, const GridLevel& level, int64_t row) {
    pass.interpolate<dims>(level, row, static_cast<const float*>(op.table));
  });
}

// A level belongs to one thread, so it needs no atomics.
void run(const GeneralGridBackward& op, Cpu) {
  const GeneralGridPass pass{op.layout, op.positions, op.gradient};
  const auto add = [&](int64_t index, float share) { op.table_gradient[index] += share; };
  with_grid_dims(op.layout.n_dims, [&](auto dims) {
    cpu::run_tasks(op.layout.levels.size(), [&](int64_t level) {
      for (int64_t row = 0; row < op.gradient.rows; ++row)
        pass.scatter<dims, float>(op.layout.levels[level], row, add);
    });
  });
}

void run(const GridInputGradient& op, Cpu) {
  const GeneralGridPass pass{op.layout, op.positions, op.gradient};
  for_each_sample(op.layout, op.gradient.rows, [&](auto dims, const GridLevel& level, int64_t row) {
    pass.add_input_gradient<dims>(level, row, static_cast<const float*>(op.table), op.out);
  });
}

}  // namespace pixvox::fields
