cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memcpy
from libcpp.memory cimport unique_ptr

from cpp cimport core as cpp
from cpp cimport radiance

n_radiance_weights = radiance.n_weights


@cython.final
cdef class RadianceModel:
    """A radiance field's arrays and kernels. Python validates the options."""

    cdef unique_ptr[radiance.Model] native
    cdef cpp.Device device

    def __cinit__(self, Encoding grid not None, dict volume not None, device):
        cdef radiance.Volume shape = volume
        self.device = parse_device(device)
        cdef cpp.Stream stream = current_stream_on(self.device)
        with nogil:
            self.native.reset(new radiance.Model(grid.native, shape, stream))

    def initialize(self, uint64_t seed):
        cdef cpp.Stream stream = current_stream_on(self.device)
        with nogil:
            self.native.get().initialize(seed, stream)

    def round_params(self):
        cdef cpp.Stream stream = current_stream_on(self.device)
        with nogil:
            self.native.get().round_params(stream)

    def render(self, bytes packed_camera not None, out):
        cdef radiance.Camera camera
        if len(packed_camera) != sizeof(camera):
            raise ArgumentError("packed_camera is not one camera")
        memcpy(&camera, <const char*>packed_camera, sizeof(camera))
        shape = (camera.height, camera.width, 4)
        cdef Array pixels = output_argument(out, "out", shape, self.device, ())
        cdef Frame frame = begin_frame(out, pixels)
        with nogil:
            self.native.get().render(camera, pixels.native, frame.call.get().scratch())
        frame.finish()

    def measure(self, points):
        cdef Array given = input_argument(points, "points", ("...", 3), self.device)
        cdef Frame frame = open_frame(points, given, "points")
        cdef cpp.Array densities = frame.make(given.shape[:-1], cpp.DType.f32)
        with nogil:
            self.native.get().measure(frame.first, densities, frame.call.get().scratch())
        return frame.finish()[0]

    @property
    def params(self):
        return wrap_array(self.native.get().params())

    @property
    def occupancy(self):
        return wrap_array(self.native.get().occupancy())
