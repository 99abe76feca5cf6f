"""In inference, the drop-in's residual blocks fuse their own layers, and nobody can tell."""

import pytest
import torch
from torch import nn

import pixvox.compat.minkowski as ME
from oracle_sparse import cloud
from pixvox.compat.minkowski.modules.resnet_block import BasicBlock, Bottleneck
from pixvox.compat.minkowski.modules.senet_block import SEBasicBlock, SEBottleneck
from pixvox.torch._plain_calls import CAN_REPLACE_LAYERS
from support import assert_close

pytestmark = pytest.mark.usefixtures("fused_norms")
CHANNELS = 16


@pytest.fixture
def x(device, rng):
    torch.manual_seed(0)
    features = torch.randn(151, CHANNELS, device=device)
    return ME.SparseTensor(features, torch.tensor(cloud(rng, 151), device=device))


def trained(block, x):
    """Give the norms parameters and statistics that matter."""
    for name, parameter in block.named_parameters():
        if "norm" in name:
            nn.init.uniform_(parameter, 0.3, 1)
    block.to(x.device)(x)
    return block.eval()


def assert_inference_is_the_layers(block, x, mode=torch.no_grad):
    """With gradients, a block calls its layers one by one."""
    given, want = x.F.clone(), block(x)
    with mode():
        got = block(x)

    assert got.coordinate_map_key == want.coordinate_map_key
    assert_close(got.F, want.F, 2e-6)
    assert torch.equal(x.F, given)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kind", [BasicBlock, Bottleneck, SEBasicBlock, SEBottleneck])
def test_a_block_gives_what_its_layers_give(x, kind, stride, mode):
    shortcut = ME.MinkowskiConvolution(CHANNELS, CHANNELS, 1, stride, dimension=3)
    options = {"D": 3} if kind in (SEBasicBlock, SEBottleneck) else {"dimension": 3}
    planes = CHANNELS // kind.expansion
    block = kind(CHANNELS, planes, stride, 1, shortcut if stride > 1 else None, **options)
    assert_inference_is_the_layers(trained(block, x), x, mode)


@pytest.mark.skipif(not CAN_REPLACE_LAYERS, reason="this PyTorch keeps its layers")
def test_it_leaves_pytorch_no_addition_or_relu(x, monkeypatch):
    block = trained(BasicBlock(CHANNELS, CHANNELS, dimension=3), x)
    monkeypatch.setattr(torch.Tensor, "relu_", None)
    monkeypatch.setattr(torch.Tensor, "__iadd__", None)

    with torch.no_grad():
        assert block(x).F.min() == 0


@pytest.mark.parametrize("name", ["norm1", "norm2", "norm2.bn", "relu", "relu.module"])
def test_a_hooked_layer_is_called(x, name):
    block = trained(BasicBlock(CHANNELS, CHANNELS, dimension=3), x)
    block.get_submodule(name).register_forward_hook(lambda _, inputs, output: output * output)
    assert_inference_is_the_layers(block, x)


class OneChannel(nn.Module):
    def forward(self, x):
        return x._with(x.F[:, :1])


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("relu", ME.MinkowskiLeakyReLU()),
        ("norm2", ME.MinkowskiInstanceNorm(CHANNELS)),
        ("norm2", ME.MinkowskiBatchNorm(CHANNELS, track_running_stats=False)),
        ("downsample", OneChannel()),
    ],
)
def test_a_layer_may_be_replaced(x, name, layer):
    block = BasicBlock(CHANNELS, CHANNELS, dimension=3)
    setattr(block, name, layer)
    assert_inference_is_the_layers(trained(block, x), x)
