from libc.stdint cimport uint64_t

from cpp cimport core as cpp
from cpp cimport fields


def sample_image(pixels, uint64_t seed, uint64_t batch, positions, colours):
    cdef Array image = float_argument(pixels, "pixels", ("height", "width", "channels"))
    if image.native.view.size() == 0:
        raise ArgumentError(f"pixels has shape {image.shape}; expected at least one pixel")
    cdef cpp.Device device = image.native.device()
    cdef Array xy = output_argument(positions, "positions", ("n", 2), device, (image,))
    cdef Array values = output_argument(
        colours, "colours", (xy.shape[0], image.shape[2]), device, (image, xy)
    )
    cdef cpp.Stream stream = stream_for(device, (image, xy, values))
    with nogil:
        fields.sample_image(
            cpp.contiguous_on(image.native, stream), seed, batch, xy.native, values.native, stream
        )
