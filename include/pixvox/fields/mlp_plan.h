// How the fused network lies on a GPU. A warp takes a slab of 32 samples; a strip is 16 columns of
// a slab, and a tile 16 x 16 values.
#pragma once

#include "pixvox/fields/mlp_shape.h"

namespace pixvox::fields {

inline constexpr int most_mlp_warps = 8;
inline constexpr int strip_bytes = 1024;
// An output's 32 floats, and padding that keeps 16-byte accesses clear of bank conflicts.
inline constexpr int output_column_bytes = 144;
inline constexpr int reduction_bytes = 128;
// Four strips of a wide hidden matrix. One such chunk arrives while another is in use.
inline constexpr int weight_chunk_bytes = 64 * 256 * 2;

// A wider layer's output does not fit in registers beside its input.
PIXVOX_SHARED constexpr bool is_wide(int hidden_strips) { return hidden_strips > 8; }

// A grid of 32 features and two hidden layers of 64 is common enough for its own built-in kernel.
PIXVOX_SHARED constexpr MlpShape common_shape() { return {{64, 2, Activation::relu}, 32, 16}; }

PIXVOX_SHARED constexpr bool is_common(const MlpShape& shape) {
  constexpr MlpShape common = common_shape();
  return shape.n_neurons == common.n_neurons && shape.n_hidden_layers == common.n_hidden_layers &&
         shape.activation == common.activation && shape.n_inputs == common.n_inputs &&
         shape.padded_outputs() == common.n_outputs;
}

enum class Place { registers, shared, global };

// How activations and gradients lie in memory, if they do not stay on chip. Tiles are for Hopper's
// weight gradient. Of two matrices in `pairs` it gets only the first one's input and the second
// one's gradient, and works out what lies between.
enum class Spill { features, tiles, pairs };

inline constexpr int few_outputs = 8;

// A wide layer's last four strips are made once its input is done with, so the two can overlap.
inline constexpr int strips_before_input = 12;

struct MlpPlan {
  int warps;     // in a block; 0 if the network does not fit
  int resident;  // blocks on a multiprocessor
  bool encodes;  // the kernel computes the features too
  bool weights_on_chip;
  // Otherwise activations and gradients go to memory, and WeightGradient multiplies them.
  bool stash_on_chip;
  bool warpgroups;  // Hopper's wgmma; weights that are not on chip then stream through it
  Place sums;       // of the weight gradient
  Spill spill;
  bool relays;  // a wide layer that is spilled reaches the next one through shared memory
  // In shared memory, which begins with a reduction's scratch and the weights.
  int strips_offset, strips_per_warp;
  int outputs_offset, output_bytes_per_warp;
  int sums_offset;
  int signs_offset;
  int shared_bytes;

  // Pairs may leave the last matrix over. If it has `few_outputs`, its sums can be on chip.
  PIXVOX_SHARED constexpr bool sums_last() const {
    return spill == Spill::pairs && sums == Place::shared;
  }

  // The warps that go through the forward kernel's loop in step.
  PIXVOX_SHARED constexpr int together() const {
    return warpgroups && !weights_on_chip ? warps : lesser(warps, 4);
  }
};

// Numbers the strips that a slab keeps.
struct Slots {
  int inputs, strips, depth, outputs;
  bool trains;
  bool in_place;  // a layer's gradient overwrites its activations
  bool paired, sums_last;

  PIXVOX_SHARED constexpr Slots(const MlpShape& shape, const MlpPlan& plan, bool trains)
      : inputs(trains || plan.encodes ? shape.n_inputs / 16 : 0),
        strips(shape.n_neurons / 16),
        depth(shape.n_hidden_layers),
        outputs(shape.padded_outputs() / 16),
        trains(trains),
        in_place(plan.stash_on_chip && shape.activation == Activation::relu),
        paired(plan.spill == Spill::pairs),
        sums_last(plan.sums_last()) {}

  PIXVOX_SHARED constexpr int input(int matrix) const {
    return matrix == 0 ? 0 : inputs + (trains ? (matrix - 1) * strips : 0);
  }
  // The gradient of a matrix's output. Until then, it holds the slopes of any activation but ReLU.
  PIXVOX_SHARED constexpr int delta(int matrix) const {
    if (paired) return input(sums_last ? matrix : matrix | 1);
    return in_place || matrix == depth ? input(matrix + 1)
                                       : input(depth + 1) + outputs + matrix * strips;
  }
  PIXVOX_SHARED constexpr bool keeps_input(int matrix) const {
    return !paired || (matrix % 2 == 0 && !(sums_last && matrix == depth));
  }
  PIXVOX_SHARED constexpr bool keeps_delta(int matrix) const { return !paired || matrix % 2 == 1; }
  // A bit for each hidden value of a slab.
  PIXVOX_SHARED constexpr int sign_bytes() const { return depth * strips * strip_bytes / 16; }
  PIXVOX_SHARED constexpr int count() const {
    if (!trains) return inputs + (is_wide(strips) ? strips : 0);
    return delta(depth) + outputs + (in_place || paired ? 0 : depth * strips);
  }
};

// A team has a warp for each strip of a hidden layer, and shares out the gradient of each matrix in
// rectangles of tiles, as large as leaves no warp idle.
struct Pieces {
  int rows = 1, columns = 1;  // of one piece
  int down, across;           // tiles of the matrix
  int per_warp;
  bool by_warpgroup;

  PIXVOX_SHARED constexpr Pieces(const MlpShape& shape, int matrix, bool warpgroups)
      : down(shape.rows(matrix) / 16),
        across(shape.columns(matrix) / 16),
        per_warp(0),
        by_warpgroup(warpgroups && shape.rows(matrix) == shape.n_neurons && across % 2 == 0) {
    const int team = shape.n_neurons / 16;
    if (by_warpgroup) {
      columns = across % 4 ? 2 : 4;
    } else {
      if (down % 2 == 0 && down * across >= 2 * team) rows = 2;
      if (across % 2 == 0 && down * across >= 2 * rows * team) columns = 2;
    }
    per_warp = (count() + team - 1) / team;
  }

  PIXVOX_SHARED constexpr int count() const { return down / rows * (across / columns); }

  // How many tiles each warp has in the matrices before this one.
  PIXVOX_SHARED static constexpr int tiles_before(const MlpShape& shape, int matrix,
                                                  bool warpgroups) {
    int tiles = 0;
    for (int m = 0; m < matrix; ++m) {
      const Pieces pieces(shape, m, warpgroups);
      tiles += pieces.per_warp * pieces.rows * pieces.columns;
    }
    return tiles;
  }
};

}  // namespace pixvox::fields
