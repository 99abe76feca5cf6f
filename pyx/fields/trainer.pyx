cimport cython
from libcpp.memory cimport unique_ptr

from cpp cimport core as cpp
from cpp cimport fields

cdef enum Pass:
    FORWARD
    BACKWARD
    STEP


cdef void fill_options(fields.OptimizerOptions& out, dict options) except *:
    out.type = options["type"]
    out.learning_rate = options["learning_rate"]
    out.update = options["update"]
    out.schedule = options["schedule"]
    out.blend = options["blend"]
    out.period = options["period"]
    out.n_params = options["n_params"]
    out.nested.resize(len(options["nested"]))
    for index, nested in enumerate(options["nested"]):
        fill_options(out.nested[index], nested)


@cython.final
cdef class Trainer:
    """Holds the gradient, the optimizer and the recorded steps. Options are trusted."""

    cdef unique_ptr[fields.Trainer] native
    cdef Module module
    cdef cpp.Device device
    cdef cpp.Stream batch_stream
    cdef object __weakref__

    def __cinit__(
        self, Module module not None, Array weights not None, Array working_weights not None,
        int loss, dict optimizer not None,
    ):
        self.module = module
        self.device = weights.native.device()
        module.require_params(working_weights)
        input_argument(weights, "weights", working_weights.shape, working_weights.native.device())
        cdef fields.OptimizerOptions options
        fill_options(options, optimizer)
        cdef fields.Params model
        model.master = weights.native
        model.working = working_weights.native
        cdef cpp.Stream stream = current_stream_on(self.device)
        with nogil:
            self.native.reset(
                new fields.Trainer(
                    module.native.get()[0], model, <fields.LossType>loss, options, stream
                )
            )

    cdef cpp.Stream stream_without_batch(self) except *:
        # Only a batch reveals a framework's stream. If that is capturing, this call belongs to it.
        if entered_stream_on(self.device) is None and self.batch_stream.is_capturing():
            return self.batch_stream
        return current_stream_on(self.device)

    def adopt_model(self):
        cdef cpp.Stream stream = self.stream_without_batch()
        with nogil:
            self.native.get().adopt_model(stream)

    cdef Array batch_argument(self, source, str name, tuple shape):
        cdef Array array = float_argument(source, name, shape)
        if array.native.device().is_gpu():
            require_device(array, name, self.device)
        return array

    cdef void run(self, Pass which, inputs, targets, pdf) except *:
        cdef fields.Module* module = self.module.native.get()
        cdef Array x = self.batch_argument(inputs, "inputs", ("n", module.n_inputs()))
        cdef Array y = self.batch_argument(
            targets, "targets", (x.native.view.shape[0], module.n_outputs())
        )
        cdef Array densities = None if pdf is None else self.batch_argument(pdf, "pdf", y.shape)
        cdef cpp.Stream stream = stream_for(
            self.device, (x, y) if pdf is None else (x, y, densities)
        )
        self.batch_stream = stream
        cdef fields.Batch batch
        with nogil:
            batch.inputs = cpp.contiguous_on(x.native, stream)
            batch.targets = cpp.contiguous_on(y.native, stream)
            if densities is not None:
                batch.densities = cpp.contiguous_on(densities.native, stream)
            if which == FORWARD:
                self.native.get().forward(batch, stream)
            elif which == BACKWARD:
                self.native.get().backward(batch, stream)
            else:
                self.native.get().step(batch, stream)

    def forward(self, inputs, targets, pdf):
        self.run(FORWARD, inputs, targets, pdf)

    def backward(self, inputs, targets, pdf):
        self.run(BACKWARD, inputs, targets, pdf)

    def step(self, inputs, targets, pdf):
        self.run(STEP, inputs, targets, pdf)

    def optimizer_step(self):
        cdef cpp.Stream stream = self.stream_without_batch()
        with nogil:
            self.native.get().optimizer_step(stream)

    def set_learning_rate(self, float learning_rate):
        cdef cpp.Stream stream = self.stream_without_batch()
        with nogil:
            self.native.get().set_learning_rate(learning_rate, stream)

    def read_learning_rate(self):
        cdef cpp.Stream stream = self.stream_without_batch()
        with nogil:
            rate = self.native.get().read_learning_rate(stream)
        return rate

    def read_steps(self):
        cdef cpp.Stream stream = self.stream_without_batch()
        with nogil:
            steps = self.native.get().read_steps(stream)
        return steps

    def read_loss(self):
        cdef cpp.Stream stream = self.stream_without_batch()
        cdef float loss
        with nogil:
            loss = self.native.get().read_loss(stream)
        return loss

    @property
    def gradient(self):
        return wrap_array(self.native.get().gradient())
