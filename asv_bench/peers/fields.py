"""Fields through the PyTorch interfaces. A step's loss and optimizer are left out."""

import importlib
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import pixvox.compat.tinycudann as drop_in
import pixvox.torch as pvt
from asv_bench.benchmarks.torch_models.fields import GridWithTorchNetwork, eikonal_loss
from asv_bench.benchmarks.workloads import SMOOTH_NETWORK, VOLUME_GRID, WORKLOADS
from asv_bench.peers.contest import Contest, Setting, both_ways, one_way


def tinycudann(setting: Setting, module: str) -> Iterator[Contest]:
    """The peer is timed with and without its JIT, since either may be the faster."""
    peer = importlib.import_module(module)
    for name, workload in WORKLOADS.items():
        network = workload.network.to_json() | {"otype": "FullyFusedMLP"}
        # The peer fuses networks of up to 128 neurons.
        network |= {"otype": "CutlassMLP"} if workload.network.n_neurons > 128 else {}
        given = workload.n_input_dims, workload.n_output_dims, workload.encoding.to_json(), network
        ours, theirs = (kind.NetworkWithInputEncoding(*given) for kind in (drop_in, peer))
        theirs.to(setting.device).load_state_dict(ours.to(setting.device).state_dict())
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
    field = pvt.Field(3, 1, encoding=VOLUME_GRID, network=SMOOTH_NETWORK, device=setting.device)
    peer = GridWithTorchNetwork(setting.device, setting.dtype)
    table = slice(field.n_matrix_params, None)
    with torch.no_grad():
        field.params[table].normal_(std=1e-2)
        peer.grid.params.copy_(field.params[table])
        for matrix, offset in zip(peer.matrices, (0, 64 * 32, 64 * 96), strict=True):
            matrix.view(-1).copy_(field.params[offset : offset + matrix.numel()])
    x = torch.rand(setting.count(1 << 18), 3, device=setting.device)
    true = (x - 0.5).norm(dim=1, keepdim=True) - 0.3

    def ours() -> list[Tensor]:
        loss = eikonal_loss(field, x, true)
        return [loss.detach(), torch.autograd.grad(loss, field.params)[0][table]]

    def theirs() -> list[Tensor]:
        loss = eikonal_loss(peer, x, true)
        return [loss.detach(), torch.autograd.grad(loss, [peer.grid.params, *peer.matrices])[0]]

    yield Contest("eikonal loss, both ways", ours, theirs)
