"""The fields' formulas in float64 PyTorch. Gradients come from autograd."""

import functools
import math

import numpy as np
import torch

from oracle_encodings import encode, n_params, up, width

F32 = np.float32
ACTIVATIONS = {
    "None": lambda x: x,
    "ReLU": torch.relu,
    "LeakyReLU": torch.nn.functional.leaky_relu,
    "Exponential": torch.exp,
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "Softplus": lambda x: torch.nn.functional.softplus(x, beta=10),
    "Squareplus": lambda x: (10 * x + (100 * x * x + 4).sqrt()) / 20,
    "Sine": torch.sin,
    "SiLU": torch.nn.functional.silu,
}


def matrix_shapes(field):
    network = field.network
    sizes = [up(width(field.encoding, field.n_input_dims), 16)]
    sizes += [network.n_neurons] * network.n_hidden_layers
    return list(zip([*sizes[1:], up(field.n_output_dims, 16)], sizes, strict=True))


def n_matrix_params(field):
    return sum(rows * columns for rows, columns in matrix_shapes(field))


def predict(field, x, params):
    """Return the field's values, and how near each sample comes to a kink of a ReLU."""
    shapes = matrix_shapes(field)
    sizes = [rows * columns for rows, columns in shapes]
    bias_sizes = [rows * field.network.bias for rows, _ in shapes]
    *parts, rest = params.split([*sizes, *bias_sizes, n_params(field.encoding, field.n_input_dims)])
    matrices, biases = parts[: len(shapes)], parts[len(shapes) :]
    layer = encode(field.encoding, x, rest, shapes[0][1])
    margin = torch.full((len(x),), math.inf, dtype=torch.float64)
    for index, (matrix, shape) in enumerate(zip(matrices, shapes, strict=True)):
        layer = layer @ matrix.reshape(shape).T + (biases[index] if field.network.bias else 0)
        name = (
            field.network.activation if index < len(shapes) - 1 else field.network.output_activation
        )
        if index == len(shapes) - 1:
            layer = layer[:, : field.n_output_dims]
        if name in ("ReLU", "LeakyReLU"):
            size = layer.detach().square().mean(dim=1).sqrt().clamp(min=1e-30)
            margin = torch.minimum(margin, layer.detach().abs().amin(dim=1) / size)
        sharper = field.network.sharpness / 10 if name in ("Softplus", "Squareplus") else 1
        layer = ACTIVATIONS[name](sharper * layer) / sharper
    return layer, margin


def leaf(array):
    return torch.tensor(np.asarray(array), dtype=torch.float64, requires_grad=True)


def differentiate(function, x, params, output_gradient):
    """Return function(x, params), and the gradients of the parameters and of x."""
    x, params = leaf(x), leaf(params)
    y = function(x, params)
    gradients = torch.autograd.grad(
        y, (params, x), torch.tensor(output_gradient).double(), materialize_grads=True
    )
    return y.detach().numpy(), *(gradient.detach().numpy() for gradient in gradients)


def differentiate_encoding(encoding, x, params, output_gradient):
    return differentiate(functools.partial(encode, encoding), x, params, output_gradient)


def differentiate_twice(function, x, params, output_gradient, direction, extra=0.0):
    """Return the gradients of output_gradient, the parameters and x, for the input gradient."""
    leaves = g, params, x = leaf(output_gradient), leaf(params), leaf(x)
    y = function(x, params)
    (first,) = torch.autograd.grad(y, x, g, create_graph=True)
    total = (first * torch.tensor(direction)).sum() + (y * torch.tensor(extra)).sum()
    return [
        part.detach().numpy() for part in torch.autograd.grad(total, leaves, materialize_grads=True)
    ]


def loss_terms(name, p, t, pdf):
    fixed = p.detach()
    if name == "RelativeL2Luminance":
        rgb = fixed[:, :3] + (fixed[:, 3:6] if p.shape[1] >= 6 else 0)
        fixed = rgb @ torch.tensor([[0.299], [0.587], [0.114]]).double()
    return {
        "L2": lambda: (p - t) ** 2,
        "RelativeL2": lambda: (p - t) ** 2 / (fixed**2 + 0.01),
        "RelativeL2Luminance": lambda: (p - t) ** 2 / (fixed**2 + 0.01),
        "L1": lambda: (p - t).abs(),
        "RelativeL1": lambda: (p - t).abs() / (fixed.abs() + 0.01),
        "Mape": lambda: (p - t).abs() / (t.abs() + 0.01),
        "Smape": lambda: (p - t).abs() / ((fixed.abs() + t.abs()) / 2 + 0.01),
        "CrossEntropy": lambda: -t * p.log(),
        "Huber": lambda: 2 * torch.nn.functional.huber_loss(p, t, reduction="none", delta=0.1),
        "Variance": lambda: t**2 * (1 / p - 1 / pdf),
    }[name]() / pdf


def loss_and_gradient(field, loss, x, targets, params, pdf=1.0):
    params = leaf(params)
    y, _ = predict(field, leaf(x), params)
    mean = loss_terms(
        loss.otype, y, torch.tensor(targets).double(), torch.tensor(pdf).double()
    ).mean()
    return mean.item(), torch.autograd.grad(mean, params)[0].numpy()


def away_from_kinks(field, params, rng, n, margin_needed=3e-3):
    """Draw positions at which rounding to f16 cannot switch a ReLU, and with it a gradient."""
    kept = np.empty((0, field.n_input_dims), F32)
    while len(kept) < n:
        x = rng.random((max(2 * n, 4096), field.n_input_dims), F32)
        with torch.no_grad():
            _, margin = predict(field, leaf(x), leaf(params))
        kept = np.concatenate([kept, x[margin.numpy() > margin_needed]])
    return kept[:n]
