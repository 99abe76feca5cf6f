#include "pixvox/sparse/tables.h"

#include <algorithm>
#include <numeric>

#include "../core/parallel.h"

namespace pixvox::sparse {
namespace {

// body(chunk, line, the chunk's first entry, the one past its last)
template <class Body>
void for_each_chunk(const Selection& selection, Body&& body) {
  const int64_t per_line = selection.chunks_per_line();
  cpu::for_each_run(selection.chunks(), 16, [&](int64_t first, int64_t last) {
    for (int64_t chunk = first; chunk < last; ++chunk) {
      const int64_t begin = chunk % per_line * Selection::chunk_length;
      body(chunk, chunk / per_line, begin,
           lesser(begin + Selection::chunk_length, selection.table.length));
    }
  });
}

}  // namespace

void run(const CountSelected& op, Cpu) {
  const Selection& selection = op.selection;
  op.chunk_starts[0] = 0;
  for_each_chunk(selection, [&](int64_t chunk, int64_t line, int64_t begin, int64_t end) {
    int32_t count = 0;
    for (int64_t i = begin; i < end; ++i) count += selection.value(line, i) >= 0;
    op.chunk_starts[chunk + 1] = count;
  });
  std::partial_sum(op.chunk_starts, op.chunk_starts + selection.chunks() + 1, op.chunk_starts);
  for (int line = 0; line <= selection.table.lines; ++line)
    op.line_starts_on_host[line] = op.line_starts[line] =
        op.chunk_starts[line * selection.chunks_per_line()];
}

void run(const ListSelected& op, Cpu) {
  for_each_chunk(op.selection, [&](int64_t chunk, int64_t line, int64_t begin, int64_t end) {
    int32_t rank = op.chunk_starts[chunk];
    for (int64_t i = begin; i < end; ++i) {
      const int32_t value = op.selection.value(line, i);
      op.put(i, value, rank);
      rank += value >= 0;
    }
  });
}

int64_t scratch_bytes(const ListEntries& op, Cpu) { return op.n_rows * sizeof(int32_t); }

void run(const ListEntries& op, Cpu) {
  const int32_t* rows = op.table.data;
  const int64_t count = op.table.lines * op.table.length;
  std::fill_n(op.starts, op.n_rows + 1, 0);
  for (int64_t entry = 0; entry < count; ++entry) op.starts[rows[entry] + 1] += rows[entry] >= 0;
  std::partial_sum(op.starts, op.starts + op.n_rows + 1, op.starts);
  int32_t* next = static_cast<int32_t*>(op.scratch);
  std::copy_n(op.starts, op.n_rows, next);
  for (int64_t entry = 0; entry < count; ++entry)
    if (rows[entry] >= 0) op.entries[next[rows[entry]]++] = entry;
}

}  // namespace pixvox::sparse
