#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox::sparse {

// For each row of a result, the rows of an input that feed it. There are three forms:
// a table (`entries` alone), lists (`starts` too), and one list of all input rows (neither).
struct Links {
  int64_t n_rows;
  int64_t n_sources;
  const int32_t* entries;
  const int32_t* starts;
  int lines;              // of the table, or of the table whose entry numbers the lists hold
  bool is_mirrored;       // offset j is the table's line `lines - 1 - j`
  const double* weights;  // optional; one for each entry of that table

  static Links all(int64_t n_sources) { return {1, n_sources, nullptr, nullptr, 1}; }

  PIXVOX_SHARED bool is_table() const { return entries && !starts; }
  PIXVOX_SHARED int64_t begin(int64_t row) const { return starts ? starts[row] : 0; }
  PIXVOX_SHARED int64_t end(int64_t row) const {
    return starts ? starts[row + 1] : entries ? lines : n_sources;
  }

  // Link i lies between begin(row) and end(row). Its source is -1 if it is absent.
  PIXVOX_SHARED int32_t source(int64_t row, int64_t i) const {
    if (!entries) return i;
    if (starts) return lines == 1 ? entries[i] : entries[i] % static_cast<int32_t>(n_sources);
    return entries[(is_mirrored ? lines - 1 - i : i) * n_rows + row];
  }
  PIXVOX_SHARED double weight(int64_t row, int64_t i) const {
    return weights[starts ? entries[i] : i * n_rows + row];
  }

  PIXVOX_SHARED int32_t count(int64_t row) const {
    if (!is_table()) return end(row) - begin(row);
    int32_t present = 0;
    for (int i = 0; i < lines; ++i) present += source(row, i) >= 0;
    return present;
  }
};

// Every link of a table, offset by offset.
struct Pairs {
  const int32_t* starts;  // [lines + 1]
  const int32_t* inputs;
  const int32_t* outputs;
  const int32_t* starts_on_host;
  int lines;
};

}  // namespace pixvox::sparse
