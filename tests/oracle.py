"""The fields' formulas in float64 PyTorch. Gradients come from autograd."""

import itertools
import math

import numpy as np
import torch

from pixvox.fields import DenseGrid, HashGrid, Identity, RelativeL2

F32 = np.float32
PRIMES = (1, 2654435761, 805459861)
ACTIVATIONS = {
    "None": lambda x: x,
    "ReLU": torch.relu,
    "Exponential": torch.exp,
    "Sigmoid": torch.sigmoid,
}


def up(count, multiple):
    return -(-count // multiple) * multiple


def grid_levels(grid, n_dims):
    """Yield each level's scale, resolution, size, and whether it is hashed."""
    for level in range(grid.n_levels):
        exponent = F32(level) * F32(math.log2(F32(grid.per_level_scale)))
        scale = F32(2.0 ** float(exponent)) * F32(grid.base_resolution) - F32(1)
        resolution = math.ceil(scale) + 1
        size = up(min(resolution**n_dims, 2**31 - 1), 8)
        if isinstance(grid, HashGrid):
            size = min(size, 2**grid.log2_hashmap_size)
        elif not isinstance(grid, DenseGrid):
            size = min(size, grid.base_resolution**n_dims)
        yield (
            float(scale),
            resolution,
            size,
            isinstance(grid, HashGrid) and size < resolution**n_dims,
        )


def encode(encoding, x, params):
    if isinstance(encoding, Identity):
        return encoding.scale * x + encoding.offset
    n_dims = x.shape[1]
    table = params.reshape(-1, encoding.n_features_per_level)
    columns, offset = [], 0
    for scale, resolution, size, hashed in grid_levels(encoding, n_dims):
        exact = scale * x + 0.5
        # The position is defined to be rounded to float32; its derivative is not.
        position = exact + (exact.float().double() - exact).detach()
        cell = position.detach().floor()
        fraction, total = position - cell, 0
        for corner in itertools.product((0, 1), repeat=n_dims):
            vertex = (cell.numpy().astype(np.int64) + corner).astype(np.uint32)
            if hashed:
                index = np.bitwise_xor.reduce(vertex * np.uint32(PRIMES[:n_dims]), axis=1)
            else:
                strides = np.uint32([resolution**axis % 2**32 for axis in range(n_dims)])
                index = (vertex * strides).sum(axis=1, dtype=np.uint32)
            weight = torch.where(torch.tensor(corner) == 1, fraction, 1 - fraction).prod(dim=1)
            total = total + weight[:, None] * table[offset + index.astype(np.int64) % size]
        columns.append(total)
        offset += size
    assert offset == len(table)
    return torch.cat(columns, dim=1)


def matrix_shapes(field):
    encoding, network = field.encoding, field.network
    is_grid = not isinstance(encoding, Identity)
    width = encoding.n_levels * encoding.n_features_per_level if is_grid else field.n_input_dims
    sizes = [up(width, 16), *[network.n_neurons] * network.n_hidden_layers]
    return list(zip([*sizes[1:], up(field.n_output_dims, 16)], sizes, strict=True))


def n_matrix_params(field):
    return sum(rows * columns for rows, columns in matrix_shapes(field))


def predict(field, x, params):
    """Return the field's values, and how near each sample comes to a kink of a ReLU."""
    shapes = matrix_shapes(field)
    *matrices, rest = params.split(
        [r * c for r, c in shapes] + [len(params) - n_matrix_params(field)]
    )
    layer = encode(field.encoding, x, rest)
    padding = float(isinstance(field.encoding, Identity))
    layer = torch.nn.functional.pad(layer, (0, shapes[0][1] - layer.shape[1]), value=padding)
    margin = torch.full((len(x),), math.inf, dtype=torch.float64)
    for index, (matrix, shape) in enumerate(zip(matrices, shapes, strict=True)):
        layer = layer @ matrix.reshape(shape).T
        name = "ReLU" if index < len(shapes) - 1 else field.network.output_activation
        if index == len(shapes) - 1:
            layer = layer[:, : field.n_output_dims]
        if name == "ReLU":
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


def loss_and_gradient(field, loss, x, targets, params):
    params = leaf(params)
    y, _ = predict(field, leaf(x), params)
    terms = (y - torch.tensor(targets)).square()
    if isinstance(loss, RelativeL2):
        terms = terms / (y.detach().square() + 0.01)
    return terms.mean().item(), torch.autograd.grad(terms.mean(), params)[0].numpy()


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
