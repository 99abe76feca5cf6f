#include "pixvox/core/matrix.h"

#include "launch.cuh"

namespace pixvox {
namespace {

// Picks the launch whose writes to `out` coalesce.
template <class Body>
void launch_over(const Matrix& out, int64_t columns, Gpu gpu, Body body) {
  if (out.runs_down()) {
    gpu::launch_soa(out.rows, columns, gpu, body);
  } else {
    gpu::launch_aos(out.rows, columns, gpu, body);
  }
}

template <class Operation>
void launch_typed(const Operation& op, const Matrix& out, int64_t columns, Gpu gpu) {
  with_real_type(out.dtype,
                 [&]<class T>(T) { launch_over(out, columns, gpu, Element<Operation, T>{op}); });
}

}  // namespace

void run(const FillBytes& op, Gpu gpu) {
  if (op.bytes) gpu::check(cudaMemsetAsync(op.data, op.value, op.bytes, gpu.stream), "fill memory");
}

PIXVOX_RUN_LOOP(Compact)

void run(const FillColumns& op, Gpu gpu) { launch_typed(op, op.out, op.end - op.begin, gpu); }

void run(const OneHotRows& op, Gpu gpu) { launch_typed(op, op.out, op.out.columns, gpu); }

void run(const Scale& op, Gpu gpu) { launch_typed(op, op.values, op.values.columns, gpu); }

void run(const TrimAndCast& op, Gpu gpu) {
  with_real_type(op.from.dtype, [&]<class From>(From) {
    with_real_type(op.to.dtype, [&]<class To>(To) {
      launch_over(op.to, op.to.columns, gpu, Element<TrimAndCast, From, To>{op});
    });
  });
}

}  // namespace pixvox
