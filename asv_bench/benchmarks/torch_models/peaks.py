"""Each function returns the bytes that a workload adds to its inputs at its peak."""

import functools
import gc

import torch
from torch import Tensor, nn

import pixvox as pv
import pixvox.torch as fused
from pixvox import _core

from .. import clouds, drop_in, sparse
from ..timing import Work
from ..workloads import WORKLOADS, eikonal_batches, eikonal_trainer, workload_of
from . import detection, fields
from .unet import training_step

cloud = functools.cache(clouds.cloud)


def peak_of(work: Work) -> int:
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = _core.pool_use("cuda")["in_use"] + torch.cuda.memory_allocated()
    work()
    torch.cuda.synchronize()
    return _core.pool_use("cuda")["peak"] + torch.cuda.max_memory_allocated() - before


def inference(name: str) -> int:
    field, x = WORKLOADS[name].trainer("cuda").field, next(WORKLOADS[name].batches("cuda"))[0]
    return peak_of(lambda: field(x))


def step(variant: str, options: dict) -> int:
    batch = next(workload_of(variant).batches("cuda"))
    return peak_of(lambda: workload_of(variant).trainer("cuda", **options).step(*batch))


def drop_in_step(name: str) -> int:
    """Of the eager step, since a graph's pool keeps what it frees."""
    batch = [*map(torch.from_dlpack, next(WORKLOADS[name].batches("cuda")))]
    return peak_of(lambda: twice(functools.partial(fields.drop_in_step(WORKLOADS[name]), *batch)))


def eikonal() -> int:
    batch = next(eikonal_batches("cuda"))
    return peak_of(lambda: eikonal_trainer("cuda").step(*batch))


def nerfacto() -> int:
    return peak_of(drop_in.Nerfacto().track_forward_and_backward)


def kernel_map(name: str, for_training: bool) -> int:
    coordinates = pv.asarray(cloud(name), "cuda")
    return peak_of(lambda: sparse.build_kernel_map(coordinates, for_training))


def sparse_convolution(both_ways: bool, name: str, channels: int) -> int:
    features = torch.randn(len(cloud(name)), channels, device="cuda", dtype=torch.half)
    x = pv.sparse.SparseTensor(features, torch.tensor(cloud(name), device="cuda"))
    weight = features.new_ones(27, channels, channels)
    work = functools.partial(sparse.convolve_both_ways if both_ways else pv.sparse.conv, x, weight)
    work()
    return peak_of(work)


def pruning(name: str) -> int:
    features, coordinates, mask = sparse.pruning_inputs(cloud(name))
    x = pv.sparse.SparseTensor(features, coordinates)
    return peak_of(lambda: pv.sparse.prune(x, mask))


def unet(network: str) -> int:
    sites = cloud(clouds.CLOUDS[0])
    coordinates, extent = torch.tensor(sites, device="cuda"), (sites.max(axis=0) + 1).tolist()
    return peak_of(
        lambda: twice(functools.partial(training_step(network, "pixvox"), coordinates, extent))
    )


def twice(step: Work) -> None:
    """The optimizer has its state from the second step on."""
    step()
    step()


def ssd() -> int:
    # A first step tries cuDNN's plans, whose workspaces are not the step's.
    detection.training_step("pixvox")()
    return peak_of(lambda: twice(detection.training_step("pixvox")))


def boxes(name: str) -> int:
    return peak_of(detection.box_calls()[name])


def nms(count: int, classes: int) -> int:
    return peak_of(detection.nms_calls(count, classes, "cuda")[0])


def layer_peak(both_ways: bool, layer: nn.Module, inputs: list[Tensor]) -> int:
    gradient, sources = torch.randn_like(layer(*inputs)), [*inputs, *layer.parameters()]

    def work() -> None:
        y = layer(*inputs)
        if both_ways:
            torch.autograd.grad(y, sources, gradient)

    work()
    return peak_of(work)


def batch_norm(both_ways: bool, channels: int, side: int, adds: bool) -> int:
    inputs = [detection.images(channels, side) for _ in range(1 + adds)]
    return layer_peak(both_ways, fused.BatchNorm2d(channels, relu=True).cuda(), inputs)


def max_pool(both_ways: bool) -> int:
    return layer_peak(both_ways, fused.MaxPool2d(3, 2, 1), [detection.images(64, 150)])


def multibox_loss(both_ways: bool) -> int:
    make, heads = detection.loss_and_heads()
    return layer_peak(both_ways, make(fused).cuda(), heads)


def convolution(
    both_ways: bool, inputs: int, outputs: int, side: int, stride: int, bias: bool
) -> int:
    layer = fused.Conv2d(inputs, outputs, 3, stride, 1, bias=bias)
    layer.to("cuda", torch.float16, memory_format=torch.channels_last)
    return layer_peak(both_ways, layer, [detection.images(inputs, side)])
