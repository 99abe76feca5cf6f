#include "pixvox/core/matrix.h"

#include "launch.cuh"

namespace pixvox {
namespace {

using gpu::Element;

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

void run(const ZeroBytes& op, Gpu gpu) {
  if (op.bytes) gpu::check(cudaMemsetAsync(op.data, 0, op.bytes, gpu.stream), "clear memory");
}

void run(const Compact& op, Gpu gpu) {
  with_word_type(op.from.dtype, [&]<class Word>(Word) {
    gpu::launch_linear(op.from.size(), gpu, Element<Compact, Word>{op});
  });
}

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
