#include "pixvox/fields/shampoo.h"

#include "../core/parallel.h"

namespace pixvox::fields {

void run(const ShampooMatrix& op, Cpu) {
  op.step([](int count, auto&& body) {
    cpu::for_each_run(count, 1024, [&](int begin, int end) {
      for (int i = begin; i < end; ++i) body(i);
    });
  });
}

}  // namespace pixvox::fields
