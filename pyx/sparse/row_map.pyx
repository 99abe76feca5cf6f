cimport cython

from cpp cimport core as cpp
from cpp cimport sparse

import math

cdef dict REDUCTIONS = {
    "sum": <int>sparse.Reduction.sum,
    "mean": <int>sparse.Reduction.mean,
    "max": <int>sparse.Reduction.max,
}
cdef dict NONLINEARITIES = {
    "none": <int>sparse.Nonlinearity.none,
    "relu": <int>sparse.Nonlinearity.relu,
    "leaky_relu": <int>sparse.Nonlinearity.leaky_relu,
    "elu": <int>sparse.Nonlinearity.elu,
    "gelu": <int>sparse.Nonlinearity.gelu,
    "silu": <int>sparse.Nonlinearity.silu,
    "sigmoid": <int>sparse.Nonlinearity.sigmoid,
    "tanh": <int>sparse.Nonlinearity.tanh,
    "softplus": <int>sparse.Nonlinearity.softplus,
}

cdef enum:
    MAX_CHANNELS = 1 << 16


cdef RowMap wrap_row_map(const sparse.RowMap& native, cpp.Device device):
    if not native.exists():
        return None
    cdef RowMap wrapped = RowMap.__new__(RowMap)
    wrapped.native, wrapped.device = native, device
    return wrapped


cdef sparse.Reduction reduction_of(mode) except *:
    return <sparse.Reduction><int>REDUCTIONS[mode]


cdef sparse.Nonlinearity nonlinearity_of(kind) except *:
    return <sparse.Nonlinearity><int>NONLINEARITIES[kind]


cdef cpp.Array read_bias(Frame frame, bias, channels, cpp.DType dtype) except *:
    """A row ``(1, channels)`` is as good as a vector."""
    is_row = bias is not None and import_array(bias, "bias").native.view.ndim == 2
    return frame.read(bias, "bias", (1, channels) if is_row else (channels,), dtype)


