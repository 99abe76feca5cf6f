"""Networks of PyTorch's own layers, and their errors against float64."""

import copy
import itertools

import torch
from torch import nn

from pixvox.torch import fuse_mlp
from support import assert_close

# Bounds for any one tensor. A ReLU that rounding switches accounts for most of a 16-bit error.
TOLERANCES = {"float32": 2e-5, "tfloat32": 2e-4, "float16": 6e-2, "bfloat16": 2e-1}


def network(sizes, activation=nn.ReLU, bias=True, last=None):
    """Its activations stay near 1 in every layer."""
    torch.manual_seed(0)
    layers = []
    for index, (n, m) in enumerate(itertools.pairwise(sizes)):
        linear = nn.Linear(n, m, bias if isinstance(bias, bool) else bias[index])
        nn.init.kaiming_normal_(linear.weight)
        layers += [linear, activation()]
    return nn.Sequential(*layers[:-1], *([last()] if last else []))


def samples(layers, n, margin):
    """Rows whose sums stay this far from every kink."""
    x = torch.randn(2 * n + 64, layers[0].in_features)
    values, is_clear = x, torch.ones(len(x), dtype=torch.bool)
    with torch.no_grad():
        for layer in layers:
            if isinstance(layer, nn.ReLU | nn.LeakyReLU | nn.ELU):
                is_clear &= values.abs().amin(dim=1) > margin
            values = layer(values)
    assert is_clear.sum() >= n
    return x[is_clear][:n]


def derivatives(model, x, order, dtype=None):
    """Return the outputs, and then each order's gradients of x, the weights and the parameters."""
    x = x.detach().requires_grad_()
    with torch.autocast(x.device.type, dtype, dtype is not None):
        y = model(x)
    generator = torch.Generator().manual_seed(1)

    def weights_for(tensor):
        exact = torch.randn(tensor.shape, generator=generator).bfloat16()
        return exact.to(tensor.device, tensor.dtype)

    results, weights, parameters = [[y]], weights_for(y).requires_grad_(), [*model.parameters()]
    outputs, upstream = y, weights
    for level in range(1, order + 1):
        leaves = [x, *([weights] if level > 1 else []), *parameters]
        found = torch.autograd.grad(
            outputs, leaves, upstream, create_graph=level < order, allow_unused=True
        )
        found = [
            torch.zeros_like(a) if b is None else b for a, b in zip(leaves, found, strict=True)
        ]
        split = len(leaves) - len(parameters)
        results += [*([each] for each in found[:split]), found[split:]]
        outputs, upstream = found[0], weights_for(x)
    return results


def error_of(tensors, exact):
    pairs = zip(tensors, exact, strict=True)
    return sum(float((got.detach() - want.detach()).square().sum()) for got, want in pairs) ** 0.5


def check(layers, device, precision, order, n=4099, margin=2e-4):
    """Our errors are within 1.5 times PyTorch's, or within a few units of float32's last place."""
    x, layers = samples(layers, n, margin).to(device), layers.to(device)
    dtype = getattr(torch, precision) if precision in ("float16", "bfloat16") else None
    torch.backends.cuda.matmul.allow_tf32 = precision == "tfloat32"
    try:
        ours = derivatives(fuse_mlp(layers), x, order, dtype)
        theirs = derivatives(layers, x, order, dtype)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    exact = derivatives(copy.deepcopy(layers).double(), x.double(), order)

    for got, other, want in zip(ours, theirs, exact, strict=True):
        assert [each.dtype for each in got] == [each.dtype for each in other]
        size = error_of([0 * each for each in want], want)
        error, their_error = (error_of(each, want) for each in (got, other))
        # cuBLAS may ignore the permission to use TF32, and then sets no standard for it.
        if n > 1000 and precision != "tfloat32":
            assert error <= max(1.5 * their_error, 5e-7 * size), (error, their_error, size)
        for one, its_exact in zip(got, want, strict=True):
            assert_close(one, its_exact, TOLERANCES[precision])
    return ours[0][0]


def is_fused(y):
    return "Fused" in y.grad_fn.name()
