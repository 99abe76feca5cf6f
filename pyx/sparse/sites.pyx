cimport cython
from libcpp.string cimport string
from libcpp.vector cimport vector

from cpp cimport core as cpp
from cpp cimport sparse

cdef dict BATCH_COLUMNS = {
    "none": <int>sparse.BatchColumn.none,
    "rounded": <int>sparse.BatchColumn.rounded,
    "prepended": <int>sparse.BatchColumn.prepended,
}


@cython.final
cdef class Offsets:
    """A kernel's offsets, from an int32 array ``(volume, dimension)``."""

    cdef sparse.Offsets native
    cdef readonly bytes signature

    def __init__(self, offsets):
        rows = _numpy().insert(offsets, 0, 0, axis=1)
        self.native.values, self.native.volume = rows.ravel().tolist(), len(rows)
        self.signature = rows.tobytes()


cdef Offsets no_offset(int columns):
    cdef Offsets zero = Offsets.__new__(Offsets)
    zero.native.values.resize(columns)
    zero.native.volume = 1
    return zero


cdef Sites wrap_sites(const sparse.SiteList& native, like):
    cdef Sites sites = Sites.__new__(Sites)
    sites.native, sites.like = native, like
    return sites


cdef object stand_in(Frame frame):
    """A small array of the frame's type and device, which keeps nothing large alive."""
    frame.make((1,), cpp.DType.i32)
    return frame.finish()[0]


cdef Array point_rows(points, str name, int added):
    cdef Array array = import_array(points, name)
    require_shape(array, name, ("rows", "columns"))
    if not 0 < array.shape[1] <= sparse.max_columns - added:
        raise ArgumentError(
            f"{name} has shape {array.shape}; expected 1 to {sparse.max_columns - added} columns"
        )
    return array


def _sites_of_map(coordinates, tuple tensor_stride not None):
    cdef Sites sites = Sites.from_coordinates(coordinates).distinct(tensor_stride)[0]
    sites.tensor_stride = tensor_stride
    return sites


