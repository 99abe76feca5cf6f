"""The fields' formulas in float64 PyTorch. Gradients come from autograd."""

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
    *matrices, rest = params.split([*sizes, n_params(field.encoding, field.n_input_dims)])
    layer = encode(field.encoding, x, rest, shapes[0][1])
    margin = torch.full((len(x),), math.inf, dtype=torch.float64)
    for index, (matrix, shape) in enumerate(zip(matrices, shapes, strict=True)):
        layer = layer @ matrix.reshape(shape).T
        name = (
            field.network.activation if index < len(shapes) - 1 else field.network.output_activation
        )
        if index == len(shapes) - 1:
            layer = layer[:, : field.n_output_dims]
        if name in ("ReLU", "LeakyReLU"):
            size = layer.detach().square().mean(dim=1).sqrt().clamp(min=1e-30)
            margin = torch.minimum(margin, layer.detach().abs().amin(dim=1) / size)
        layer = ACTIVATIONS[name](layer)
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
    return y.detach().numpy(), *(gradient.numpy() for gradient in gradients)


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
        "Variance": lambda: t**2 * (1 / p - 1 / pdf),
    }[name]() / pdf


def loss_and_gradient(field, loss, x, targets, params, pdf=1.0):
    params = leaf(params)
    y, _ = predict(field, leaf(x), params)
    mean = loss_terms(
        loss.otype, y, torch.tensor(targets).double(), torch.tensor(pdf).double()
    ).mean()
    return mean.item(), torch.autograd.grad(mean, params)[0].numpy()


def away_from_kinks(field, params, rng, n):
    """Draw positions at which rounding to f16 cannot switch a ReLU, and with it a gradient."""
    kept = np.empty((0, field.n_input_dims), F32)
    while len(kept) < n:
        x = rng.random((max(2 * n, 4096), field.n_input_dims), F32)
        with torch.no_grad():
            _, margin = predict(field, leaf(x), leaf(params))
        kept = np.concatenate([kept, x[margin.numpy() > 3e-3]])
    return kept[:n]


def adam(options, weights, gradients, n_matrix):
    """Return the weights after a step for each of the gradients."""
    w = weights.astype(np.float64)
    m, v, k = np.zeros((3, len(w)))
    is_matrix = np.arange(len(w)) < n_matrix
    beta1, beta2 = float(F32(options.beta1)), float(F32(options.beta2))
    for step, gradient in enumerate(gradients, 1):
        live = np.where(
            is_matrix, options.optimize_matrix_params, options.optimize_non_matrix_params
        )
        if options.skip_zero_grad_non_matrix_params:
            live &= is_matrix | (gradient != 0)
        g = (gradient + np.where(is_matrix, options.l2_reg, options.non_matrix_l2_reg) * w)[live]
        if options.gradient_clipping_magnitude:
            g = g.clip(-options.gradient_clipping_magnitude, options.gradient_clipping_magnitude)
        m[live] = beta1 * m[live] + (1 - beta1) * g
        v[live] = beta2 * v[live] + (1 - beta2) * g * g
        k[live] += 1
        rate = options.learning_rate * np.sqrt(1 - beta2 ** k[live]) / (1 - beta1 ** k[live])
        rate *= np.where(is_matrix, 1, options.non_matrix_learning_rate_factor)[live]
        effective = rate / (np.sqrt(v[live]) + options.epsilon)
        if options.adabound:
            progress = (1 - beta2) * step
            effective = effective.clip(0.1 - 0.1 / (progress + 1), 0.1 + 0.1 / progress)
        decay = rate * (
            options.relative_decay * w[live] + options.absolute_decay * np.sign(w[live])
        )
        w[live] -= decay + effective * m[live]
        if options.clipping_magnitude:
            w[live] = w[live].clip(-options.clipping_magnitude, options.clipping_magnitude)
    return w
