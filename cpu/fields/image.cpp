#include "pixvox/fields/image.h"

#include "../core/parallel.h"

namespace pixvox::fields {

void run(const SampleImage& op, Cpu) {
  cpu::for_each_run(op.count, 2048, [&](int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample) op.element(sample);
  });
}

}  // namespace pixvox::fields
