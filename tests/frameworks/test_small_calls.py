"""A small batch without autograd takes the parameters and inputs as they are."""

import pytest
import torch

import pixvox.torch as pvt
from pixvox.fields import MLP
from support import SMALL_GRID

ROWS_TO_BE_PACKED = 9000


def assert_same_bits(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("inputs", "width", "activation"),
    [(1, 16, "ReLU"), (4, 32, "Tanh"), (37, 64, "ReLU"), (48, 128, "SiLU"), (5, 256, "ReLU")],
)
def test_a_small_batch_gives_what_it_does_within_a_large_one(
    cuda, rng, inputs, width, activation, dtype
):
    shape = MLP(n_neurons=width, n_hidden_layers=2, activation=activation)
    network = pvt.Network(inputs, 19, shape, device=cuda)
    x = torch.tensor(rng.uniform(-1, 1, (ROWS_TO_BE_PACKED, inputs)), dtype=dtype, device=cuda)

    whole = network(x)

    for rows in (slice(1, 2), slice(3, 100), slice(0, 4099)):
        assert_same_bits(network(x[rows]), whole[rows])
        with torch.no_grad():
            assert_same_bits(network(x[rows]), whole[rows])


@pytest.mark.parametrize("precision", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("stored", [torch.float32, torch.float16, torch.float64])
def test_parameters_round_alike_with_and_without_autograd(device, precision, stored):
    shape = MLP(n_neurons=16, n_hidden_layers=1)
    field = pvt.Field(3, 2, encoding=SMALL_GRID, network=shape, precision=precision)
    network = pvt.Network(3, 2, shape, precision=precision)
    x = torch.linspace(0, 1, 99, device=device).view(33, 3)

    for model in (field.to(device, stored), network.to(device, stored)):
        want = model(x)
        with torch.no_grad():
            assert_same_bits(model(x), want)


@torch.no_grad()
def test_it_neither_casts_nor_takes_scratch(cuda):
    network = pvt.Network(4, 4, MLP(n_neurons=16, n_hidden_layers=1), device=cuda)
    x = torch.ones(16, 4, device=cuda)
    before = torch.cuda.memory_stats()["allocation.all.allocated"]

    network(x)

    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1
