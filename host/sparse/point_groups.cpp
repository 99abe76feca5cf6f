#include "pixvox/sparse/site_list.h"

namespace pixvox::sparse {

Subset SiteList::from_range(const Array& points, const CellRange& range, Scratch scratch) {
  const SiteList cells(points.view.shape[0], range.axes, scratch);
  const Array is_inside = scratch.take_array({cells.count()}, DType::u8, "the points' voxels");
  scratch.launch(LocatePoints{{scratch.use(points), points.view.dtype},
                              cells.count(),
                              points.view.shape[1],
                              range,
                              cells.data(scratch),
                              scratch.use<uint8_t>(is_inside)});
  return cells.selected(is_inside, scratch);
}

void fill_groups(const Array& points, const Subset& inside, const Subset& voxels,
                 bool pads_with_mean, const PointGroups& out, Scratch scratch) {
  const int64_t n_voxels = out.points.view.shape[0];
  scratch.launch(
      NumberPoints{points.view.shape[0], n_voxels, inside.kept.reversed().table(scratch).data,
                   voxels.owners.table(scratch).data, scratch.use<int32_t>(out.voxel_of_point)});
  if (n_voxels == 0) return;
  copy(voxels.sites.coordinates().slice(0, n_voxels), out.coordinates, scratch.stream());
  const Links lists = voxels.owners.reversed().links(scratch);
  scratch.launch(FillGroups{{scratch.use(points), points.view.dtype},
                            points.view.shape[1],
                            inside.kept.table(scratch).data,
                            lists.starts,
                            lists.entries,
                            n_voxels,
                            out.points.view.shape[1],
                            pads_with_mean,
                            scratch.use<float>(out.points),
                            scratch.use<int32_t>(out.counts)});
}

}  // namespace pixvox::sparse
