#include "pixvox/fields/initialize.h"

#include "../core/parallel.h"

namespace pixvox::fields {

void run(const Initialize& op, Cpu) {
  cpu::for_each_run(op.n_groups(), cpu::element_grain,
                    [&](int64_t begin, int64_t end) { op.fill_groups(begin, end); });
}

}  // namespace pixvox::fields
