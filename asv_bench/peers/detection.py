"""The layers against PyTorch's, eager and on a GPU compiled, and NMS against torchvision's."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

import pixvox.torch as fused
from asv_bench.benchmarks.detect import CONVOLUTIONS, NORMS, SUPPRESSIONS
from asv_bench.benchmarks.torch_models.detection import BATCH, nms_calls, stock
from asv_bench.peers.contest import Contest, Setting, both_ways


def _images(setting: Setting, channels: int, side: int) -> Tensor:
    return setting.normal(setting.count(BATCH), side, side, channels).permute(0, 3, 1, 2)


def _contests(
    name: str, setting: Setting, make: Callable[[object], nn.Module], inputs: list[Tensor]
) -> Iterator[Contest]:
    ours, theirs = (make(layers).to(setting.device) for layers in (fused, stock))
    theirs.load_state_dict(ours.state_dict())
    gradient = torch.randn_like(ours(*[x.requires_grad_() for x in inputs]))

    def passes(layer: nn.Module) -> Callable:
        return both_ways(partial(layer, *inputs), [*inputs, *layer.parameters()], gradient)

    yield Contest(f"{name}, both ways, eager", passes(ours), passes(theirs))
    if setting.device != "cpu":
        torch.compiler.reset()
        compiled = torch.compile(theirs, fullgraph=True, dynamic=False)
        yield Contest(f"{name}, both ways, compiled", passes(ours), passes(compiled))


def layers(setting: Setting, module: str) -> Iterator[Contest]:
    for name, (channels, side, adds) in NORMS.items():
        inputs = [_images(setting, channels, side) for _ in range(1 + adds)]
        yield from _contests(
            f"batch norm {name}",
            setting,
            lambda kind, c=channels: kind.BatchNorm2d(c, relu=True),
            inputs,
        )
    yield from _contests(
        "max pooling", setting, lambda kind: kind.MaxPool2d(3, 2, 1), [_images(setting, 64, 150)]
    )


def convolutions(setting: Setting, module: str) -> Iterator[Contest]:
    torch.backends.cudnn.benchmark = True
    for name, (inputs, outputs, side, stride, bias) in CONVOLUTIONS.items():

        def make(
            kind: object, given: tuple = (inputs, outputs, 3, stride, 1, 1, 1, bias)
        ) -> nn.Module:
            return kind.Conv2d(*given).to(setting.dtype, memory_format=torch.channels_last)

        yield from _contests(f"convolution {name}", setting, make, [_images(setting, inputs, side)])


def suppression(setting: Setting, module: str) -> Iterator[Contest]:
    for name, (count, classes) in SUPPRESSIONS.items():
        ours, theirs = nms_calls(setting.count(count), classes, setting.device)
        yield Contest(f"NMS of {name}", lambda f=ours: [f()], lambda f=theirs: [f()])
