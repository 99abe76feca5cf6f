"""`SparseSequential` runs a batch norm and its ReLU as one kernel, and nobody can tell."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import pixvox.compat.spconv.pytorch as spconv
from oracle_sparse import cloud, random
from pixvox.torch._plain_calls import CAN_REPLACE_LAYERS
from support import assert_close

pytestmark = pytest.mark.usefixtures("fused_norms")
CHANNELS = 20


@pytest.fixture
def x(device, rng):
    torch.manual_seed(0)
    sites = cloud(rng, 101)
    indices = torch.tensor(sites - sites.min(0), device=device)
    features = random(rng, (101, CHANNELS), device, torch.float32)
    return spconv.SparseConvTensor(features, indices, [16] * 3, 2)


def sequence(norm=nn.BatchNorm1d, relu=nn.ReLU, **options):
    net = spconv.SparseSequential(
        norm(CHANNELS, **options), relu(), nn.Linear(CHANNELS, CHANNELS), norm(CHANNELS, **options)
    )
    for parameter in net[0].parameters():
        nn.init.uniform_(parameter, 0.3, 1)
    # The norm that follows would cancel a bias, and leave rounding errors for its gradient.
    net[2].bias = None
    return net


def one_by_one(net, features):
    for layer in net:
        features = layer(features)
    return features


def assert_like_pytorch(net, x, run=lambda net, x: net(x).features):
    twin, given = copy.deepcopy(net), x.features.detach().clone()

    got, want = run(net, x), one_by_one(twin, x.features)

    assert torch.equal(x.features, given)
    assert_close(got, want, 2e-6)
    for found, wanted in zip(net.buffers(), twin.buffers(), strict=True):
        assert_close(found, wanted, 2e-6)
    found, wanted = (
        torch.autograd.grad((y + 0.3).sin().sum(), [x.features, *model.parameters()])
        for y, model in ((got, net), (want, twin))
    )
    for pair in zip(found, wanted, strict=True):
        assert_close(*pair, 2e-5)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"eps": 1e-3, "momentum": 0.01},
        {"momentum": None},
        {"affine": False},
        {"track_running_stats": False},
        {"norm": spconv.SparseBatchNorm, "relu": spconv.SparseReLU},
        {"relu": nn.LeakyReLU},
    ],
)
def test_a_sequence_gives_what_its_layers_give(device, x, training, options):
    assert_like_pytorch(sequence(**options).to(device).train(training), x)


def test_checkpointing_works(device, x):
    # Running twice moves the statistics twice.
    net = sequence(track_running_stats=False).to(device)
    assert_like_pytorch(net, x, lambda net, x: checkpoint(net, x, use_reentrant=False).features)


@pytest.mark.skipif(not CAN_REPLACE_LAYERS, reason="this PyTorch keeps its layers")
def test_the_norm_and_the_relu_are_one_step(device, x):
    y = spconv.SparseSequential(nn.BatchNorm1d(CHANNELS), nn.ReLU()).to(device)(x).features
    alone = spconv.SparseBatchNorm(CHANNELS).to(device)(x).features

    assert y.grad_fn.name() == alone.grad_fn.name() == "RowNormBackward"
    assert y.grad_fn.next_functions[0][0].variable is x.features
    assert torch.equal(y, alone.relu())


@pytest.mark.parametrize("index", [0, 1])
def test_a_hook_sees_the_norms_result(device, x, index):
    net, seen = sequence().to(device), []
    want = copy.deepcopy(net[0])(x.features)
    net[index].register_forward_hook(
        lambda _, inputs, output: seen.append((output, *inputs)[index])
    )

    net(x)

    assert len(seen) == 1
    assert_close(seen[0], want, 2e-6)


def test_subclasses_are_called(device, x):
    class ShiftedNorm(nn.BatchNorm1d):
        def forward(self, input):
            return super().forward(input) + 1

    class ShiftedReLU(nn.ReLU):
        def forward(self, input):
            return super().forward(input - 1)

    assert_like_pytorch(sequence(norm=ShiftedNorm).to(device), x)
    assert_like_pytorch(sequence(relu=ShiftedReLU).to(device), x)


def test_inference_mode_works(device, x):
    net = sequence().to(device).eval()
    with torch.inference_mode():
        assert_close(net(x).features, one_by_one(net, x.features), 2e-6)


@pytest.mark.parametrize("shape", [(101, CHANNELS), (7, CHANNELS, CHANNELS)])
def test_the_sparse_norm_takes_plain_tensors_as_pytorchs_does(device, rng, shape):
    features = random(rng, shape, device, torch.float32)
    norm, twin = spconv.SparseBatchNorm(CHANNELS).to(device), nn.BatchNorm1d(CHANNELS).to(device)

    y = norm(features)

    assert (y.grad_fn.name() == "RowNormBackward") == (CAN_REPLACE_LAYERS and len(shape) == 2)
    for pair in zip((y, *norm.buffers()), (twin(features), *twin.buffers()), strict=True):
        assert_close(*pair, 2e-6)