@cython.final
cdef class Sites:
    """Rows of int32 coordinates on a device. Results come in the array type of `like`."""

    cdef sparse.SiteList native
    cdef readonly object like
    # Set once they are a map's.
    cdef tuple tensor_stride

    def __init__(self):
        raise ArgumentTypeError("Sites has no constructor; use Sites.from_coordinates")

    def __dealloc__(self):
        cdef sparse.SiteList none
        with nogil:
            self.native = none

    @staticmethod
    def from_coordinates(coordinates, str name="coordinates"):
        cdef Array array = point_rows(coordinates, name, 0)
        if is_floating(array.native.view.dtype) or array.native.view.dtype == cpp.DType.boolean:
            raise ArgumentTypeError(
                f"{name} is {array.dtype}; expected integers (pixvox.sparse.voxelize takes points)"
            )
        if array.native.view.dtype != cpp.DType.i32:
            return Sites.from_points(coordinates, name)
        cdef Frame frame = open_frame(coordinates, array, name)
        cdef sparse.SiteList made
        with nogil:
            made = sparse.SiteList.from_int32(frame.first, frame.call.get().scratch())
        return wrap_sites(made, stand_in(frame))

    @staticmethod
    def from_points(points, str name, sizes=None, batch_column="none", batch_indices=None):
        cdef sparse.BatchColumn kind = <sparse.BatchColumn><int>BATCH_COLUMNS[batch_column]
        cdef Array array = point_rows(points, name, batch_column == "prepended"), indices
        cdef Frame frame = open_frame(points, array, name)
        cdef vector[double] divisors = sizes or (1,) * array.shape[1]
        cdef string called = name
        cdef cpp.Array batch
        if batch_indices is not None:
            indices = import_array(batch_indices, "batch_indices")
            if is_floating(indices.native.view.dtype):
                raise ArgumentTypeError(f"batch_indices is {indices.dtype}; expected integers")
            batch = frame.read(indices, "batch_indices", array.shape[:1], indices.native.view.dtype)
        cdef sparse.SiteList made
        with nogil:
            made = sparse.SiteList.from_points(
                frame.first, called, divisors, kind, batch, frame.call.get().scratch()
            )
        return wrap_sites(made, stand_in(frame))

    @staticmethod
    def from_dense(dense, bint keeps_zeros):
        cdef Frame frame = open_frame(dense, import_array(dense, "dense"), "dense")
        if frame.first.view.ndim < 3:
            raise ArgumentError(
                f"dense has shape {tuple(frame.first.shape())}; expected (batch, channels, axes...)"
            )
        cdef sparse.SiteList made
        with nogil:
            made = sparse.SiteList.from_dense(frame.first, keeps_zeros, frame.call.get().scratch())
        return wrap_sites(made, stand_in(frame))

    @staticmethod
    def joined(parts):
        cdef Frame frame = (<Sites?>parts[0]).open()
        cdef vector[sparse.SiteList] lists
        cdef Sites part
        for part in parts:
            lists.push_back(part.native)
        cdef sparse.SiteList made
        with nogil:
            made = sparse.SiteList.joined(lists, frame.call.get().scratch())
        return wrap_sites(made, frame.like)

    def __reduce__(self):
        return _sites_of_map, (self.coordinates(), self.tensor_stride)

    def __len__(self):
        return self.native.count()

    @property
    def columns(self):
        return self.native.columns()

    @property
    def device(self):
        return self.native.coordinates().device().name()

    def check(self):
        """Raise now any fault that was found in making these."""
        cdef Frame frame = self.open()
        with nogil:
            self.native.check(frame.call.get().scratch())

    def coordinates(self):
        self.check()
        cdef Frame frame = self.open()
        frame.make_copy(self.native.coordinates())
        return frame.finish()[0]

    def row_numbers(self, RowMap links, like):
        """Return the table of a map from `distinct`; where that gave None, 0, 1, 2, ..."""
        if links is not None:
            return links.table(like)
        return copy_beside(_numpy().arange(len(self), dtype=_numpy().int32), like)

    def bounds(self):
        """Return the least and the greatest value of each column."""
        cdef Frame frame = self.open()
        cdef sparse.Words bounds
        with nogil:
            bounds = self.native.bounds(frame.call.get().scratch())
        cdef tuple both = tuple(bounds)
        return both[:self.columns], both[self.columns:]

    def snapped(self, tuple strides):
        """A stride of 0 makes its axis one cell."""
        cdef Frame frame = self.open()
        cdef sparse.Words words = (1, *strides)
        cdef sparse.SiteList made
        with nogil:
            made = self.native.snapped(words, frame.call.get().scratch())
        return wrap_sites(made, self.like)

    def spread(self, Offsets offsets not None, lattice=None):
        cdef Frame frame = self.open()
        cdef sparse.Words words = () if lattice is None else (1, *lattice)
        cdef sparse.SiteList made
        with nogil:
            made = self.native.spread(offsets.native, words, frame.call.get().scratch())
        return wrap_sites(made, self.like)

    def selected(self, mask):
        """Return the sites that `mask` keeps, and the map to them."""
        cdef Array array = import_array(mask, "mask")
        if array.native.view.dtype not in (cpp.DType.boolean, cpp.DType.u8):
            raise ArgumentTypeError(f"mask is {array.dtype}; expected bool or uint8")
        require_shape(array, "mask", (self.native.count(),))
        cdef Frame frame = self.open()
        cdef cpp.Array taken = frame.take(array, "mask")
        cdef sparse.Subset subset
        with nogil:
            subset = self.native.selected(taken, frame.call.get().scratch())
        return wrap_sites(subset.sites, self.like), wrap_row_map(subset.kept, frame.stream.device)

    def distinct(self, tuple tensor_stride=(1,), bint expects_repeats=False):
        """Return first occurrences, the map to them and the map back.

        Unless repeats are expected, both maps are None if there are none.
        """
        cdef Frame frame = self.open()
        cdef int shift = min([max(t & -t, 1).bit_length() - 1 for t in tensor_stride])
        cdef sparse.Subset subset
        with nogil:
            subset = self.native.distinct(shift, expects_repeats, frame.call.get().scratch())
        return (
            wrap_sites(subset.sites, self.like),
            wrap_row_map(subset.kept, frame.stream.device),
            wrap_row_map(subset.owners, frame.stream.device),
        )

    cdef Frame open(self):
        # `like` is a result of pixvox's own, so it needs none of an argument's checks.
        return open_frame(self.like, import_result(self.like), "like")

    cdef Frame open_with(self, Sites other, str name):
        if other.native.columns() != self.native.columns():
            raise ArgumentError(f"{name} has {other.columns} columns; expected {self.columns}")
        if other.device != self.device:
            raise ArgumentError(f"{name} is on {other.device}; expected {self.device}")
        return self.open()

    def find(self, Sites anchors not None, Offsets offsets=None):
        """These sites are distinct. Link each anchor to those at its offsets, or at itself."""
        cdef Frame frame = self.open_with(anchors, "points")
        offsets = offsets or no_offset(self.native.columns())
        cdef sparse.RowMap found
        with nogil:
            found = self.native.find(anchors.native, offsets.native, frame.call.get().scratch())
        return wrap_row_map(found, frame.stream.device)

    def find_corners(self, points, Sites cells not None, Offsets corners not None, tuple strides):
        cdef Frame frame = self.open_with(cells, "points")
        cdef Array array = import_array(points, "points")
        require_shape(array, "points", (len(cells), cells.columns))
        cdef cpp.Array taken = frame.take(array, "points")
        cdef sparse.Words words = (1, *strides)
        cdef sparse.RowMap found
        with nogil:
            found = self.native.find_corners(
                taken, cells.native, corners.native, words, frame.call.get().scratch()
            )
        return wrap_row_map(found, frame.stream.device)

    def find_windows(
        self, Sites rows not None, tuple lattice, Offsets candidates not None, low, high, step
    ):
        """These sites lie on the lattice. Link each of `rows` to those whose window holds it."""
        cdef Sites cells = rows.snapped(lattice)
        cdef Frame frame = self.open_with(rows, "the input")
        cdef sparse.Words lows = (0, *low), highs = (0, *high), steps = (1, *step)
        cdef sparse.RowMap found
        with nogil:
            found = self.native.find_windows(
                rows.native, cells.native, candidates.native, lows, highs, steps,
                frame.call.get().scratch(),
            )
        return wrap_row_map(found, frame.stream.device)

    def equals(self, Sites other not None):
        """Tell whether two lists of distinct sites hold the same ones, in any order."""
        return other is self or (
            len(other) == len(self) == len(Sites.joined([self, other]).distinct()[0])
        )

    def copy_dense(self, Frame frame, tuple shape, tuple origin, tuple steps, bint to_dense):
        """From rows to a dense array of `shape`, or back. The sites lie within it."""
        cdef Array source = frame.inputs[0]
        name = "features" if to_dense else "dense"
        require_shape(source, name, (self.native.count(), shape[1]) if to_dense else shape)
        require_device(source, name, self.native.coordinates().device())
        cdef cpp.Array rows = frame.take(source, name), dense = frame.result(0)
        cdef sparse.Words start = (0, *origin), step = (1, *steps)
        if not to_dense:
            rows, dense = dense, rows
        with nogil:
            sparse.copy_dense(
                self.native, rows, dense, start, step, to_dense, frame.call.get().scratch()
            )
