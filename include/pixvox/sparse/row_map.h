// Which rows of an input feed which rows of a result: a kernel map, a selection, a grouping.
#pragma once

#include "pixvox/core/scratch.h"
#include "pixvox/sparse/links.h"
#include "pixvox/sparse/tables.h"

namespace pixvox::sparse {

// It starts as one table. The forms that kernels want, in either direction, are derived on first
// use and kept. Copies share all of it, and any thread may use them.
class RowMap {
 public:
  enum class Kind {
    symmetric,    // the table with its offsets in reverse order is its own inverse
    one_to_one,   // no input row occurs twice at one offset
    many_to_one,  // the inverse needs CSR lists
  };

  struct Parts {
    Array table;  // [n_offsets, n_out]
    int64_t n_in;
    Kind kind;
    Array inverse;            // optional
    Array weights;            // optional, f64, shaped as the table
    Array key_bit_of_offset;  // for SortIntoTiles; needed by convolution
    Array packed;  // optional; with a PackedTable, `table` is only a shape and needs no key bits
  };

  RowMap() = default;
  explicit RowMap(Parts parts);
  // Each row is linked to itself. All its forms are one array, made in one launch without a wait.
  static RowMap identity(int64_t count, Scratch scratch);

  bool exists() const { return state_ != nullptr; }
  int64_t n_in() const;
  int64_t n_out() const;
  int n_offsets() const;
  RowMap reversed() const;
  bool is_table() const;
  bool is_mirrored() const;
  // Whether a convolution can run along it: a table in both directions, which can be tiled.
  bool is_kernel_map() const;
  const Array& weights() const;

  // [n_offsets, n_out] if it is a table, else the lists' entries.
  Array entries(Scratch scratch) const;
  Array list_starts(Scratch scratch) const;
  Links links(Scratch scratch) const;
  // The number of links of each result row.
  const int32_t* counts(Scratch scratch) const;
  Table table(Scratch scratch) const;
  Tiles tiles(Scratch scratch) const;

  struct PairLists {
    Array starts, inputs, outputs;
    std::vector<int32_t> starts_on_host;
  };
  // The first use waits for the device, to learn their length.
  PairLists pair_lists(Scratch scratch) const;
  Pairs pairs(Scratch scratch) const;

 private:
  struct State;
  struct Side;
  Side& side(Scratch scratch, bool keeps_entries = true) const;

  std::shared_ptr<State> state_;
  bool is_reversed_ = false;
};

std::vector<int32_t> read_back(const Array& words, Scratch scratch);

}  // namespace pixvox::sparse
