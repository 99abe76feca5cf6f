// Sites on a device, with the hash index that finds them. A coordinate map is one whose sites are
// distinct.
#pragma once

#include "pixvox/sparse/bounded.h"
#include "pixvox/sparse/dense.h"
#include "pixvox/sparse/point_groups.h"
#include "pixvox/sparse/row_map.h"
#include "pixvox/sparse/site_index.h"

namespace pixvox::sparse {

using Words = std::vector<int32_t>;

Site site_of(const Words& values);

// A kernel's offsets, with a 0 in front of each for the batch index.
struct Offsets {
  Words values;  // [volume, columns]
  int volume;
};

struct Subset;

// A submanifold kernel on rows that may share a site, as two kernel maps whose results are added.
struct SplitKernel {
  RowMap around;  // gives each site its neighbours' first rows, and nothing at the centre
  RowMap centre;  // gives each row itself
};

// Immutable; copies share the data. If the device finds an invalid value while making one, the next
// call on it raises the error, so that checking can share a read-back with that call.
class SiteList {
 public:
  SiteList() = default;

  // `name` is what the user calls the points. `sizes` has an entry for each of their columns.
  static SiteList from_points(const Array& points, const std::string& name,
                              const std::vector<double>& sizes, BatchColumn batch_column,
                              const Array& batch_indices, Scratch scratch);
  // `coordinates` is contiguous.
  static SiteList from_int32(const Array& coordinates, Scratch scratch);
  static SiteList joined(const std::vector<SiteList>& lists, Scratch scratch);
  // The cells of an array [batch, channels, axes...] that are not all zero, or all of them.
  static SiteList from_dense(const Array& dense, bool keeps_zeros, Scratch scratch);
  // Contiguous int32 rows, which must lie within `extents`. Their axes are stored reversed.
  static SiteList from_bounded(const Array& coordinates, const Words& extents,
                               const std::string& name, Scratch scratch);
  // The cells of the points that lie within a range, and the map to those points.
  static Subset from_range(const Array& points, const CellRange& range, Scratch scratch);

  const Array& coordinates() const;
  int64_t count() const { return coordinates().view.shape[0]; }
  int columns() const { return coordinates().view.shape[1]; }
  SiteRows rows(Scratch scratch) const;
  void check(Scratch scratch) const;

  // `strides` and `lattice` have an entry for each column. The lattice may be empty.
  SiteList snapped(const Words& strides, Scratch scratch) const;
  SiteList spread(const Offsets& offsets, const Words& lattice, Scratch scratch) const;
  SiteList with_axes_reversed(Scratch scratch) const;
  // The distinct sites that a window reaches, in order of first occurrence. `kept` is the kernel
  // map to them; if these sites may repeat, it is CSR lists, which serve pooling alone.
  Subset reached(const PaddedWindow& window, const Offsets& offsets, Scratch scratch) const;
  Subset selected(const Array& mask, Scratch scratch) const;
  // First occurrences, in order. `shift` is SiteIndex's. `expects_repeats` saves a read-back if
  // there are some, and costs a pass if there are none.
  Subset distinct(int shift, bool expects_repeats, Scratch scratch) const;

  // table[j, i] = the row here of queries[i] + offsets[j], or -1.
  RowMap find(const SiteList& queries, const Offsets& offsets, Scratch scratch) const;
  // `sites` are these without their repeats, and the kernel is odd.
  SplitKernel find_around(const SiteList& sites, const Offsets& offsets, Scratch scratch) const;
  // As `find`, for the corners of the points' `cells`, with multilinear weights.
  RowMap find_corners(const Array& points, const SiteList& cells, const Offsets& corners,
                      const Words& strides, Scratch scratch) const;
  // For each of `rows`, the sites here whose pooling window holds it (see TrimToWindows). Only the
  // sites at its entry of `cells` plus each of `candidates` are tried.
  RowMap find_windows(const SiteList& rows, const SiteList& cells, const Offsets& candidates,
                      const Words& low, const Words& high, const Words& step,
                      Scratch scratch) const;
  // The least value of each column, then the greatest.
  Words bounds(Scratch scratch) const;

 private:
  struct State;
  SiteList(int64_t count, int columns, Scratch scratch);
  SiteList(const Array& coordinates, int shift, bool is_distinct);
  bool is_distinct() const;
  int32_t* data(Scratch scratch) const;
  int32_t* watch_for(std::string fault, Scratch scratch);
  SiteIndex index(Scratch scratch, int32_t* has_duplicates = nullptr) const;
  RowMap::Parts look_up(const SiteList& queries, const Offsets& offsets, Scratch scratch) const;

  std::shared_ptr<State> state_;
};

// Neither map exists if `distinct` checked for duplicates first, and found none.
struct Subset {
  SiteList sites;
  RowMap kept;    // gives each new row an old one
  RowMap owners;  // after `distinct`, gives each old row the new one that equals it
};

struct PointGroups {
  Array points, coordinates, counts, voxel_of_point;
};

// `inside` is from `from_range`, and `voxels` its distinct sites. `out` has room for the first few.
void fill_groups(const Array& points, const Subset& inside, const Subset& voxels,
                 bool pads_with_mean, const PointGroups& out, Scratch scratch);

void copy_dense(const SiteList& sites, const Array& features, const Array& dense,
                const Words& origin, const Words& steps, bool to_dense, Scratch scratch);

}  // namespace pixvox::sparse
