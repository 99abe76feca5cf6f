// A table is a kernel map in dense form: table[offset, i] is the input row that result row i reads
// at that kernel offset, or -1. A selection or a grouping of rows is a table with one offset. These
// operations turn tables into the forms that the kernels read.
#pragma once

#include "pixvox/core/matrix.h"
#include "pixvox/core/pack.h"

namespace pixvox::sparse {

struct Table {
  const int32_t* data;
  int n_offsets;
  int64_t length;

  PIXVOX_SHARED int32_t at(int64_t offset, int64_t i) const { return data[offset * length + i]; }
};

// On a GPU, the table of a 3 x 3 x 3 submanifold convolution, stored row by row without the absent
// entries. Word 0 of a row is the bit mask of the offsets that it has. The next words are their
// entries, except the centre's, which is the row itself. A row's words are spread over four planes,
// 8 words (one 32-byte sector) in each, so that a row with few neighbours touches only the first.
struct PackedTable {
  static constexpr int n_offsets = 27, centre = n_offsets / 2;
  static constexpr int plane_width = 8, planes = divide_up(n_offsets, plane_width);
  static constexpr int words_per_row = planes * plane_width + 1;

  int32_t* data;  // [planes, length, plane_width], and then each row's key for SortIntoTiles
  int64_t length;

  PIXVOX_SHARED int32_t* word(int64_t row, uint32_t i) const {
    return data + row * plane_width + i / plane_width * (length * plane_width) + i % plane_width;
  }
  PIXVOX_SHARED uint32_t* keys() const {
    return reinterpret_cast<uint32_t*>(word(0, planes * plane_width));
  }
};

struct UnpackTable {
  PackedTable packed;
  int32_t* table;
};
void run(const UnpackTable&, Gpu);

// Sets every entry to -1.
inline FillBytes clear_table(int32_t* data, int64_t count) { return {data, count * 4, 0xff}; }

// inverse[offset, table[offset, i]] = i, into a cleared table. No row may occur twice at one
// offset.
struct InvertTable {
  Table table;
  int32_t* inverse;
  int64_t inverse_length;

  PIXVOX_SHARED void element(int64_t i, int64_t offset) const {
    if (const int32_t row = table.at(offset, i); row >= 0)
      inverse[offset * inverse_length + row] = i;
  }
};
PIXVOX_OPERATION(InvertTable);

// The first and last steps of a Compaction, for a packed table. Its offsets are the segments.
struct CountPackedChunks {
  PackedTable table;
  int32_t* counts;
};
void run(const CountPackedChunks&, Gpu);

struct ListPackedChunks {
  PackedTable table;
  const int32_t* chunk_starts;
  int32_t *positions, *values;
};
void run(const ListPackedChunks&, Gpu);

// The inverse of a many-to-one table, as CSR lists: for each of `n_rows` rows, the ascending flat
// indices of the entries that hold it.
struct ListEntries {
  Table table;
  int64_t n_rows;
  int32_t* starts;   // [n_rows + 1]
  int32_t* entries;  // as many as the table has
  void* scratch;
};
PIXVOX_OPERATION_WITH_SCRATCH(ListEntries);

// A table whose result rows are sorted by which offsets they have, and cut into tiles of 32. The
// rows of a tile then lack much the same offsets, and a convolution skips those that all of them
// lack.
struct Tiles {
  static constexpr int tile_rows = 32;
  static constexpr int padding = 256;

  int32_t* order;   // [length]; the result row at each position, or -1 past the last
  uint32_t* masks;  // [words, length / tile_rows]; bit j tells if any row of the tile has offset j
  int32_t* rows;    // [n_offsets, length]; written only where the tile's bit is set
  int n_offsets;
  int64_t length;  // a multiple of `padding`

  PIXVOX_SHARED int words() const { return divide_up(n_offsets, 32); }
  PIXVOX_SHARED uint32_t& mask(int word, int64_t tile) const {
    return masks[word * (length / tile_rows) + tile];
  }
};

// The words of a map that links `count` rows to themselves: their numbers, padded to `length` as
// tiles are; each tile's mask; and where the pairs of its one offset start and end.
struct LinkToSelves {
  int32_t* words;
  int64_t count, length;

  PIXVOX_SHARED int64_t starts() const { return length + length / Tiles::tile_rows; }
  PIXVOX_SHARED void element(int64_t i) const {
    words[i] = i < length     ? (i < count ? i : -1)
               : i < starts() ? (i - length) * Tiles::tile_rows < count
                              : (i - starts()) * count;
  }
};
PIXVOX_OPERATION(LinkToSelves);

// Only the GPU's kernels work in tiles.
struct SortIntoTiles {
  static constexpr int key_bits = 27;

  Table table;
  const int32_t* key_bit_of_offset;  // the rarer an offset, the higher its bit should be
  PackedTable packed;                // optional, in place of those and of the table's data
  Tiles tiles;
  void* scratch;

  PIXVOX_SHARED int used_bits() const { return lesser(table.n_offsets, key_bits); }

  // The sort key: the rank of a row's offset bits in the Gray code, in which neighbours differ by
  // one offset. It is complemented so that rows with the rarest offsets go first, and the last
  // blocks of a convolution tend to be short ones.
  static PIXVOX_SHARED uint32_t key_for(uint32_t bits, int used_bits) {
    for (int shift = 1; shift < 32; shift *= 2) bits ^= bits >> shift;
    return ~bits & ((1u << used_bits) - 1);
  }
};
int64_t scratch_bytes(const SortIntoTiles&, Gpu);
void run(const SortIntoTiles&, Gpu);

}  // namespace pixvox::sparse
