cimport cython
from libc.stdint cimport uintptr_t
from libcpp.memory cimport unique_ptr

from cpp cimport core as cpp

import contextvars

# The streams of the enclosing `with` blocks, innermost first. Each thread starts with none.
cdef object entered_streams = contextvars.ContextVar("pixvox_streams", default=())


cdef Stream entered_stream_on(cpp.Device device):
    cdef Stream stream
    for stream in <tuple>entered_streams.get():
        if stream.native.device.index == device.index:
            return stream
    return None


cdef cpp.Stream current_stream_on(cpp.Device device) except *:
    cdef cpp.Stream default
    default.device = device
    cdef Stream entered = entered_stream_on(device) if device.is_gpu() else None
    return default if entered is None else entered.native


cdef Stream wrap_stream(const cpp.Stream& native):
    cdef Stream stream = Stream.__new__(Stream)
    stream.native = native
    return stream


cdef cpp.Stream stream_argument(stream, cpp.Device device) except *:
    if stream is None:
        return current_stream_on(device)
    if not isinstance(stream, Stream):
        raise wrong_type("stream", stream, "a pixvox.Stream")
    return (<Stream>stream).native


@cython.final
cdef class Stream:
    """A queue of GPU work. Inside `with stream:`, this thread's calls on its GPU go to it."""

    cdef cpp.Stream native

    def __init__(self, device="cuda"):
        cdef cpp.Device gpu = parse_gpu(device)
        with nogil:
            self.native = cpp.Stream.create(gpu)

    @staticmethod
    def borrow(stream, device="cuda"):
        """Wrap another library's stream on `device`: any object with `__cuda_stream__`."""
        if not hasattr(stream, "__cuda_stream__"):
            raise wrong_type("stream", stream, "an object with __cuda_stream__")
        cdef uintptr_t handle = stream.__cuda_stream__()[1]
        return wrap_stream(cpp.Stream.borrow(parse_gpu(device), handle, cpp.hold(stream)))

    @staticmethod
    def current(device="cuda"):
        """Return the stream of the innermost `with` block, or else the GPU's default stream."""
        return wrap_stream(current_stream_on(parse_gpu(device)))

    @property
    def device(self):
        return self.native.device.name()

    @property
    def handle(self):
        """The `cudaStream_t`, as an integer; 0 is the legacy default stream."""
        return <uintptr_t>self.native.handle

    def __cuda_stream__(self):
        return 0, self.handle

    def synchronize(self):
        """Wait until the work on this stream has ended."""
        with nogil:
            self.native.synchronize()
            cpp.release_due()

    def wait(self, other):
        """Make later work on this stream wait for an `Event`, or for a `Stream`'s present work."""
        if isinstance(other, Event):
            (<Event>other).native.get().block(self.native)
        elif isinstance(other, Stream):
            self.native.wait_for((<Stream>other).native)
        else:
            raise wrong_type("other", other, "an Event or a Stream")

    def __enter__(self):
        entered_streams.set((self, *entered_streams.get()))
        return self

    def __exit__(self, exc_type, exc, traceback):
        entered_streams.set(entered_streams.get()[1:])

    def __repr__(self):
        return f"Stream(device={self.device!r}, handle={self.handle:#x})"


@cython.final
cdef class Event:
    """A point in a stream's work, to wait for or to time."""

    cdef unique_ptr[cpp.Event] native
    cdef cpp.Device device

    def __cinit__(self, device="cuda"):
        self.device = parse_gpu(device)
        self.native.reset(new cpp.Event(self.device, True))

    def record(self, stream=None):
        """Mark the present end of `stream`, by default the current one, and return this event."""
        self.native.get().record(stream_argument(stream, self.device))
        return self

    def is_done(self):
        """Tell whether the work before the mark has ended."""
        return self.native.get().is_done()

    def synchronize(self):
        """Wait until the work before the mark has ended."""
        with nogil:
            self.native.get().synchronize()

    def seconds_since(self, start):
        """Wait for both events, and return the GPU's time from `start` to this one."""
        if not isinstance(start, Event):
            raise wrong_type("start", start, "an Event")
        cdef cpp.Event* earlier = (<Event>start).native.get()
        cdef double seconds
        with nogil:
            seconds = self.native.get().seconds_since(earlier[0])
        return seconds
