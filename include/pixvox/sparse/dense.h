// Between rows of features and a dense array [batch, channels, axes...].
#pragma once

#include "pixvox/sparse/sites.h"

namespace pixvox::sparse {

// A site's index on each axis is (coordinate - origin) / step. Column 0 is the batch.
struct DenseGrid {
  Site origin, steps, extents;
  int columns;
  int64_t channels;

  PIXVOX_SHARED int64_t cells_per_batch() const {
    int64_t cells = 1;
    for (int column = 1; column < columns; ++column) cells *= extents[column];
    return cells;
  }
};

// Sites outside the grid are skipped; the caller has refused them.
struct CopyDense {
  DenseGrid grid;
  SiteRows sites;
  DType dtype;
  void* features;
  void* dense;
  bool to_dense;

  template <class Word>
  PIXVOX_SHARED void element(int64_t row, int64_t channel) const {
    int64_t at = 0;
    for (int column = 0; column < grid.columns; ++column) {
      const int64_t from_origin =
          int64_t{sites.data[row * grid.columns + column]} - grid.origin[column];
      const int64_t index = from_origin / grid.steps[column];
      if (from_origin < 0 || index >= grid.extents[column]) return;
      at = column ? at * grid.extents[column] + index : index * grid.channels + channel;
    }
    Word& in_rows = static_cast<Word*>(features)[row * grid.channels + channel];
    Word& in_grid = static_cast<Word*>(dense)[at];
    to_dense ? in_grid = in_rows : in_rows = in_grid;
  }
};
PIXVOX_OPERATION(CopyDense);

// Whether each cell, in row-major order, has a channel that is not zero.
struct MarkOccupied {
  DenseGrid grid;
  Numbers dense;
  uint8_t* is_occupied;

  PIXVOX_SHARED void element(int64_t cell) const {
    const int64_t cells = grid.cells_per_batch();
    const int64_t first = cell / cells * grid.channels * cells + cell % cells;
    bool found = false;
    for (int64_t channel = 0; channel < grid.channels && !found; ++channel)
      found = dense[first + channel * cells] != 0;
    is_occupied[cell] = found;
  }
};
PIXVOX_OPERATION(MarkOccupied);

struct LocateCells {
  DenseGrid grid;
  const int32_t* cells;  // null for all of them
  int64_t count;
  int32_t* sites;

  PIXVOX_SHARED void element(int64_t row) const {
    int32_t rest = cells ? cells[row] : row;
    for (int column = grid.columns - 1; column >= 0; --column) {
      sites[row * grid.columns + column] = rest % grid.extents[column];
      rest /= grid.extents[column];
    }
  }
};
PIXVOX_OPERATION(LocateCells);

}  // namespace pixvox::sparse
