cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libcpp.memory cimport unique_ptr

from cpp cimport core as cpp
from cpp cimport fields


@cython.final
cdef class Module:
    """An encoding, alone or in front of a network, without parameters. Options are trusted."""

    cdef unique_ptr[fields.Module] native

    def __cinit__(self, Encoding encoding not None, dict network=None, int n_output_dims=0):
        if network is None:
            self.native.reset(new fields.Module(encoding.native))
        else:
            self.native.reset(new fields.Module(encoding.native, network, n_output_dims))

    @property
    def n_output_dims(self):
        return self.native.get().n_outputs()

    @property
    def n_params(self):
        return self.native.get().n_params()

    @property
    def n_matrix_params(self):
        return self.native.get().n_matrix_params()

    def initial_params(self, uint64_t seed, device):
        cdef cpp.Stream stream = current_stream_on(parse_device(device))
        cdef Array params = allocate([self.n_params], cpp.DType.f32, stream, "the parameters")
        with nogil:
            self.native.get().initialize(seed, params.native, stream)
        return params

    cdef void require_params(self, Array params) except *:
        require_shape(params, "params", (self.n_params,))
        if not self.native.get().accepts(params.native.view.dtype, params.native.device()):
            raise ArgumentTypeError(f"params is {params.dtype}, which {params.device} cannot use")
        if not params.native.is_contiguous() or <uintptr_t>params.native.view.data % 16:
            raise ArgumentError("params is a view; expected contiguous memory aligned to 16 bytes")

    cdef Array inputs_argument(self, inputs, Array params):
        self.require_params(params)
        shape = ("n", self.native.get().n_inputs())
        return input_argument(inputs, "inputs", shape, params.native.device())

    def inference(self, inputs, Array params not None, out=None):
        cdef cpp.Device device = params.native.device()
        cdef Array x = self.inputs_argument(inputs, params), y
        cdef cpp.Stream stream
        shape = (x.native.view.shape[0], self.n_output_dims)
        if out is None:
            stream = stream_for(device, (x,))
            result = new_result(inputs, shape, stream)
            y = import_array(result, "the result")
        else:
            y = output_argument(out, "out", shape, device, (x, params))
            stream = stream_for(device, (x, y))
        with nogil:
            self.native.get().inference(
                cpp.contiguous_on(x.native, stream), params.native, y.native, stream
            )
        return in_type_of(inputs, result) if out is None else out

    def backward(self, inputs, Array params not None, output_gradient):
        """Return the gradients of the parameters and of the inputs, in the type of `inputs`."""
        cdef cpp.Device device = params.native.device()
        cdef Array x = self.inputs_argument(inputs, params)
        cdef int64_t rows = x.native.view.shape[0]
        cdef Array dy = input_argument(
            output_gradient, "output_gradient", (rows, self.n_output_dims), device
        )
        cdef cpp.Stream stream = stream_for(device, (x, dy))
        of_params = new_result(inputs, params.shape, stream)
        of_inputs = new_result(inputs, x.shape, stream)

        cdef fields.Backward work
        work.params = params.native
        work.loss_type = fields.LossType.external
        work.param_gradient = import_array(of_params, "the result").native
        work.input_gradient = import_array(of_inputs, "the result").native
        cdef Array workspace = allocate(
            [self.native.get().backward_workspace_bytes(rows, params.native.view.dtype, stream)],
            cpp.DType.u8, stream, "a batch's features",
        )
        with nogil:
            work.inputs = cpp.contiguous_on(x.native, stream)
            work.targets = cpp.contiguous_on(dy.native, stream)
            cpp.clear(work.param_gradient, stream)
            self.native.get().backward(work, workspace.native, stream)
        return in_type_of(inputs, of_params), in_type_of(inputs, of_inputs)


def trainer_generator_seed(uint32_t seed):
    return fields.trainer_generator_seed(seed)
