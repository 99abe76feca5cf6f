cimport cython
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libcpp.memory cimport unique_ptr

from cpp cimport core as cpp
from cpp cimport fields

import math

from pixvox._arguments import integer

cdef dict mlp_activations = {
    "None": fields.Activation.none,
    "ReLU": fields.Activation.relu,
    "LeakyReLU": fields.Activation.leaky_relu,
    "Exponential": fields.Activation.exponential,
    "Sigmoid": fields.Activation.sigmoid,
    "Tanh": fields.Activation.tanh,
    "Softplus": fields.Activation.softplus,
    "Squareplus": fields.Activation.squareplus,
    "Sine": fields.Activation.sine,
    "SiLU": fields.Activation.silu,
}
cdef dict loss_types = {
    "L2": fields.LossType.l2,
    "RelativeL2": fields.LossType.relative_l2,
    "RelativeL2Luminance": fields.LossType.relative_l2_luminance,
    "L1": fields.LossType.l1,
    "RelativeL1": fields.LossType.relative_l1,
    "Mape": fields.LossType.mape,
    "Smape": fields.LossType.smape,
    "CrossEntropy": fields.LossType.cross_entropy,
    "Variance": fields.LossType.variance,
    "Huber": fields.LossType.huber,
}


cdef Array level_limit_argument(max_level, tuple leading, cpp.Device device):
    cdef Array limit = import_array(max_level, "max_level")
    return input_argument(limit, "max_level", leading if limit.shape else (), device)


@cython.final
@cython.internal
cdef class ModelCall:
    """Checks one call's arrays and allocates results. Then `prepare` readies them for C++."""

    cdef object like
    cdef list arguments
    cdef tuple leading
    cdef Array x, params, max_level
    cdef cpp.Stream stream
    cdef fields.Inputs inputs
    cdef unique_ptr[cpp.ScratchCall] scope

    def __cinit__(self, Model model, inputs, params, max_level):
        self.like = inputs
        self.params = import_array(params, "params")
        require_real(self.params, "params")
        require_shape(self.params, "params", (model.native.get().n_params(),))
        cdef cpp.Device device = self.params.native.device()
        self.x = real_argument(inputs, "inputs", ("...", model.native.get().n_inputs()), device)
        self.leading = tuple(
            [self.x.native.view.shape[axis] for axis in range(self.x.native.view.ndim - 1)]
        )
        self.arguments = [self.x, self.params]
        if max_level is not None:
            self.max_level = level_limit_argument(max_level, self.leading, device)
            self.arguments.append(self.max_level)
        self.stream = stream_for(device, (self.x, self.params))
        cdef cpp.Allocator allocator = scratch_allocator(inputs, device)
        with nogil:
            self.scope.reset(new cpp.ScratchCall(self.stream, allocator))

    def __dealloc__(self):
        if self.scope:
            self.finish()

    cdef cpp.Array contiguous(self, Array array, uintptr_t alignment=1) except *:
        """A copy comes from the allocator of the inputs' framework."""
        cdef cpp.Array taken = array.native
        if not taken.is_contiguous() or <uintptr_t>taken.view.data % alignment:
            with nogil:
                taken = self.scope.get().compacted(taken)
        return taken

    cdef cpp.Array rows(self, source, str name, int columns) except *:
        cdef Array array = real_argument(source, name, (*self.leading, columns), self.stream.device)
        self.arguments.append(array)
        return cpp.as_rows(self.contiguous(array), self.stream)

    cdef cpp.Array like_params(self, source, str name) except *:
        cdef Array array = real_argument(source, name, self.params.shape, self.stream.device)
        self.arguments.append(array)
        return self.contiguous(array, 16)

    cdef object place(self, wanted, str name, tuple shape, str dtype, cpp.Array* native):
        """`wanted` is False for no result, True for a new one, or the array to write."""
        cdef Array array
        if wanted is False:
            return None
        if wanted is True:
            wanted = new_result(self.like, shape, dtype, self.stream)
            array = import_result(wanted)
        else:
            array = real_argument(wanted, name, shape, self.stream.device)
            require_output(wanted, array, name, self.arguments)
        self.arguments.append(array)
        native[0] = cpp.as_rows(array.native, self.stream)
        return wanted

    cdef object result(self, wanted, placed):
        return in_type_of(self.like, placed) if wanted is True else placed

    cdef tuple place_gradients(self, of_params, of_inputs, fields.Gradients* out):
        placed = (
            self.place(of_params, "params_gradient", self.params.shape, "float32", &out.params),
            self.place(of_inputs, "input_gradient", self.x.shape, self.x.dtype, &out.inputs),
        )
        if placed[0] is not None:
            if out.params.view.dtype != cpp.DType.f32 or <uintptr_t>out.params.view.data % 16:
                raise ArgumentError("params_gradient must be float32, aligned to 16 bytes")
        out.clears_params = placed[0] is not None
        return placed

    cdef void prepare(self) except *:
        self.inputs.inputs = cpp.as_rows(self.contiguous(self.x), self.stream)
        self.inputs.params = self.contiguous(self.params, 16)
        if self.max_level is not None:
            self.inputs.max_level = self.contiguous(self.max_level)

    cdef void finish(self) noexcept:
        with nogil:
            self.scope.reset()


