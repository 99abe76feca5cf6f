// A team's sum of the weight gradient, over the slabs that its warps keep in shared memory.
#pragma once

#include "count_down.cuh"
#include "mlp.cuh"

namespace pixvox::fields {

// Where the sums are kept in registers, a matrix's number must be a Constant.
template <class Model>
class TeamSums {
 public:
  // In memory, a tile of sums is two rows of 32 float4, one for each half of a lane's values.
  __device__ TeamSums(const MlpShape& shape, float4* memory, int member)
      : shape_(shape), memory_(memory), member_(member) {}

  __device__ void clear_memory() {
    for (int i = member_ * gpu::warp_size + gpu::lane(); i < shape_.n_matrix_params() / 4;
         i += team * gpu::warp_size)
      memory_[i] = {};
  }

  // Adds scale * transpose(the matrix's output gradient) * its input.
  template <class Number>
  __device__ void add(Number matrix, const gpu::SharedMatrix& stash, const Slots& slots,
                      float scale) {
    for_each_piece(matrix, [&]<int Rows, int Columns>(const Pieces& pieces, int row, int column,
                                                      int first_kept) {
      FloatTile products[Rows][Columns] = {};
      multiply(products, stash, slots.delta(matrix) + row, slots.input(matrix) + column,
               pieces.by_warpgroup);
      FloatTile totals[Rows * Columns];
#pragma unroll
      for (int t = 0; t < Rows * Columns; ++t) {
        totals[t] = Model::kept_tiles
                        ? kept_[first_kept + t]
                        : load(place(matrix, row + t / Columns, column + t % Columns));
      }
#pragma unroll
      for (int t = 0; t < Rows * Columns; ++t) {
#pragma unroll
        for (int i = 0; i < 8; ++i)
          totals[t].values[i] += scale * products[t / Columns][t % Columns].values[i];
        if constexpr (Model::kept_tiles) {
          kept_[first_kept + t] = totals[t];
        } else {
          store(place(matrix, row + t / Columns, column + t % Columns), totals[t]);
        }
      }
    });
  }

  // Moves to memory what was kept in registers.
  __device__ void finish() {
    if constexpr (Model::kept_tiles) {
      count_down<Model::shape().n_hidden_layers, 0>([&](auto matrix) {
        for_each_piece(matrix, [&]<int Rows, int Columns>(const Pieces&, int row, int column,
                                                          int first_kept) {
#pragma unroll
          for (int t = 0; t < Rows * Columns; ++t)
            store(place(matrix, row + t / Columns, column + t % Columns), kept_[first_kept + t]);
        });
      });
    }
  }

 private:
  static constexpr int team = Model::strips;

  template <class Number, class Visit>
  __device__ void for_each_piece(Number matrix, Visit&& visit) {
    const auto visit_own = [&]<int Rows, int Columns>(const Pieces& pieces, int turn,
                                                      int first_kept) {
      const unsigned piece = member_ + turn * team, down = pieces.down / Rows;
      if ((turn + 1) * team <= pieces.count() || piece < pieces.count())
        visit.template operator()<Rows, Columns>(pieces, piece % down * Rows,
                                                 piece / down * Columns,
                                                 first_kept + turn * Rows * Columns);
    };
    if constexpr (Model::kept_tiles) {
      constexpr Pieces pieces(Model::shape(), Number::value, Model::warpgroups);
      constexpr int rows = pieces.rows, columns = pieces.columns;
      constexpr int first_kept =
          Pieces::tiles_before(Model::shape(), Number::value, Model::warpgroups);
      count_down<pieces.per_warp - 1, 0>([&](int turn) {
        visit_own.template operator()<rows, columns>(pieces, turn, first_kept);
      });
    } else {
      const Pieces pieces(shape_, matrix, Model::warpgroups);
      const auto visit_if = [&]<int Rows, int Columns>() {
        if (pieces.rows != Rows || pieces.columns != Columns) return;
#pragma unroll 1
        for (int turn = 0; turn < pieces.per_warp; ++turn)
          visit_own.template operator()<Rows, Columns>(pieces, turn, 0);
      };
      visit_if.template operator()<1, 1>();
      visit_if.template operator()<1, 2>();
      visit_if.template operator()<2, 1>();
      visit_if.template operator()<2, 2>();
      if constexpr (Model::warpgroups) visit_if.template operator()<1, 4>();
    }
  }

  template <int Rows, int Columns>
  __device__ void multiply(FloatTile (&products)[Rows][Columns], const gpu::SharedMatrix& stash,
                           int delta, int input, bool by_warpgroup) const {
    if constexpr (Model::warpgroups && Rows == 1 && Columns > 1) {
      if (by_warpgroup) {
        gpu::warpgroup::begin();
#pragma unroll
        for (int k = 0; k < 2 * team; ++k) {
          gpu::warpgroup::multiply(products[0],
                                   gpu::warpgroup::describe<true>(stash, k, delta - member_ % 4),
                                   gpu::warpgroup::describe<true>(stash, k, input), k > 0);
        }
        gpu::warpgroup::wait();
#pragma unroll
        for (int j = 0; j < Columns; ++j) gpu::warpgroup::collect(products[0][j]);
        return;
      }
    }

#pragma unroll 4
    for (int k = 0; k < 2 * team; ++k) {
      HalfTile inputs[Columns];
#pragma unroll
      for (int j = 0; j < Columns; ++j) inputs[j] = stash.load<Operand::right, true>(k, input + j);
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const HalfTile left = stash.load<Operand::left, true>(k, delta + i);
#pragma unroll
        for (int j = 0; j < Columns; ++j) gpu::multiply_add(products[i][j], left, inputs[j]);
      }
    }
  }

  __device__ float4* place(int matrix, int row, int column) const {
    const int tile =
        shape_.offset(matrix) / tile_elements + row * (shape_.columns(matrix) / tile_size) + column;
    return memory_ + tile * 2 * gpu::warp_size + gpu::lane();
  }
  __device__ static FloatTile load(const float4* at) {
    const float4 a = at[0], b = at[gpu::warp_size];
    return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
  }
  __device__ static void store(float4* at, const FloatTile& tile) {
    const float* v = tile.values;
    at[0] = {v[0], v[1], v[2], v[3]};
    at[gpu::warp_size] = {v[4], v[5], v[6], v[7]};
  }

  const MlpShape shape_;
  float4* const memory_;
  const int member_;
  FloatTile kept_[greater(Model::kept_tiles, 1)] = {};
};

}  // namespace pixvox::fields
