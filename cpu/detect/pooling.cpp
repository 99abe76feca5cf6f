#include "pixvox/detect/pooling.h"

#include "../core/parallel.h"
#include "../core/simd.h"

namespace pixvox::detect {
namespace {

// Finding a pixel's windows costs more than a pack's comparisons, so a step takes many channels.
template <class Operation>
void pool(const Operation& op, int64_t pixels) {
  op.with_types([&]<class T, class Narrow, class Winner>(T, Narrow, Winner) {
    const auto in_steps_of = [&]<class Width>(Width) {
      cpu::for_each_run(pixels, divide_up(cpu::element_grain, op.channels),
                        [&](int64_t begin, int64_t end) {
                          cpu::vectorised([&](auto) {
                            for (int64_t pixel = begin; pixel < end; ++pixel)
                              for (int64_t step = 0; step < op.channels / Width::value; ++step)
                                op.template element<T, Width, Winner>(pixel, step);
                          });
                        });
    };
    using Wide = std::integral_constant<int, Narrow::value == 1 ? 1 : 64>;
    op.channels % Wide::value ? in_steps_of(Narrow{}) : in_steps_of(Wide{});
  });
}

}  // namespace

void run(const MaxPool& op, Cpu) { pool(op, op.window.out_pixels()); }

void run(const MaxPoolBackward& op, Cpu) { pool(op, op.window.in_pixels()); }

}  // namespace pixvox::detect