@cython.final
cdef class Model:
    """An encoding, alone or in front of a network, without parameters.

    Python has validated the options. An argument that names a result is False to skip it, True for
    a new array in the type of `inputs`, or the array to write.
    """

    cdef unique_ptr[fields.Module] native
    cdef object requested_fusion

    def __cinit__(self, Encoding encoding not None, dict network=None, int n_output_dims=0):
        if network is None:
            self.native.reset(new fields.Module(encoding.native))
        else:
            enums = {
                "activation": mlp_activations[network["activation"]],
                "output_activation": mlp_activations[network["output_activation"]],
            }
            options, sharpness = network | enums, network["sharpness"]
            self.native.reset(new fields.Module(encoding.native, options, n_output_dims, sharpness))

    @property
    def n_input_dims(self):
        return self.native.get().n_inputs()

    @property
    def n_output_dims(self):
        return self.native.get().n_outputs()

    @property
    def n_params(self):
        return self.native.get().n_params()

    @property
    def n_matrix_params(self):
        return self.native.get().n_matrix_params()

    @property
    def n_network_params(self):
        return self.native.get().n_network_params()

    @property
    def layer_sizes(self):
        return self.native.get().layer_sizes()

    @property
    def encoded_width(self):
        return self.native.get().encoding().width()

    @property
    def padding_column(self):
        return self.native.get().encoding().padding_column()

    @property
    def levels(self):
        return self.native.get().encoding().levels()

    @property
    def jit_fusion(self):
        """True, False, or None to leave the choice to each call."""
        cdef fields.Fusion* fusion = self.native.get().fusion()
        if not fusion:
            return self.requested_fusion
        cdef fields.FusionMode mode = fusion.mode.load()
        return None if mode == fields.FusionMode.automatic else mode == fields.FusionMode.on

    @jit_fusion.setter
    def jit_fusion(self, wanted):
        if wanted not in (False, True, None):
            raise ArgumentError(f"jit_fusion is {wanted!r}; expected True, False or None")
        cdef fields.Fusion* fusion = self.native.get().fusion()
        self.requested_fusion = None if wanted is None else bool(wanted)
        if not fusion:
            return
        if wanted is None:
            fusion.mode.store(fields.FusionMode.automatic)
        else:
            fusion.mode.store(fields.FusionMode.on if wanted else fields.FusionMode.off)

    def kernel_source(self, dict variant not None, dict target not None):
        cdef fields.Fusion* fusion = self.native.get().fusion()
        variant = variant | {"loss": loss_types[variant["loss"]]}
        return fusion.kernel_source(variant, target) if fusion else ""

    def device_function_source(self):
        cdef fields.Fusion* fusion = self.native.get().fusion()
        return fusion.device_function_source() if fusion else ""

    def initial_params(self, uint64_t seed, device, float scale=1, uint64_t first_draw=0):
        cdef cpp.Stream stream = current_stream_on(parse_device(device))
        cdef Array params = allocate([self.n_params], cpp.DType.f32, stream, "the parameters")
        with nogil:
            self.native.get().initialize(seed, first_draw, scale, params.native, stream)
        return params

    def forward(
        self, inputs, params, out=True, str dtype="float32", max_level=None, bint keeps=False,
        str precision=None,
    ):
        """Return the outputs, and with `keeps` the features saved for `backward`, or None.

        If `precision` is given, a GPU rounds `params` to it, and no features are saved.
        """
        cdef ModelCall call = ModelCall(self, inputs, params, max_level)
        cdef cpp.DType computed = (
            call.params.native.view.dtype if precision is None else parse_dtype(precision)
        )
        cdef cpp.Array outputs
        if out is False:
            raise wrong_type("out", out, "an array")
        placed = call.place(
            out, "out", call.leading + (self.native.get().n_outputs(),), dtype, &outputs
        )
        context = None
        size = keeps and precision is None and self.context_bytes(call)
        if size:
            context = new_result(inputs, (size,), "uint8", call.stream)
            call.inputs.context = import_result(context).native
        call.prepare()
        with nogil:
            self.native.get().forward(call.inputs, outputs, call.scope.get().scratch(), computed)
        call.finish()
        return call.result(out, placed), context

    cdef int64_t context_bytes(self, ModelCall call) except -1:
        return self.native.get().context_bytes(
            math.prod(call.leading), call.params.native.view.dtype, call.stream.device
        )

    def activations(self, inputs, params, layer, max_level=None):
        sizes = self.layer_sizes
        widths = [columns for _, columns in sizes] + [self.n_output_dims]
        cdef int index = integer(layer, "layer", 0, len(widths) - 1)
        cdef ModelCall call = ModelCall(self, inputs, params, max_level)
        if not sizes:
            return self.forward(inputs, params, max_level=max_level)[0]
        cdef cpp.Array outputs
        placed = call.place(True, "out", (*call.leading, widths[index]), "float32", &outputs)
        call.prepare()
        with nogil:
            self.native.get().activations(call.inputs, index, outputs, call.scope.get().scratch())
        call.finish()
        return call.result(True, placed)

    def backward(
        self, inputs, params, output_gradient, of_params=True, of_inputs=True, max_level=None,
        context=None, bint deterministic=False,
    ):
        """Return the gradients of the parameters and of the inputs."""
        cdef ModelCall call = ModelCall(self, inputs, params, max_level)
        cdef fields.Backward work
        cdef fields.Gradients out
        work.loss_type = fields.LossType.external
        work.targets = call.rows(output_gradient, "output_gradient", self.n_output_dims)
        cdef Array kept
        if context is not None:
            kept = import_array(context, "context")
            if kept.nbytes == self.context_bytes(call):
                call.inputs.context = kept.native
        out.deterministic = deterministic
        placed = call.place_gradients(of_params, of_inputs, &out)
        call.prepare()
        with nogil:
            self.native.get().backward(call.inputs, work, out, call.scope.get().scratch())
        call.finish()
        return call.result(of_params, placed[0]), call.result(of_inputs, placed[1])

    def input_gradient(self, inputs, params, int output, max_level=None):
        cdef ModelCall call = ModelCall(self, inputs, params, max_level)
        shape = (math.prod(call.leading), self.n_output_dims)
        cdef fields.Backward work
        cdef fields.Gradients out
        work.loss_type = fields.LossType.external
        work.targets = call.scope.get().allocate(shape, cpp.DType.f32)
        placed = call.place_gradients(False, True, &out)
        call.prepare()
        with nogil:
            cpp.one_hot_rows(work.targets, output, 1, call.stream)
            self.native.get().backward(call.inputs, work, out, call.scope.get().scratch())
        call.finish()
        return call.result(True, placed[1])

    def second_order(
        self, inputs, params, output_gradient, direction, extra_gradient=None,
        of_output_gradient=True, of_params=True, of_inputs=True, max_level=None,
        bint deterministic=False,
    ):
        """Return three gradients of direction . input gradient + extra_gradient . outputs."""
        cdef ModelCall call = ModelCall(self, inputs, params, max_level)
        cdef fields.SecondOrder work
        cdef fields.Gradients out
        work.output_gradient = call.rows(output_gradient, "output_gradient", self.n_output_dims)
        work.direction = call.rows(direction, "direction", self.n_input_dims)
        if extra_gradient is not None:
            work.extra_gradient = call.rows(extra_gradient, "extra_gradient", self.n_output_dims)
        slopes = call.place(
            of_output_gradient, "out", (*call.leading, self.n_output_dims),
            dtype_names[<int>work.output_gradient.view.dtype], &work.output_slopes,
        )
        out.deterministic = deterministic
        placed = call.place_gradients(of_params, of_inputs, &out)
        call.prepare()
        with nogil:
            self.native.get().second_order(call.inputs, work, out, call.scope.get().scratch())
        call.finish()
        return (
            call.result(of_output_gradient, slopes),
            call.result(of_params, placed[0]),
            call.result(of_inputs, placed[1]),
        )

    def higher_order(
        self, inputs, params, output_gradient, list directions not None, of_output_gradient=True,
        of_params=True, of_inputs=True, max_level=None, bint deterministic=False,
    ):
        """Return three gradients of output_gradient . the outputs' derivative along `directions`.

        A direction is a pair of arrays, like the inputs and the parameters. None stands for zeros.
        """
        cdef int count = integer(len(directions), "the number of directions", 1, 2)
        cdef ModelCall call = ModelCall(self, inputs, params, max_level)
        cdef fields.HigherOrder work
        cdef fields.Gradients out
        work.output_gradient = call.rows(output_gradient, "output_gradient", self.n_output_dims)
        work.directions.resize(count)
        cdef int d
        for d in range(count):
            along_inputs, along_params = directions[d]
            if along_inputs is not None:
                work.directions[d].inputs = call.rows(along_inputs, "direction", self.n_input_dims)
            if along_params is not None:
                work.directions[d].params = call.like_params(along_params, "direction")
        slopes = call.place(
            of_output_gradient, "out", (*call.leading, self.n_output_dims),
            dtype_names[<int>work.output_gradient.view.dtype], &work.output_slopes,
        )
        out.deterministic = deterministic
        placed = call.place_gradients(of_params, of_inputs, &out)
        call.prepare()
        with nogil:
            self.native.get().higher_order(call.inputs, work, out, call.scope.get().scratch())
        call.finish()
        return (
            call.result(of_output_gradient, slopes),
            call.result(of_params, placed[0]),
            call.result(of_inputs, placed[1]),
        )
