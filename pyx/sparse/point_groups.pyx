from cpp cimport core as cpp
from cpp cimport sparse


def group_points(points, low, sizes, tuple extents, max_voxels, max_points, bint pads_with_mean):
    """Return the fields of `PointGroups`. The caller has checked all but the points."""
    cdef Array array = import_array(points, "points")
    require_shape(array, "points", ("rows", "columns"))
    if not 0 < len(extents) <= min(array.shape[1], sparse.max_columns):
        raise ArgumentError(
            f"points has shape {array.shape}; expected at least {len(extents)} columns"
        )
    cdef Frame frame = open_frame(points, array, "points")
    cdef sparse.CellRange cells
    cells.axes, cells.extents = len(extents), sparse.site_of(extents)
    for axis in range(cells.axes):
        cells.low[axis], cells.sizes[axis] = low[axis], sizes[axis]
    cdef sparse.Subset inside, voxels
    with nogil:
        inside = sparse.SiteList.from_range(frame.first, cells, frame.call.get().scratch())
        voxels = inside.sites.distinct(0, True, frame.call.get().scratch())
    count = min(voxels.sites.count(), max_voxels)
    cdef sparse.PointGroups out
    out.points = frame.make((count, max_points, array.shape[1]), cpp.DType.f32)
    out.coordinates = frame.make((count, cells.axes), cpp.DType.i32)
    out.counts = frame.make((count,), cpp.DType.i32)
    out.voxel_of_point = frame.make(array.shape[:1], cpp.DType.i32)
    with nogil:
        sparse.fill_groups(
            frame.first, inside, voxels, pads_with_mean, out, frame.call.get().scratch()
        )
    return frame.finish()