@cython.final
cdef class RowMap:
    """Which rows of an input feed which rows of a result, and the passes along those links."""

    cdef sparse.RowMap native
    cdef cpp.Device device

    def __init__(self):
        raise ArgumentTypeError("a RowMap is found, not made; see pixvox.sparse.maps")

    def __dealloc__(self):
        cdef sparse.RowMap none
        with nogil:
            self.native = none

    cdef void take(self, Frame frame, Array features, str name, rows) except *:
        require_device(features, name, self.device)
        take_features(frame, features, name, rows)

    cdef void require_single(self, str name) except *:
        if self.native.n_offsets() != 1 or not self.native.is_table():
            raise ArgumentError(f"{name} may give a row several links; expected at most one")

    @property
    def n_inputs(self):
        return self.native.n_in()

    @property
    def n_outputs(self):
        return self.native.n_out()

    @staticmethod
    def identity(like):
        """Link each row of the array `like` to itself, as a kernel map of one offset."""
        cdef Array array = import_array(like, "like", True, True)
        require_shape(array, "like", ("rows", "channels"))
        cdef Frame frame = begin_frame(like, array)
        cdef sparse.RowMap made
        with nogil:
            made = sparse.RowMap.identity(array.native.view.shape[0], frame.call.get().scratch())
        return wrap_row_map(made, frame.stream.device)

    def reversed(self):
        return wrap_row_map(self.native.reversed(), self.device)

    def table(self, like):
        """Return the input row of each result row, or -1, for a map of one offset."""
        self.require_single("the map")
        cdef Frame frame = frame_beside(like)
        cdef cpp.Array table
        with nogil:
            table = self.native.entries(frame.call.get().scratch())
        cdef cpp.Array result = frame.make((self.native.n_out(),), cpp.DType.i32)
        with nogil:
            cpp.copy(table, result, frame.stream)
        return frame.finish()[0]

    def lists(self, like):
        """Return the input rows of all result rows in turn, and where each one's start."""
        if self.native.is_table():
            raise ArgumentError("the map is a table; expected a many-to-one map, reversed")
        cdef Frame frame = frame_beside(like)
        cdef cpp.Array entries
        cdef sparse.Words starts
        with nogil:
            entries = self.native.entries(frame.call.get().scratch())
            starts = sparse.read_back(
                self.native.list_starts(frame.call.get().scratch()), frame.call.get().scratch()
            )
        frame.make_copy(entries)
        return frame.finish()[0], starts

    def pairs(self, like):
        """Return input rows and result rows, offset by offset, and where each offset starts."""
        cdef Frame frame = frame_beside(like)
        cdef sparse.PairLists lists
        with nogil:
            lists = self.native.pair_lists(frame.call.get().scratch())
        frame.make_copy(lists.inputs)
        frame.make_copy(lists.outputs)
        return *frame.finish(), lists.starts_on_host

    def weights(self, like):
        """Return the links' weights, float64 ``(offsets, points)``, for an interpolation's map."""
        if self.native.weights().storage.get() == NULL:
            raise ArgumentError("the map has no weights; expected one from Points.corner_links")
        cdef Frame frame = frame_beside(like)
        frame.make_copy(self.native.weights())
        return frame.finish()[0]

    def prepare(self, like, bint for_training):
        """Build now what the first convolution would."""
        cdef Frame frame = frame_beside(like)
        with nogil:
            self.native.tiles(frame.call.get().scratch())
            if for_training:
                self.native.pair_lists(frame.call.get().scratch())

    def gather(self, Frame frame):
        """For a table of one offset, and rows of any shape and dtype."""
        cdef Array rows = frame.inputs[0]
        self.require_single("links")
        require_shape(rows, "features", (self.native.n_in(), *rows.shape[1:]))
        require_device(rows, "features", self.device)
        cdef cpp.Array taken = frame.take(rows, "features"), out = frame.result(0)
        with nogil:
            sparse.gather(self.native, taken, out, frame.call.get().scratch())

    def merge_labels(self, RowMap owners not None, labels, mixed):
        """On the map of first occurrences. `mixed` is the bits of the label for a disagreement."""
        cdef Array array = import_array(labels, "labels")
        require_shape(array, "labels", (self.native.n_in(), *(1,) * (array.native.view.ndim - 1)))
        require_device(array, "labels", self.device)
        cdef Frame frame = open_frame(labels, array, "labels")
        cdef cpp.Array out = frame.make(
            (self.native.n_out(), *array.shape[1:]), array.native.view.dtype
        )
        cdef unsigned long long bits = mixed
        with nogil:
            sparse.merge_labels(
                self.native, owners.native, frame.first, bits, out, frame.call.get().scratch()
            )
        return frame.finish()[0]

    def reduce(self, Frame frame, mode):
        features = frame.inputs[0]
        cdef sparse.Reduction reduction = reduction_of(mode)
        self.take(frame, features, "features", self.native.n_in())
        cdef cpp.Array out = frame.result(0), winners = frame.result(1)
        with nogil:
            sparse.reduce(
                self.native, reduction, frame.first, out, winners, frame.call.get().scratch()
            )

    def reduce_backward(self, Frame frame, mode):
        gradient, winners = frame.inputs
        cdef sparse.Reduction reduction = reduction_of(mode)
        self.take(frame, gradient, "the gradient", self.native.n_out())
        cdef cpp.Array chosen = frame.read(
            winners, "winners", (self.native.n_out(), channels_of(frame)), cpp.DType.i32
        )
        cdef cpp.Array out = frame.result(0)
        with nogil:
            sparse.reduce_backward(
                self.native, reduction, frame.first, chosen, out, frame.call.get().scratch()
            )

    def share_maxima(self, Frame frame):
        features, maxima, gradient = frame.inputs
        self.take(frame, features, "features", self.native.n_in())
        shape = self.native.n_out(), channels_of(frame)
        cdef cpp.Array peaks = frame.read(maxima, "maxima", shape, frame.first.view.dtype)
        cdef cpp.Array upstream = frame.read(gradient, "the gradient", shape, peaks.view.dtype)
        cdef cpp.Array out = frame.result(0)
        with nogil:
            sparse.share_maxima(
                self.native, frame.first, peaks, upstream, out, frame.call.get().scratch()
            )

    cdef sparse.Layer take_layer(
        self, Frame frame, features, Array weight, bias, tuple kernel
    ) except *:
        """A weight of two axes is channel-wise. Any other may be f32 beside 16-bit features.

        With the sizes of a `kernel`, it is ``(outputs, *kernel, inputs)``.
        """
        if not self.native.is_kernel_map():
            raise ArgumentError("links is no kernel map; expected one from kernel_links")
        self.take(frame, features, "features", self.native.n_in())
        cdef sparse.Layer layer
        cdef cpp.DType dtype = frame.first.view.dtype
        cdef int axes = weight.native.view.ndim
        if axes >= 3 and dtype != cpp.DType.f64 and weight.native.view.dtype == cpp.DType.f32:
            dtype = cpp.DType.f32
        require_dtype(weight, "weight", dtype)
        layer.has_outputs_first = kernel is not None
        if kernel is None:
            expected = self.native.n_offsets(), channels_of(frame), "output channels"
            require_shape(weight, "weight", expected[:2] if axes == 2 else expected)
        elif not kernel or math.prod(kernel) != self.native.n_offsets():
            raise ArgumentError(f"kernel is {kernel}; expected {self.native.n_offsets()} offsets")
        else:
            require_shape(weight, "weight", ("output channels", *kernel, channels_of(frame)))
        outputs = weight.native.view.shape[axes - 1 if kernel is None else 0]
        if not (0 < outputs <= MAX_CHANNELS and 0 < channels_of(frame) <= MAX_CHANNELS):
            raise ArgumentError(
                f"weight has shape {weight.shape}; expected 1 to {<int>MAX_CHANNELS} channels"
            )
        layer.input, layer.weight = frame.first, frame.take(weight, "weight")
        layer.bias = read_bias(frame, bias, outputs, dtype)
        return layer

    def convolve(
        self, Frame frame, rectifier, bint allows_tf32, tuple kernel=None, bint lists_pairs=False
    ):
        features, weight, bias = frame.inputs
        cdef sparse.Nonlinearity kind = nonlinearity_of(rectifier)
        cdef sparse.Layer layer = self.take_layer(frame, features, weight, bias, kernel)
        cdef cpp.Array out = frame.result(0)
        with nogil:
            if lists_pairs and not frame.stream.is_capturing():
                self.native.pair_lists(frame.call.get().scratch())
            if layer.weight.view.ndim == 2:
                sparse.convolve_channels(self.native, layer, out, frame.call.get().scratch())
            else:
                sparse.convolve(
                    self.native, layer, kind, allows_tf32, out, frame.call.get().scratch()
                )

    def convolve_backward(self, Frame frame, bint allows_tf32, tuple kernel=None):
        """Two more inputs are a batch norm's statistics and residual, and `features` its input.

        The layer's own input, which is that norm's rectified result, is then made again in the
        room for its gradient.
        """
        features, weight, bias, gradient = frame.inputs[:4]
        cdef sparse.Layer gradients, layer = self.take_layer(frame, features, weight, bias, kernel)
        cdef int axes = layer.weight.view.ndim
        outputs = layer.weight.view.shape[axes - 1 if kernel is None else 0]
        cdef cpp.Array upstream = frame.read(
            gradient, "the gradient", (self.native.n_out(), outputs), frame.first.view.dtype
        )
        gradients.input = frame.result(0)
        gradients.weight, gradients.bias = frame.result(1), frame.result(2)
        if len(frame.inputs) > 4 and gradients.weight.storage:
            rectify_into(frame, features, frame.inputs[4], frame.inputs[5], gradients.input)
            layer.input = gradients.input
        with nogil:
            if axes == 2:
                sparse.convolve_channels_backward(
                    self.native, layer, upstream, gradients, frame.call.get().scratch()
                )
            else:
                sparse.convolve_backward(
                    self.native, layer, upstream, allows_tf32, gradients, frame.call.get().scratch()
                )
