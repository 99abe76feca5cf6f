// Sites within a grid of a given shape, where windows have padding and are clipped, as in a dense
// convolution. Such a grid's weights have the last axis running fastest, and a kernel map's offsets
// have the first. So its sites are stored with their axes reversed, and the same maps serve both.
#pragma once

#include "pixvox/sparse/links.h"
#include "pixvox/sparse/site_index.h"

namespace pixvox::sparse {

// Copies sites with the batch index still first, and the other columns in reverse order.
struct ReverseAxes {
  SiteRows from;
  int32_t* to;
  Site extents;    // of the columns of `from`
  int32_t* fault;  // optional; raised by a site outside them

  PIXVOX_SHARED void element(int64_t row, int64_t column) const {
    const int32_t value = from.data[row * from.columns + column];
    if (fault && (value < 0 || value >= extents[column])) raise_flag(fault);
    to[row * from.columns + (column ? from.columns - column : 0)] = value;
  }
};
PIXVOX_OPERATION(ReverseAxes);

// On each axis, tap t relates the fine x to the coarse y if x = y * stride - padding + t *
// dilation. The caller has checked that all of that stays within int32. Column 0 is unused.
struct PaddedWindow {
  Site size, stride, padding, dilation;
  Site extents;        // of the result
  bool is_transposed;  // the input is the coarse side
};

// Lists the result sites that each input site may reach. Along an axis only every `period`-th tap
// lands on the stride, so a kernel of 3 x 3 x 3 at stride 2 has 8 candidates, not 27.
struct ReachSites {
  SiteRows from;
  PaddedWindow window;
  Site period, tries;  // for each axis
  int per_site;        // the product of `tries`
  int32_t* to;         // [from.count * per_site, columns]
  int32_t* offsets;    // each candidate's kernel offset, or -1 if it reaches nothing

  PIXVOX_SHARED void element(int64_t candidate) const {
    const int32_t* site =
        from.data + int64_t{static_cast<int32_t>(candidate) / per_site} * from.columns;
    int32_t* reached = to + candidate * from.columns;
    int32_t rest = static_cast<int32_t>(candidate) % per_site, offset = 0, volume = 1;
    offsets[candidate] = -1;
    reached[0] = site[0];
    for (int axis = 1; axis < from.columns; ++axis) {
      const int32_t size = window.size[axis], stride = window.stride[axis],
                    dilation = window.dilation[axis];
      int32_t tap = rest % tries[axis] * period[axis], place;
      if (window.is_transposed) {
        place = site[axis] * stride - window.padding[axis] + tap * dilation;
      } else {
        const int32_t padded = site[axis] + window.padding[axis];
        const int32_t end = tap + lesser(period[axis], size - tap);
        while (tap < end && (padded - tap * dilation) % stride) ++tap;
        if (tap == end) return;
        place = (padded - tap * dilation) / stride;
      }
      if (place < 0 || place >= window.extents[axis]) return;
      reached[axis] = place;
      offset += tap * volume, volume *= size, rest /= tries[axis];
    }
    offsets[candidate] = offset;
  }
};
PIXVOX_OPERATION(ReachSites);

// InsertSites and FindFirsts for the candidates that reach something. Skipping the others, instead
// of compacting the list first, saves a wait for the device.
struct InsertReached {
  InsertSites insert;
  const int32_t* offsets;

  template <class Columns>
  PIXVOX_SHARED void element(int64_t candidate) const {
    if (offsets[candidate] >= 0) insert.element<Columns>(candidate);
  }
};
PIXVOX_OPERATION(InsertReached);

struct FindFirstReached {
  FindFirsts find;
  const int32_t* offsets;

  template <class Columns>
  PIXVOX_SHARED void element(int64_t candidate) const {
    find.is_first[candidate] = false;
    if (offsets[candidate] >= 0) find.element<Columns>(candidate);
  }
};
PIXVOX_OPERATION(FindFirstReached);

// Enters each candidate's link in a cleared table: [offset, result row] = input row, or with
// `is_by_input` the other way round, which has room for inputs that share a site.
struct LinkReached {
  int64_t count;
  int per_site;
  const int32_t *offsets, *firsts;
  const int32_t* ranks;  // the result row of each candidate that is a first
  bool is_by_input;
  int32_t* table;
  int64_t length;

  PIXVOX_SHARED void element(int64_t candidate) const {
    if (offsets[candidate] < 0) return;
    const int32_t input = static_cast<int32_t>(candidate) / per_site,
                  result = ranks[firsts[candidate]];
    table[offsets[candidate] * length + (is_by_input ? input : result)] =
        is_by_input ? result : input;
  }
};
PIXVOX_OPERATION(LinkReached);

// The table in which each row reads itself at the middle offset, and nothing else.
struct LinkCentres {
  int64_t length;
  int n_offsets;
  int32_t* table;

  PIXVOX_SHARED void element(int64_t row, int64_t offset) const {
    table[offset * length + row] = offset == n_offsets / 2 ? row : -1;
  }
};
PIXVOX_OPERATION(LinkCentres);

}  // namespace pixvox::sparse
