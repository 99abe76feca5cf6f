"""The passes of `fuse_mlp`, in each way that the planner can lay them out."""

import functools
import random

import pytest
import torch
from fused_networks import TOLERANCES, check, derivatives, is_fused, network
from torch import nn

from pixvox import _core, _jit
from pixvox.torch import _fused_mlp, fuse_mlp

SOFTPLUS = functools.partial(nn.Softplus, 5)
ACTIVATIONS = {
    "ReLU": nn.ReLU,
    "LeakyReLU": functools.partial(nn.LeakyReLU, 0.2),
    "Softplus": functools.partial(nn.Softplus, 100),
    "Sigmoid": nn.Sigmoid,
    "Tanh": nn.Tanh,
    "SiLU": nn.SiLU,
    "ELU": functools.partial(nn.ELU, 0.7),
    "GELU": nn.GELU,
    "tanh GELU": functools.partial(nn.GELU, "tanh"),
    "Identity": nn.Identity,
}
SHAPES = {
    "sums on chip": ((32, 64, 64, 4), nn.ReLU),
    "odd widths on chip": ((35, 37, 13), SOFTPLUS),
    "one neuron": ((1, 1, 1), nn.Tanh),
    "more than a group's rows on chip": ((7, 100, 3), nn.SiLU),
    "spilled": ((3, 96, 96, 96, 96, 17), nn.ReLU),
    "unequal": ((40, 200, 24, 130, 6), nn.Tanh),
    "streamed": ((63, 256, 256, 256, 256, 4), nn.ReLU),
    "wide ends": ((131, 256, 257), SOFTPLUS),
    "wider ends": ((601, 48, 450), nn.Tanh),
}

pytestmark = pytest.mark.usefixtures("poisoned_allocations")


@pytest.fixture(params=["cpu-float32", *(f"cuda-{name}" for name in TOLERANCES)])
def setting(request, monkeypatch):
    device, precision = request.param.split("-")
    monkeypatch.setattr(_fused_mlp, "_pays_on_cpu", lambda *_: True)
    return device if device == "cpu" else request.getfixturevalue("fusing_gpu"), precision


@pytest.fixture
def fusing_gpu(torch_cuda, nvrtc):
    if _core.gpu_properties(torch_cuda)["compute_capability"] < 80:
        pytest.skip("this card runs PyTorch's layers")
    return torch_cuda


@pytest.mark.parametrize("name", SHAPES)
def test_every_layout_is_as_accurate_as_pytorch(setting, name):
    assert is_fused(check(network(*SHAPES[name]), *setting, order=2))


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("setting", ["cpu-float32", "cuda-float32", "cuda-float16"], indirect=True)
def test_every_activation_inside_and_last(setting, name):
    layers = network((6, 24, 20, 5), ACTIVATIONS[name], (True, False, True), ACTIVATIONS[name])
    # In so small a network, the few kinks that rounding crosses would decide the comparison.
    assert is_fused(check(layers, *setting, order=2, margin=5e-3))


@pytest.mark.parametrize("setting", ["cpu-float32", "cuda-bfloat16"], indirect=True)
def test_an_activation_on_many_outputs(setting):
    assert is_fused(check(network((9, 32, 333), nn.SiLU, last=nn.Sigmoid), *setting, order=2))


@pytest.mark.parametrize("name", ["odd widths on chip", "spilled", "wide ends"])
@pytest.mark.parametrize("setting", ["cpu-float32", "cuda-float32"], indirect=True)
def test_any_batch_size(setting, name):
    for n in (1, 7, 17, 65, 257, 1000):
        assert is_fused(check(network(*SHAPES[name]), *setting, order=2, n=n))


@pytest.mark.parametrize("name", ["sums on chip", "spilled", "streamed", "wide ends"])
def test_batches_of_many_rounds_and_chunks(fusing_gpu, name):
    assert is_fused(check(network(*SHAPES[name]), fusing_gpu, "bfloat16", order=2, n=70_001))


@pytest.mark.parametrize("name", ["sums on chip", "streamed"])
@pytest.mark.parametrize("setting", ["cpu-float32", "cuda-bfloat16"], indirect=True)
def test_results_repeat_exactly(setting, name):
    model = fuse_mlp(network(*SHAPES[name])).to(setting[0])
    dtype, n = (None, 2001) if setting[0] == "cpu" else (torch.bfloat16, 50_001)
    x = torch.randn(n, model[0].in_features, device=setting[0])

    first, second = (derivatives(model, x, 2, dtype) for _ in range(2))

    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize(
    ("sizes", "precision", "order", "capability", "kibibytes"),
    [
        ((32, 64, 64, 4), "float16", 1, 90, 227),
        ((35, 37, 13), "float32", 2, 80, 163),
        ((9, 256, 256, 256, 3), "bfloat16", 1, 90, 227),
        ((33, 200, 200, 200, 9), "bfloat16", 1, 86, 99),
    ],
)
def test_generated_kernels_compile(monkeypatch, sizes, precision, order, capability, kibibytes):
    monkeypatch.delenv("PIXVOX_PLAN_AS", raising=False)
    layers = tuple(_fused_mlp._Layers(network(sizes)).shapes)
    dtypes = "float32", precision
    source = _core.sequential_source(layers, precision, order, dtypes, kibibytes << 10, capability)
    assert b"pixvox_pass" in _jit.compile_source(source, capability)


def drawn_network(seed):
    """Return a network of random shape, and a precision."""
    draw = random.Random(seed)
    sizes = [draw.randint(1, 70)]
    sizes += [draw.randint(8, draw.choice([40, 80, 150])) for _ in range(draw.randint(1, 3))]
    bias = [draw.random() < 0.7 for _ in sizes]
    activation = draw.choice([nn.ReLU, SOFTPLUS, nn.SiLU])
    layers = network([*sizes, draw.randint(1, 40)], activation, bias)
    return layers, [*TOLERANCES][seed % len(TOLERANCES)]


# Each shape is new code for ptxas, whose handling of wgmma has faults.
@pytest.mark.parametrize("seed", range(20))
def test_networks_of_random_shape(fusing_gpu, seed):
    layers, precision = drawn_network(seed)
    assert is_fused(check(layers, fusing_gpu, precision, order=2, n=997))
