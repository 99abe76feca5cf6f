"""Fields through the PyTorch interfaces. A step's loss and optimizer are left out."""

import importlib
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

import pixvox.compat.tinycudann as drop_in
import pixvox.torch as pvt
from asv_bench.benchmarks.workloads import VOLUME_GRID, WORKLOADS
from asv_bench.peers.contest import Contest, Setting, both_ways, one_way
from pixvox.fields import MLP


def tinycudann(setting: Setting, module: str) -> Iterator[Contest]:
    """The peer is timed with and without its JIT, since either may be the faster."""
    peer = importlib.import_module(module)
    for name, workload in WORKLOADS.items():
        network = workload.network.to_json() | {"otype": "FullyFusedMLP"}
        # The peer fuses networks of up to 128 neurons.
        network |= {"otype": "CutlassMLP"} if workload.network.n_neurons > 128 else {}
        given = workload.n_input_dims, workload.n_output_dims, workload.encoding.to_json(), network
        ours, theirs = (kind.NetworkWithInputEncoding(*given) for kind in (drop_in, peer))
        theirs.load_state_dict(ours.state_dict())
        x = torch.from_dlpack(next(workload.batches(setting.device))[0])
        x = x[: setting.count(len(x))]
        gradient = setting.normal(len(x), workload.n_output_dims).to(ours(x).dtype) / 256
        for uses_jit in [False, True] if workload.network.n_neurons <= 128 else [False]:
            theirs.jit_fusion, label = uses_jit, f"{name}, {'JIT' if uses_jit else 'static'}"
            pair = [(partial(model, x), model.parameters()) for model in (ours, theirs)]
            yield Contest(f"{label}, inference", *(one_way(call) for call, _ in pair))
            yield Contest(f"{label}, both ways", *(both_ways(*each, gradient) for each in pair))


def eikonal(setting: Setting, module: str) -> Iterator[Contest]:
    """The peer is the usual way round a network without second derivatives: PyTorch's own."""
    network = MLP(n_neurons=64, n_hidden_layers=2, activation="Softplus")
    field = pvt.Field(3, 1, encoding=VOLUME_GRID, network=network, device=setting.device)
    grid = pvt.Encoding(3, VOLUME_GRID, output_dtype=setting.dtype, device=setting.device)
    sizes = [64 * 32, 64 * 64, 16 * 64, grid.params.numel()]
    with torch.no_grad():
        field.params[-sizes[-1] :].normal_(std=1e-2)
    *weights, table = field.params.detach().split(sizes)
    grid.params = nn.Parameter(table.clone())
    first, second, last = (
        nn.Parameter(weight.view(-1, columns)[:rows].clone())
        for weight, rows, columns in zip(weights, (64, 64, 1), (32, 64, 64), strict=True)
    )
    x = torch.rand(setting.count(1 << 18), 3, device=setting.device)
    true = (x - 0.5).norm(dim=1, keepdim=True) - 0.3

    def loss_of(distance: Tensor, normal: Tensor) -> Tensor:
        # A sum, because a mean's gradients would be too small for f16.
        return (distance - true).abs().sum() + 0.1 * (normal.norm(dim=1) - 1).square().sum()

    def ours() -> list[Tensor]:
        loss = loss_of(*field.value_and_gradient(x))
        return [loss.detach(), torch.autograd.grad(loss, field.params)[0][-sizes[-1] :]]

    def theirs() -> list[Tensor]:
        points = x.detach().requires_grad_()
        with torch.autocast(setting.device, enabled=setting.device != "cpu"):
            hidden = nn.functional.softplus(grid(points) @ first.T, beta=10)
            distance = (nn.functional.softplus(hidden @ second.T, beta=10) @ last.T).float()
        normal = torch.autograd.grad(distance.sum(), points, create_graph=True)[0]
        loss = loss_of(distance, normal)
        return [loss.detach(), torch.autograd.grad(loss, [grid.params, first, second, last])[0]]

    yield Contest("eikonal loss, both ways", ours, theirs)
