from cpp cimport rays

cdef dict SAMPLE_KINDS = {
    "density": <int>rays.Kind.density, "alpha": <int>rays.Kind.alpha,
    "factor": <int>rays.Kind.factor,
}


cdef rays.Varying varying_in(Frame frame, values, str name, tuple shape, slopes=None) except *:
    return rays.Varying(reals_in(frame, values, name, shape), reals_in(frame, slopes, name, shape))


cdef rays.Medium medium_of(Frame frame, str kind, values, starts, ends, slopes) except *:
    cdef rays.Medium medium
    medium.kind = <rays.Kind><int>SAMPLE_KINDS[kind]
    medium.values = varying_in(frame, values, "values", values.shape, slopes[0])
    medium.starts = varying_in(frame, starts, "starts", values.shape, slopes[1])
    medium.ends = varying_in(frame, ends, "ends", values.shape, slopes[2])
    return medium


cdef tuple describe_compositing(rays.Compositing& op, Frame frame, str kind, list given, slopes):
    """`slopes` has one for each of the first four inputs, or is empty. Return the rays' shape."""
    values, starts, ends, colors, offsets, background = given
    op.gives_slopes = len(slopes) > 0
    slopes = slopes or (None,) * 4
    op.layout = layout_of(frame, values, offsets)
    op.medium = medium_of(frame, kind, values, starts, ends, slopes)
    op.colors = varying_in(frame, colors, "colors", (*values.shape, 3), slopes[3])
    shape = values.shape[:-1] if offsets is None else (op.layout.n_rays,)
    is_shared = background is None or len(background.shape) < 2
    op.background = reals_in(frame, background, "background", (3,) if is_shared else (*shape, 3))
    op.background_stride = 0 if is_shared else 3
    return shape


def composite(Frame frame, str kind):
    cdef rays.Composite op
    describe_compositing(op, frame, kind, frame.inputs[:6], frame.inputs[6:])
    op.ray_colors, op.opacities = <float*>result_at(frame, 0), <float*>result_at(frame, 1)
    op.depths, op.weights = <float*>result_at(frame, 2), <float*>result_at(frame, 3)
    op.transmittances, op.alphas = <float*>result_at(frame, 4), <float*>result_at(frame, 5)
    with nogil:
        frame.call.get().launch(op)


def composite_backward(Frame frame, str kind):
    cdef rays.CompositeBackward op
    cdef list given = frame.inputs
    per_ray = describe_compositing(op, frame, kind, given[:4] + given[10:12], given[13:17])
    shape = given[0].shape
    op.of_ray_colors = reals_in(frame, given[4], "gradient", (*per_ray, 3))
    op.of_opacities = reals_in(frame, given[5], "gradient", per_ray)
    op.of_depths = reals_in(frame, given[6], "gradient", per_ray)
    op.of_weights = reals_in(frame, given[7], "gradient", shape)
    op.of_transmittances = reals_in(frame, given[8], "gradient", shape)
    op.of_alphas = reals_in(frame, given[9], "gradient", shape)
    slopes = given[17] if op.gives_slopes else None
    op.transmittances = varying_in(frame, given[12], "transmittances", shape, slopes)
    op.of_values, op.of_starts = <float*>result_at(frame, 0), <float*>result_at(frame, 1)
    op.of_ends, op.of_colors = <float*>result_at(frame, 2), <float*>result_at(frame, 3)
    with nogil:
        frame.call.get().launch(op)
