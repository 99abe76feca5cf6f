#include "pixvox/sparse/loops.h"

#include "../core/parallel.h"

namespace pixvox::sparse {
namespace {

struct Loops {
  template <class Operation, class... Types>
  void linear(int64_t count, const Operation& op, Types...) const {
    cpu::launch_linear(count, Element<Operation, Types...>{op});
  }
  template <class Operation, class... Types>
  void aos(int64_t rows, int64_t columns, const Operation& op, Types...) const {
    cpu::launch_aos(rows, columns, Element<Operation, Types...>{op});
  }
  template <class Operation, class... Types>
  void soa(int64_t rows, int64_t columns, const Operation& op, Types...) const {
    cpu::launch_soa(rows, columns, Element<Operation, Types...>{op});
  }
};

}  // namespace

#define PIXVOX_RUN(Operation) \
  void run(const Operation& op, Cpu) { loop(op, Loops{}); }
PIXVOX_SITE_LOOPS(PIXVOX_RUN)
PIXVOX_FEATURE_LOOPS(PIXVOX_RUN)

}  // namespace pixvox::sparse
