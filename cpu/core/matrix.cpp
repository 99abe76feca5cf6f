#include "pixvox/core/matrix.h"

#include <cstring>

#include "parallel.h"

namespace pixvox {
namespace {

// Picks the order that walks `out` through memory.
template <class... Types, class Operation>
void launch_over(const Operation& op, const Matrix& out, int64_t columns) {
  const auto body = [&](int64_t row, int64_t column) {
    op.template element<Types...>(row, column);
  };
  if (out.runs_down()) {
    cpu::launch_soa(out.rows, columns, body);
  } else {
    cpu::launch_aos(out.rows, columns, body);
  }
}

template <class Operation>
void launch_typed(const Operation& op, const Matrix& out, int64_t columns) {
  with_real_type(out.dtype, [&]<class T>(T) { launch_over<T>(op, out, columns); });
}

}  // namespace

void run(const FillBytes& op, Cpu) {
  cpu::for_each_run(op.bytes, 1 << 20, [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(op.data) + begin, op.value, end - begin);
  });
}

PIXVOX_RUN_LOOP(Compact)

void run(const FillColumns& op, Cpu) { launch_typed(op, op.out, op.end - op.begin); }

void run(const OneHotRows& op, Cpu) { launch_typed(op, op.out, op.out.columns); }

void run(const Scale& op, Cpu) { launch_typed(op, op.values, op.values.columns); }

void run(const TrimAndCast& op, Cpu) {
  with_real_type(op.from.dtype, [&]<class From>(From) {
    with_real_type(op.to.dtype,
                   [&]<class To>(To) { launch_over<From, To>(op, op.to, op.to.columns); });
  });
}

}  // namespace pixvox
