#include "pixvox/fields/basis.h"

#include "../core/launch.cuh"

namespace pixvox::fields {
namespace {

template <class Operation>
void launch_over(const Operation& op, int count, Gpu gpu) {
  with_number_type(op.samples, [&]<class Number>(Number) {
    gpu::launch_soa(op.samples.features.rows, count, gpu, gpu::Element<Operation, Number>{op});
  });
}

}  // namespace

void run(const Expand<Basis>& op, Gpu gpu) {
  launch_over(op, op.functions.n_groups(op.samples.n_dims), gpu);
}

void run(const Expand<Formula>& op, Gpu gpu) { launch_over(op, 1, gpu); }

void run(const ExpansionGradient<Basis>& op, Gpu gpu) { launch_over(op, op.samples.n_dims, gpu); }

void run(const ExpansionGradient<Formula>& op, Gpu gpu) { launch_over(op, op.samples.n_dims, gpu); }

}  // namespace pixvox::fields
