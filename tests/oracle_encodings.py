"""The encodings in float64 PyTorch."""

import itertools
import math

import numpy as np
import torch
from numpy.polynomial import Legendre, Polynomial

from pixvox import fields

F32 = np.float32
PRIMES = (1958374283, 2654435761, 805459861, 3674653429, 2097192037, 1434869437, 2165219737)
GRIDS = fields.HashGrid | fields.DenseGrid | fields.TiledGrid


def up(count, multiple):
    return -(-count // multiple) * multiple


def pcg_output(number, seed=1337):
    """Output `number` of PCG32, by the closed form of its linear recurrence."""
    a, c = 6364136223846793005, 3
    power = pow(a, number, (a - 1) << 64)
    state = (power * ((c + seed) * a + c) + c * ((power - 1) // (a - 1))) % 2**64
    mixed, rotation = ((state >> 18 ^ state) >> 27) % 2**32, state >> 59
    return (mixed >> rotation | mixed << (32 - rotation)) % 2**32


def pcg_uniform(number, seed=1337):
    """The fraction that the top 23 bits of that output make."""
    return (pcg_output(number, seed) >> 9) / 2**23


def grid_levels(grid, n_dims):
    """Yield each level's scale, resolution, size, whether it is hashed, and its indexed axes."""
    is_hash = isinstance(grid, fields.HashGrid)
    for level in range(grid.n_levels):
        exponent = F32(level) * F32(math.log2(F32(grid.per_level_scale)))
        scale = F32(2.0 ** float(exponent)) * F32(grid.base_resolution) - F32(1)
        resolution = math.ceil(scale) + 1
        size = up(min(resolution**n_dims, 2**31 - 1), 8)
        if is_hash:
            size = min(size, 2**grid.log2_hashmap_size)
        elif isinstance(grid, fields.TiledGrid):
            size = min(size, grid.base_resolution**n_dims)
        hashed, n_axes = is_hash and size < resolution**n_dims, n_dims
        if grid.index_rule == "Legacy":
            strides = [resolution**axis % 2**32 for axis in range(n_dims + 1)]
            n_axes = next((i for i in range(n_dims) if strides[i] > size), n_dims)
            hashed = is_hash and size < strides[n_axes]
        yield float(scale), resolution, size, hashed, n_axes


def hash_of(name, vertex):
    n_dims = vertex.shape[1]
    if name == "BaseConvert":
        factors = np.uint32([pow(2531011, n_dims - axis, 2**32) for axis in range(n_dims)])
        return (vertex * factors).sum(axis=1, dtype=np.uint32)
    if name == "Rng":
        shifted = vertex.astype(np.uint64) << np.uint64(np.arange(n_dims) * (64 // n_dims))
        return np.uint32([pcg_output(int(j)) for j in np.bitwise_xor.reduce(shifted, axis=1)])
    factors = {"CoherentPrime": (1, *PRIMES[1:]), "Prime": PRIMES, "ReversedPrime": PRIMES[::-1]}
    return np.bitwise_xor.reduce(vertex * np.uint32(factors[name][:n_dims]), axis=1)


def grid_features(grid, x, params):
    n_dims = x.shape[1]
    table = params.reshape(-1, grid.n_features_per_level)
    columns, offset = [], 0
    for scale, resolution, size, hashed, n_axes in grid_levels(grid, n_dims):
        exact = scale * x + 0.5
        # The position is defined to be rounded to float32; its derivative is not.
        position = exact + (exact.float().double() - exact).detach()
        cell = position.detach().floor()
        t, total = position - cell, 0
        blend = {"Linear": t, "Smoothstep": 3 * t**2 - 2 * t**3, "Nearest": 0 * t}[
            grid.interpolation
        ]
        for corner in itertools.product((0, 1), repeat=n_dims):
            vertex = (cell.numpy().astype(np.int64) + corner).astype(np.uint32)
            if hashed:
                index = hash_of(grid.hash, vertex)
            else:
                strides = np.uint32([resolution**axis % 2**32 for axis in range(n_dims)])
                index = (vertex * strides)[:, :n_axes].sum(axis=1, dtype=np.uint32)
            # The derivatives of Tensor.prod divide, which leaves noise where a higher one is zero.
            weight = math.prod(torch.where(torch.tensor(corner) == 1, blend, 1 - blend).unbind(1))
            total = total + weight[:, None] * table[offset + index.astype(np.int64) % size]
        columns.append(total)
        offset += size
    return torch.cat(columns, dim=1)


def harmonics(degree, inputs):
    x, y, z = (2 * inputs - 1).T
    columns = []
    for band in range(degree):
        for m in range(-band, band + 1):
            a = abs(m)
            coefficients = Legendre.basis(band).deriv(a).convert(kind=Polynomial).coef
            legendre = sum(float(c) * z**power for power, c in enumerate(coefficients))
            ratio = math.factorial(band - a) / math.factorial(band + a)
            norm = math.sqrt((2 * band + 1) * ratio / (4 * math.pi))
            around = torch.complex(x, y) ** a
            wave = (-1) ** a * 2**0.5 * (around.real if m > 0 else around.imag) if m else 1
            columns.append(norm * legendre * wave)
    return torch.stack(columns, dim=1)


def one_blob(n_bins, x):
    def integral(u):
        u = u.clamp(-1, 1)
        return 0.5 + 15 / 16 * (u - 2 * u**3 / 3 + u**5 / 5)

    t = torch.arange(n_bins + 1) / n_bins - x[..., None]
    return sum(integral(n_bins * (t + shift)) for shift in (-1, 0, 1)).diff().flatten(1)


def children(composite, n_dims):
    """Yield each child that reads anything, with its first input and its number of inputs."""
    cursor, claimed = 0, sum(part.n_dims_to_encode or 0 for part in composite.nested)
    for part in composite.nested:
        count = n_dims - claimed if part.n_dims_to_encode is None else part.n_dims_to_encode
        cursor = cursor if part.dims_to_encode_begin is None else part.dims_to_encode_begin
        if count:
            yield part.encoding, cursor, count
        cursor += count


def alignment(encoding, n_dims):
    if isinstance(encoding, fields.Composite):
        return math.lcm(*(alignment(child, n) for child, _, n in children(encoding, n_dims)))
    return encoding.n_features_per_level if isinstance(encoding, GRIDS) else 1


def n_params(encoding, n_dims):
    if isinstance(encoding, fields.Composite):
        return sum(n_params(child, n) for child, _, n in children(encoding, n_dims))
    if isinstance(encoding, GRIDS):
        return encoding.n_features_per_level * sum(
            level[2] for level in grid_levels(encoding, n_dims)
        )
    return 0


def width(encoding, n_dims):
    params = torch.zeros(1).double().expand(n_params(encoding, n_dims))
    return encode(encoding, torch.zeros(1, n_dims).double(), params).shape[1]


def composite_features(composite, x, params, padded):
    parts = list(children(composite, x.shape[1]))
    shares = params.split([n_params(child, n) for child, _, n in parts])
    widths = [width(child, n) for child, _, n in parts]
    if composite.reduction == "Concatenation":
        for i, (child, _, n) in enumerate(parts[1:]):
            widths[i] = up(sum(widths[: i + 1]), alignment(child, n)) - sum(widths[:i])
        widths[-1] = (padded or sum(widths)) - sum(widths[:-1])
    else:
        widths = [padded or up(widths[0], alignment(composite, x.shape[1]))] * len(parts)
    outputs = [
        encode(child, x[:, first : first + n], share, columns)
        for (child, first, n), share, columns in zip(parts, shares, widths, strict=True)
    ]
    if composite.reduction == "Concatenation":
        return torch.cat(outputs, dim=1)
    return sum(outputs) if composite.reduction == "Sum" else math.prod(outputs)


def encode(encoding, x, params, padded=None):
    """Return the features, padded to `padded` columns if that is given."""
    match encoding:
        case fields.Composite():
            return composite_features(encoding, x, params, padded)
        case fields.Identity():
            y = encoding.scale * x + encoding.offset
        case fields.Empty():
            y = x[:, :0]
        case fields.Frequency():
            angle = math.pi * x[..., None] * 2.0 ** torch.arange(encoding.n_frequencies)
            y = torch.stack([angle.sin(), angle.cos()], dim=3).flatten(1)
        case fields.TriangleWave():
            k = torch.arange(encoding.n_frequencies)
            y = (4 * ((x[..., None] * 2.0 ** (k - 1) + k / 4) % 1 - 0.5).abs() - 1).flatten(1)
        case fields.OneBlob():
            y = one_blob(encoding.n_bins, x)
        case fields.SphericalHarmonics():
            y = harmonics(encoding.degree, x)
        case _:
            y = grid_features(encoding, x, params)
    extra = padded - y.shape[1] if padded else 0
    sides = (extra, 0) if isinstance(encoding, fields.SphericalHarmonics) else (0, extra)
    return torch.nn.functional.pad(y, sides, value=float(not isinstance(encoding, GRIDS)))
