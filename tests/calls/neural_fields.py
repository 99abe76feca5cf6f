import numpy as np
import torch

import oracle
from calls.call import Call, collector
from encoding_cases import CASES
from oracle_encodings import encode, width
from pixvox import fields
from support import lively_field, network_tolerance

PART, MAKERS = "fields", {}
maker = collector(MAKERS)


def model(draw):
    """Return a field without kinks, its parameters and a batch."""
    n_inputs, encoding = draw.one_of(*CASES.values())
    network = fields.MLP(
        n_neurons=draw.one_of(16, 32, 64, 24),
        n_hidden_layers=draw.size(0, 2),
        activation=draw.one_of("Sigmoid", "Tanh", "Squareplus"),
    )
    options = {"precision": draw.one_of("float16", "float32"), "deterministic": True}
    field, params = lively_field(
        draw.device, draw.rng, n_inputs, draw.size(1, 20), encoding, network, **options
    )
    return field, torch.tensor(params).double(), draw.fractions(draw.size(0, 300), n_inputs)


def call(field, function, expected, arguments):
    return Call(function, expected, arguments, 5 * network_tolerance(field.device, field.precision))


def values(field, inputs, params):
    rows = oracle.predict(field, inputs.reshape(-1, field.n_input_dims), params)[0]
    return rows.reshape(*inputs.shape[:-1], field.n_output_dims)


def gradients(y, output_gradient, *leaves):
    return torch.autograd.grad(y, leaves, output_gradient, materialize_grads=True)


@maker
def evaluate(draw):
    field, params, x = model(draw)
    return call(field, field, lambda inputs: values(field, inputs, params), {"inputs": x})


@maker
def backward(draw):
    def both(**given):
        result = field.backward(**given)
        return result.params, result.inputs

    def expected(inputs, output_gradient):
        leaves = params.requires_grad_(), inputs.requires_grad_()
        return gradients(values(field, inputs, params), output_gradient, *leaves)

    field, params, x = model(draw)
    given = {"inputs": x, "output_gradient": draw.reals(len(x), field.n_output_dims)}
    return call(field, both, expected, given)


@maker
def input_gradient(draw):
    def expected(inputs, output):
        chosen = values(field, inputs.requires_grad_(), params)[..., int(output)]
        return gradients(chosen.sum(), None, inputs)

    field, params, x = model(draw)
    given = {"inputs": x, "output": draw.size(0, field.n_output_dims - 1)}
    return call(field, field.input_gradient, expected, given)


@maker
def activations(draw):
    def expected(inputs, layer):
        rows = inputs.reshape(-1, field.n_input_dims)
        columns = field.layer_sizes[0][1]
        encoded = encode(field.encoding, rows, params[oracle.n_matrix_params(field) :], columns)
        return encoded.reshape(*inputs.shape[:-1], columns)

    def first_or_refused(inputs, layer):
        field.activations(inputs, layer)
        return field.activations(inputs, 0)

    field, params, x = model(draw)
    given = {"inputs": x, "layer": draw.size(0, len(field.layer_sizes))}
    return call(field, first_or_refused, expected, given)


@maker
def set_params(draw):
    def stored(params):
        field.set_params(params)
        return field.get_params()

    field = model(draw)[0]
    return Call(stored, lambda params: params, {"params": draw.reals(field.n_params)})


@maker
def train(draw):
    def one_step(inputs, targets, pdf, learning_rate):
        field.set_params(params.float())
        trainer = fields.Trainer(field, loss=fields.L2(), optimizer=fields.SGD(l2_reg=0))
        trainer.learning_rate = learning_rate
        trainer.step(inputs, targets, pdf=pdf)
        return trainer.read_loss(), field.get_params()

    def expected(inputs, targets, pdf, learning_rate):
        start = params.clone().requires_grad_()
        terms = (values(field, inputs, start) - targets) ** 2 / (1 if pdf is None else pdf)
        loss = terms.sum() / max(terms.numel(), 1)
        return loss, params - learning_rate * gradients(loss, None, start)[0]

    field, params, x = model(draw)
    shape = len(x), field.n_output_dims
    batch = {"inputs": x, "targets": draw.floats(*shape), "pdf": 0.5 + draw.fractions(*shape)}
    return call(field, one_step, expected, batch | {"learning_rate": 4.0})


@maker
def module_passes(draw):
    def all_passes(inputs, params, output_gradient, direction):
        context, y = module.forward(inputs, params)
        given = context, inputs, params, output_gradient
        second = module.backward_backward_input(*given, direction)
        return module.inference(inputs, params), y, module.backward(*given), second

    def expected(inputs, params, output_gradient, direction):
        leaves = [each.requires_grad_() for each in (output_gradient, params, inputs)]
        y = encode(encoding, inputs, params, width(encoding, n_inputs))
        first = torch.autograd.grad(
            y, leaves[1:], output_gradient, create_graph=True, materialize_grads=True
        )
        return y, y, first, gradients(first[1], direction, *leaves)

    n_inputs, encoding = draw.one_of(*CASES.values())
    module, count = fields.create_encoding(n_inputs, encoding, "float32"), draw.size(0, 100)
    # Whether a sum of huge values overflows depends on its order.
    module.deterministic = True
    given = {
        "inputs": draw.fractions(count, n_inputs),
        "params": draw.floats(module.n_params),
        "output_gradient": draw.floats(count, module.n_output_dims),
        "direction": draw.floats(count, n_inputs),
    }
    return Call(all_passes, expected, given, 2e-4)


@maker
def initialize_params(draw):
    def lie_within_scale(**given):
        drawn = module.initialize_params(**given).numpy()
        return np.all(np.abs(drawn) <= 1.0001e-4 * abs(given["scale"]))

    module = fields.create_encoding(*CASES["grid"])
    given = {"seed": draw.size(0, 2**40), "scale": 3.0, "device": draw.device}
    return Call(lie_within_scale, lambda **given: True, given)


@maker
def construct(draw):
    def sizes(n_input_dims, n_output_dims, eikonal_weight, loss, optimizer, **options):
        field = fields.Field(n_input_dims, n_output_dims, **options)
        fields.Trainer(field, loss=loss, optimizer=optimizer, eikonal_weight=eikonal_weight)
        return np.array([field.n_input_dims, field.n_output_dims])

    given = {
        "n_input_dims": draw.size(1, 9),
        "n_output_dims": draw.size(1, 9),
        "encoding": fields.Frequency(),
        "network": fields.MLP(n_neurons=16),
        "device": draw.device,
        "seed": draw.size(0, 99),
        "precision": "float32",
        "jit_fusion": False,
        "deterministic": draw.flag(),
        "loss": fields.L1(),
        "optimizer": fields.SGD(),
        "eikonal_weight": 0.0,
    }
    return Call(sizes, lambda **given: np.array([*given.values()][:2]), given)
