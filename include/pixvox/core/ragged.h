// Ragged batches: segments of different lengths, stored one after another in one array of rows.
#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox {

// An array of int32 or int64.
struct Integers {
  void* data;
  bool is_wide;

  PIXVOX_SHARED int64_t operator[](int64_t i) const {
    return is_wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
  PIXVOX_SHARED void set(int64_t i, int64_t value) const {
    if (is_wide) {
      static_cast<int64_t*>(data)[i] = value;
    } else {
      static_cast<int32_t*>(data)[i] = value;
    }
  }
};

// Binary search for the first index below `count` that is not `is_before`, or else `count`.
template <class IsBefore>
PIXVOX_SHARED int64_t partition_point(int64_t count, IsBefore is_before) {
  int64_t low = 0;
  for (int64_t high = count; low < high;) {
    const int64_t middle = (low + high) / 2;
    is_before(middle) ? low = middle + 1 : high = middle;
  }
  return low;
}

struct RowRange {
  int64_t begin, end;
};

// Segment i is rows [offsets[i], offsets[i + 1]). The offsets are the user's, and may be invalid.
struct Ragged {
  Integers offsets;  // absent for a single segment that owns all rows
  int64_t segments;
  int64_t capacity;  // the number of rows, of which some may belong to no segment

  PIXVOX_SHARED bool holds(RowRange rows) const {
    return 0 <= rows.begin && rows.begin <= rows.end && rows.end <= capacity;
  }

  // False if the segment's offsets decrease or overrun. Only on the CPU are such offsets refused
  // beforehand, since reading a GPU's would mean waiting for it.
  PIXVOX_SHARED bool is_valid(int64_t segment) const {
    return !offsets.data || holds({offsets[segment], offsets[segment + 1]});
  }

  PIXVOX_SHARED bool is_valid() const {
    for (int64_t segment = 0; segment < segments; ++segment)
      if (!is_valid(segment)) return false;
    return true;
  }

  // Empty if the segment is invalid.
  PIXVOX_SHARED RowRange rows_of(int64_t segment) const {
    if (!offsets.data) return {0, capacity};
    const RowRange rows{offsets[segment], offsets[segment + 1]};
    return holds(rows) ? rows : RowRange{};
  }

  // `segments` for a row that belongs to none.
  PIXVOX_SHARED int64_t segment_of(int64_t row) const {
    if (!offsets.data) return 0;
    const int64_t segment =
        partition_point(segments, [&](int64_t i) { return offsets[i + 1] <= row; });
    const RowRange rows = segment < segments ? rows_of(segment) : RowRange{};
    return rows.begin <= row && row < rows.end ? segment : segments;
  }
};

}  // namespace pixvox
