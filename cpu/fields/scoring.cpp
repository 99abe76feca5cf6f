#include "pixvox/fields/scoring.h"

#include <numeric>

#include "../core/parallel.h"

namespace pixvox::fields {
namespace {

// loss_of(row) for every row.
template <class LossOf>
void sum_slabs(int64_t rows, float* slab_losses, LossOf&& loss_of) {
  cpu::for_each_run(rows, 64 * Features::slab_rows, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += Features::slab_rows) {
      float loss = 0;
      for (int64_t row = first; row < lesser(end, first + Features::slab_rows); ++row)
        loss += loss_of(row);
      slab_losses[first / Features::slab_rows] = loss;
    }
  });
}

template <class Loss>
void score(const Score<Loss>& op) {
  sum_slabs(op.outputs.rows, op.slab_losses, [&](int64_t row) {
    float loss = 0;
    op.sample(row, loss);
    return loss;
  });
}

}  // namespace

void run(const Score<Objective>& op, Cpu) { score(op); }

void run(const Score<FormulaObjective>& op, Cpu) { score(op); }

void run(const Sum& op, Cpu) { *op.total = std::accumulate(op.values, op.values + op.count, 0.); }

void run(const Advance& op, Cpu) { *op.counter += op.count; }

void run(const ScoreEikonal& op, Cpu) {
  sum_slabs(op.rows, op.slab_losses, [&](int64_t row) { return op.sample(row); });
}

}  // namespace pixvox::fields
