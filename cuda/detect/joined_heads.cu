// A block turns a square of cells and channels around in shared memory, so that both sides
// coalesce. Floor: one read and one write.
#include "pixvox/detect/joined_heads.h"

#include "../core/launch.cuh"

namespace pixvox::detect {
namespace {

constexpr int side = 64, lines_at_once = gpu::default_block_size / side,
              turns = side / lines_at_once;

template <class Word, bool Joins>
__global__ void __launch_bounds__(gpu::default_block_size)
    move_squares(const MoveHead op, unsigned across, unsigned down) {
  __shared__ Word square[side][side + 4 / sizeof(Word)];
  __shared__ int64_t joined_lines[side];
  const int64_t image = blockIdx.x / across / down,
                first_cell = int64_t{blockIdx.x / across % down} * side;
  const int first_channel = blockIdx.x % across * side, own = threadIdx.x % side,
            first_line = threadIdx.x / side;
  const int cells = lesser<int64_t>(side, op.cells - first_cell),
            used = op.used_channels() - first_channel;
  if (first_line == 0) joined_lines[own] = op.in_joined(image, first_channel + own) + first_cell;
  __syncthreads();

  // Each calls visit(turn, address, place in the square) for this thread's values.
  const auto by_cells = [&](auto&& visit) {
    if (own >= used + op.spare_channels) return;
    Word* const head = static_cast<Word*>(op.head) +
                       op.in_head(image, first_cell + first_line, first_channel + own);
#pragma unroll
    for (int i = 0; i < turns; ++i) {
      const int cell = first_line + i * lines_at_once;
      if (cell < cells) visit(i, head + i * lines_at_once * op.channels, square[cell][own]);
    }
  };
  const auto by_channels = [&](auto&& visit) {
    if (own >= cells) return;
#pragma unroll
    for (int i = 0; i < turns; ++i) {
      const int channel = first_line + i * lines_at_once;
      if (channel < used)
        visit(i, static_cast<Word*>(op.joined) + joined_lines[channel] + own, square[own][channel]);
    }
  };
  Word loaded[turns] = {};
  const auto load = [&](int i, const Word* from, Word&) { loaded[i] = __ldg(from); };
  const auto stage = [&](int i, const Word*, Word& place) { place = loaded[i]; };
  if constexpr (Joins) {
    by_cells(load), by_cells(stage);
    __syncthreads();
    by_channels([](int, Word* to, const Word& value) { *to = value; });
  } else {
    by_channels(load), by_channels(stage);
    __syncthreads();
    by_cells([&](int, Word* to, const Word& value) { *to = own < used ? value : 0; });
  }
}

}  // namespace

void run(const MoveHead& op, Gpu gpu) {
  const unsigned across = divide_up(op.used_channels() + op.spare_channels, side),
                 down = divide_up(op.cells, side);
  op.with_word([&]<class Word>(Word) {
    gpu::launch_kernel(op.joins ? move_squares<Word, true> : move_squares<Word, false>,
                       {dim3(op.images * across * down)}, gpu, op, across, down);
  });
}

}  // namespace pixvox::detect
