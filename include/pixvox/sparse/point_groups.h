// Voxels that keep their points side by side, up to a limit, as lidar detectors take them.
#pragma once

#include "pixvox/sparse/sites.h"

namespace pixvox::sparse {

// A box of cells over the first `axes` columns of the points.
struct CellRange {
  int axes;
  float low[max_columns], sizes[max_columns];
  Site extents;
};

// cell = floor((point - low) / size), in f32. NaN is not inside.
struct LocatePoints {
  Numbers points;
  int64_t count, width;
  CellRange range;
  int32_t* cells;  // [count, axes]
  uint8_t* is_inside;

  PIXVOX_SHARED void element(int64_t point) const {
    bool is_kept = true;
    for (int axis = 0; axis < range.axes; ++axis) {
      const float position = points[point * width + axis];
      const double cell = floorf((position - range.low[axis]) / range.sizes[axis]);
      is_kept &= cell >= 0 && cell < range.extents[axis];
      cells[point * range.axes + axis] = is_kept ? static_cast<int32_t>(cell) : 0;
    }
    is_inside[point] = is_kept;
  }
};
PIXVOX_OPERATION(LocatePoints);

// Copies each voxel's earliest points to its slots. A thread takes one column of one voxel.
struct FillGroups {
  Numbers points;
  int64_t width;
  const int32_t* inside;            // the points within the range
  const int32_t *starts, *entries;  // each voxel's places in `inside`, as CSR lists
  int64_t n_voxels, slots;
  bool pads_with_mean;
  float* groups;  // [n_voxels, slots, width]
  int32_t* counts;

  PIXVOX_SHARED void element(int64_t voxel, int64_t column) const {
    const int64_t count = lesser<int64_t>(starts[voxel + 1] - starts[voxel], slots);
    float* out = groups + voxel * slots * width + column;
    float sum = 0;
    for (int64_t slot = 0; slot < count; ++slot) {
      const float value = points[inside[entries[starts[voxel] + slot]] * width + column];
      out[slot * width] = value, sum += value;
    }
    const float padding = pads_with_mean ? sum / count : 0;
    for (int64_t slot = count; slot < slots; ++slot) out[slot * width] = padding;
    if (column == 0) counts[voxel] = count;
  }
};
PIXVOX_OPERATION(FillGroups);

// Each point's voxel, or -1 if the point is outside the range or its voxel is past the limit.
struct NumberPoints {
  int64_t count, n_voxels;
  const int32_t* ranks;   // each point's place among those inside, or -1
  const int32_t* owners;  // the voxel at each of those places
  int32_t* voxels;

  PIXVOX_SHARED void element(int64_t point) const {
    const int32_t voxel = ranks[point] < 0 ? -1 : owners[ranks[point]];
    voxels[point] = voxel < n_voxels ? voxel : -1;
  }
};
PIXVOX_OPERATION(NumberPoints);

}  // namespace pixvox::sparse
