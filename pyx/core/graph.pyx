cimport cython
from libcpp.memory cimport unique_ptr

from cpp cimport core as cpp


@cython.final
cdef class Graph:
    """A recording of GPU work, to replay with one launch.

    Calls inside `with graph:` are recorded instead of run. A replay reads and writes the same
    arrays, which the graph keeps alive. Entering the block again replaces the recording.
    """

    cdef unique_ptr[cpp.Graph] native
    cdef Stream capture_stream

    def __cinit__(self, device="cuda"):
        self.native.reset(new cpp.Graph(parse_gpu(device)))
        self.capture_stream = wrap_stream(self.native.get().capture_stream())

    def __enter__(self):
        self.native.get().begin_capture()
        self.capture_stream.__enter__()
        return self

    def __exit__(self, exc_type, exc, traceback):
        self.capture_stream.__exit__(exc_type, exc, traceback)
        if exc_type is None:
            self.native.get().end_capture()
        else:
            self.native.get().abandon_capture()

    def replay(self, stream=None):
        """Run the recording on `stream`, by default the current one."""
        cdef cpp.Stream target = stream_argument(stream, self.capture_stream.native.device)
        self.native.get().replay(target)
