#pragma once

#include "pixvox/core/operation.h"
#include "pixvox/core/scalar.h"

namespace pixvox::sparse {

// For each row of a result, the rows of an input that feed it; each such connection is a link.
// There are three forms: a table (`entries` alone), CSR lists (`starts` too), and one list of all
// input rows (neither).
struct Links {
  int64_t n_rows;
  int64_t n_sources;
  const int32_t* entries;
  const int32_t* starts;
  int n_offsets;          // of the table, or of the table whose entry numbers the lists hold
  bool is_mirrored;       // offset j is stored at index `n_offsets - 1 - j`
  const double* weights;  // optional; one for each entry of that table

  static Links all(int64_t n_sources) { return {1, n_sources, nullptr, nullptr, 1}; }

  PIXVOX_SHARED bool is_table() const { return entries && !starts; }
  PIXVOX_SHARED int64_t begin(int64_t row) const { return starts ? starts[row] : 0; }
  PIXVOX_SHARED int64_t end(int64_t row) const {
    return starts ? starts[row + 1] : entries ? n_offsets : n_sources;
  }

  // Link i lies between begin(row) and end(row). Its source is -1 if it is absent.
  PIXVOX_SHARED int32_t source(int64_t row, int64_t i) const {
    if (!entries) return i;
    if (starts) return n_offsets == 1 ? entries[i] : entries[i] % static_cast<int32_t>(n_sources);
    return entries[(is_mirrored ? n_offsets - 1 - i : i) * n_rows + row];
  }
  PIXVOX_SHARED double weight(int64_t row, int64_t i) const {
    return weights[starts ? entries[i] : i * n_rows + row];
  }

  PIXVOX_SHARED int32_t count(int64_t row) const {
    if (!is_table()) return end(row) - begin(row);
    int32_t present = 0;
    for (int i = 0; i < n_offsets; ++i) present += source(row, i) >= 0;
    return present;
  }
};

// Every link of a table as a pair (input row, output row), grouped by kernel offset.
struct Pairs {
  const int32_t* starts;  // [n_offsets + 1]
  const int32_t* inputs;
  const int32_t* outputs;
  const int32_t* starts_on_host;
  int n_offsets;
};

// table[offset, q] = p for each pair (p, q), into a cleared table.
struct TabulatePairs {
  Pairs pairs;
  int64_t count;
  int32_t* table;
  int64_t length;

  PIXVOX_SHARED void element(int64_t pair) const {
    int offset = 0;
    for (int end = pairs.n_offsets; end - offset > 1;) {
      const int middle = (offset + end) / 2;
      (pairs.starts[middle] <= pair ? offset : end) = middle;
    }
    table[offset * length + pairs.outputs[pair]] = pairs.inputs[pair];
  }
};
PIXVOX_OPERATION(TabulatePairs);

}  // namespace pixvox::sparse
