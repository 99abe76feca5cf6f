cimport cython
from libcpp.memory cimport unique_ptr

from cpp cimport core as cpp
from cpp cimport radiance


@cython.final
cdef class RadianceTrainer:
    """Holds the pictures, the optimizer and the recorded step. Python validates the options."""

    cdef unique_ptr[radiance.Trainer] native
    cdef cpp.Device device

    def __cinit__(self, RadianceModel model not None, cameras, pixels, dict options not None):
        self.device = model.device
        shape = ("cameras", sizeof(radiance.Camera))
        cdef Array packed = typed_argument(cameras, "cameras", shape, cpp.DType.u8)
        cdef Array colours = typed_argument(pixels, "pixels", ("pixels", 4), cpp.DType.u8)
        cdef radiance.TrainingOptions settings = options
        cdef cpp.Stream stream = current_stream_on(self.device)
        with nogil:
            self.native.reset(
                new radiance.Trainer(
                    model.native.get()[0],
                    cpp.contiguous_on(packed.native, stream),
                    cpp.contiguous_on(colours.native, stream),
                    settings,
                    stream,
                )
            )

    def step(self):
        cdef cpp.Stream stream = current_stream_on(self.device)
        with nogil:
            self.native.get().step(stream)

    def backward(self):
        cdef cpp.Stream stream = current_stream_on(self.device)
        with nogil:
            self.native.get().backward(stream)

    def read_progress(self):
        cdef cpp.Stream stream = current_stream_on(self.device)
        cdef cpp.Device host
        cdef cpp.Array copy
        with nogil:
            copy = cpp.copy_to(self.native.get().progress(), host, stream)
        return (<radiance.Progress*>copy.view.data)[0]

    @property
    def gradient(self):
        return wrap_array(self.native.get().gradient())

    @property
    def rays(self):
        return wrap_array(self.native.get().rays())
