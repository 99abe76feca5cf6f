# Sites within a grid of a given shape. They are stored with their axes reversed; see bounded.h.
from cpp cimport core as cpp
from cpp cimport sparse
from libcpp.string cimport string


def bounded_sites(coordinates, tuple extents, str name):
    """A row outside `extents` is an error at the next call on the result."""
    cdef Array array = point_rows(coordinates, name, 0)
    require_shape(array, name, ("rows", len(extents)))
    if array.native.view.dtype != cpp.DType.i32:
        coordinates = Sites.from_coordinates(coordinates, name).coordinates()
        array = import_array(coordinates, name)
    cdef Frame frame = open_frame(coordinates, array, name)
    cdef sparse.Words words = extents
    cdef string called = name
    cdef sparse.SiteList made
    with nogil:
        made = sparse.SiteList.from_bounded(frame.first, words, called, frame.call.get().scratch())
    return wrap_sites(made, stand_in(frame))


def with_axes_reversed(Sites sites not None):
    cdef Frame frame = sites.open()
    cdef sparse.SiteList made
    with nogil:
        made = sites.native.with_axes_reversed(frame.call.get().scratch())
    return wrap_sites(made, sites.like)


def reached_sites(
    Sites sites not None, Offsets offsets not None, tuple size, tuple stride, tuple padding,
    tuple dilation, tuple extents, bint is_transposed,
):
    """Return the sites within `extents` that a padded window reaches, and the links to them."""
    cdef Frame frame = sites.open()
    cdef sparse.PaddedWindow window
    window.size, window.stride = sparse.site_of((1, *size)), sparse.site_of((1, *stride))
    window.padding = sparse.site_of((0, *padding))
    window.dilation = sparse.site_of((1, *dilation))
    window.extents, window.is_transposed = sparse.site_of((0, *extents)), is_transposed
    cdef sparse.Subset found
    with nogil:
        found = sites.native.reached(window, offsets.native, frame.call.get().scratch())
    return wrap_sites(found.sites, sites.like), wrap_row_map(found.kept, frame.stream.device)


def links_around(Sites rows not None, Sites sites not None, Offsets offsets not None):
    """Return the links from `rows` to their distinct `sites` off the centre, and those at it."""
    cdef Frame frame = rows.open_with(sites, "sites")
    cdef sparse.SplitKernel found
    with nogil:
        found = rows.native.find_around(sites.native, offsets.native, frame.call.get().scratch())
    return (
        wrap_row_map(found.around, frame.stream.device),
        wrap_row_map(found.centre, frame.stream.device),
    )
