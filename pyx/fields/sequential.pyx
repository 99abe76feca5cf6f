from libcpp.vector cimport vector

from cpp cimport core as cpp
from cpp cimport sequential

cdef dict extra_activations = {
    "ELU": sequential.ExtraActivation.elu,
    "GELU": sequential.ExtraActivation.gelu,
    "TanhGELU": sequential.ExtraActivation.gelu_tanh,
}
cdef dict sequential_precisions = {
    "float16": sequential.Precision.f16,
    "bfloat16": sequential.Precision.bf16,
    "tfloat32": sequential.Precision.bf16_twice,
    "float32": sequential.Precision.bf16_thrice,
}


cdef vector[sequential.SequentialLayer] sequential_layers(tuple layers) except *:
    """Each layer is its inputs, its outputs, whether it has a bias, and its activation."""
    cdef vector[sequential.SequentialLayer] native
    cdef sequential.SequentialLayer* layer
    native.resize(len(layers))
    for index in range(len(layers)):
        layer = &native[index]
        layer.inputs, layer.outputs, _, name = layers[index]
        if name in extra_activations:
            layer.activation.extra = extra_activations[name]
        else:
            layer.activation.common.kind = mlp_activations[name]
    return native


cdef sequential.Values values_of(Frame frame, const cpp.Array& array) except *:
    return sequential.Values(frame.use(array), array.view.dtype)


cdef sequential.Values read_values(Frame frame, int index, str name, tuple shape) except *:
    cdef Array array = real_argument(frame.inputs[index], name, shape, frame.stream.device)
    return values_of(frame, frame.take(array, name))


cdef void place_ends(sequential.Ends* ends, int order, sequential.Values* values, tuple layers):
    """`values` are the leading inputs, and from index 3 on the leading results."""
    for half in range(2):
        ends.inputs[half].columns = ends.input_gradient[half].columns = layers[0][0]
        ends.outputs[half].columns = ends.output_gradient[half].columns = layers[len(layers) - 1][1]
    ends.inputs[0].values = values[0]
    if order == 0:
        ends.outputs[0].values = values[3]
        return
    ends.output_gradient[0].values = values[1]
    ends.input_gradient[order - 1].values = values[3]
    if order == 2:
        ends.inputs[1].values, ends.outputs[1].values = values[2], values[4]


def sequential_pass(Frame frame, tuple layers, tuple constants, str precision, int order):
    """The inputs are x, from order 1 its outputs' gradient, at order 2 a direction, and then each
    layer's weights and bias. Order 0 gives the outputs; the others give the gradients of all inputs
    but the last before the parameters.
    """
    cdef vector[sequential.SequentialLayer] native = sequential_layers(layers)
    cdef sequential.SequentialPass op = sequential.empty_pass()
    cdef sequential.SequentialLayer* layer
    cdef sequential.Values values[5]
    cdef Array x = frame.inputs[0]
    cdef int index
    leading = x.shape[:x.native.view.ndim - 1]
    widths = layers[0][0], layers[len(layers) - 1][1], layers[0][0]
    # Another alignment would take kernels of its own.
    frame.alignment = cpp.pack_bytes
    for index in range(order + 1):
        name = ("x", "gradient", "direction")[index]
        values[index] = read_values(frame, index, name, (*leading, widths[index]))
    for index in range(max(order, 1)):
        values[3 + index] = values_of(frame, frame.result(index))
    frame.alignment, index = 1, order + 1
    for number in range(len(layers)):
        layer = &native[number]
        layer.activation.common.constant = constants[number]
        shape = layer.outputs, layer.inputs
        layer.parameters.weights = read_values(frame, index, "weight", shape)
        if order:
            layer.gradient.weights = values_of(frame, frame.result(index - 1))
        index += 1
        if layers[number][2]:
            layer.parameters.bias = read_values(frame, index, "bias", (layer.outputs,))
            if order:
                layer.gradient.bias = values_of(frame, frame.result(index - 1))
            index += 1
    place_ends(&op.ends, order, values, layers)
    op.layers, op.precision = native, sequential_precisions[precision]
    op.rows = x.native.view.size() // native[0].inputs
    if frame.stream.device.is_gpu():
        with nogil:
            op.kernels = sequential.sequential_kernels(op, frame.stream.device, True)
        if op.kernels == NULL or op.kernels.plan.groups == 0:
            raise DeviceError("the network's kernels could not be compiled; the log says why")
    with nogil:
        frame.call.get().launch(op)


def sequential_source(
    tuple layers, str precision, int order, tuple dtypes, int shared_memory, int compute_capability,
    bint scales_gradient=False,
):
    """Return the kernels' source for a pass with all its results, or "" if it is too large.

    `dtypes` are those of the inputs and of the outputs.
    """
    cdef vector[sequential.SequentialLayer] native = sequential_layers(layers)
    cdef sequential.SequentialPass op = sequential.empty_pass()
    cdef sequential.Values values[5]
    # The plan asks only whether an array is there, and aligned.
    cdef void* somewhere = <void*>256
    for index in range(5):
        is_output = index in (1, 4) or (index == 3 and order == 0)
        values[index] = sequential.Values(somewhere, parse_dtype(dtypes[is_output]))
    for index in range(len(layers)):
        native[index].parameters.bias.data = somewhere if layers[index][2] else NULL
        native[index].gradient.weights.data = somewhere if order else NULL
    place_ends(&op.ends, order, values, layers)
    op.layers, op.precision = native, sequential_precisions[precision]
    op.scales_gradient = scales_gradient
    return sequential.sequential_source(
        sequential.plan_sequential(op, shared_memory, compute_capability)
    )
