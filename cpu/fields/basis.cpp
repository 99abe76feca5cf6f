#include "pixvox/fields/basis.h"

#include "../core/parallel.h"

namespace pixvox::fields {
namespace {

template <class Operation>
void launch_over(const Operation& op, int count) {
  with_number_type(op.samples, [&]<class Number>(Number) {
    cpu::launch_soa(op.samples.features.rows, count,
                    [&](int64_t row, int i) { op.template element<Number>(row, i); });
  });
}

}  // namespace

void run(const Expand<Basis>& op, Cpu) {
  launch_over(op, op.functions.n_groups(op.samples.n_dims));
}

void run(const ExpandInPairs& op, Cpu) {
  cpu::launch_soa(op.samples.features.rows, op.samples.n_dims,
                  [&](int64_t row, int dim) { op.element<float>(row, dim); });
}

void run(const Expand<Formula>& op, Cpu) { launch_over(op, 1); }

void run(const ExpansionGradient<Basis>& op, Cpu) { launch_over(op, op.samples.n_dims); }

void run(const ExpansionGradient<Formula>& op, Cpu) { launch_over(op, op.samples.n_dims); }

}  // namespace pixvox::fields
