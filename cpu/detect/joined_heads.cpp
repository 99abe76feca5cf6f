#include "pixvox/detect/joined_heads.h"

#include "../core/parallel.h"

namespace pixvox::detect {

void run(const MoveHead& op, Cpu) {
  // So many cells' rows stay in cache while their channels go by.
  constexpr int64_t cells_at_once = 64;
  const int64_t runs = divide_up(op.cells, cells_at_once),
                channels = op.used_channels() + op.spare_channels;
  op.with_word([&]<class Word>(Word) {
    cpu::for_each_run(
        op.images * runs, divide_up(cpu::element_grain, cells_at_once * channels),
        [&](int64_t begin, int64_t end) {
          for (int64_t job = begin; job < end; ++job) {
            const int64_t image = job / runs, first = job % runs * cells_at_once,
                          count = lesser(cells_at_once, op.cells - first);
            for (int32_t channel = 0; channel < channels; ++channel) {
              Word* head = static_cast<Word*>(op.head) + op.in_head(image, first, channel);
              Word* joined = channel < op.used_channels() ? static_cast<Word*>(op.joined) +
                                                                op.in_joined(image, channel) + first
                                                          : nullptr;
              for (int64_t i = 0; i < count; ++i) {
                if (op.joins) {
                  joined[i] = head[i * op.channels];
                } else {
                  head[i * op.channels] = joined ? joined[i] : 0;
                }
              }
            }
          }
        });
  });
}

}  // namespace pixvox::detect
