#include "pixvox/fields/basis.h"

#include "../core/launch.cuh"
#include "pixvox/core/dtype.h"

namespace pixvox::fields {
namespace {

template <class Operation>
void launch_over(const Operation& op, int count, Gpu gpu) {
  with_number_type(op.samples, [&]<class Number>(Number) {
    gpu::launch_soa(op.samples.features.rows, count, gpu, Element<Operation, Number>{op});
  });
}

}  // namespace

void run(const Expand<Basis>& op, Gpu gpu) {
  launch_over(op, op.functions.n_groups(op.samples.n_dims), gpu);
}

void run(const ExpandInPairs& op, Gpu gpu) {
  with_model_type(op.samples.features.values.dtype, [&]<class T>(T) {
    gpu::launch_soa(op.samples.features.rows, op.samples.n_dims, gpu,
                    Element<ExpandInPairs, T>{op});
  });
}

void run(const Expand<Formula>& op, Gpu gpu) { launch_over(op, 1, gpu); }

void run(const ExpansionGradient<Basis>& op, Gpu gpu) { launch_over(op, op.samples.n_dims, gpu); }

void run(const ExpansionGradient<Formula>& op, Gpu gpu) { launch_over(op, op.samples.n_dims, gpu); }

}  // namespace pixvox::fields
