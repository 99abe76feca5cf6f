"""Training steps of fields, as a PyTorch program writes them."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

import pixvox as pv
import pixvox.compat.tinycudann as tcnn
import pixvox.torch as pvt

from ..timing import Work
from ..workloads import ADAM, N_BATCHES, VOLUME_GRID, Workload
from .capture import captured

Batches = Iterator[tuple[pv.Array, pv.Array]]
Step = Callable[[Tensor, Tensor], None]


def adam_step(loss_of: Callable[[Tensor, Tensor], Tensor], params: Iterable[Tensor | dict]) -> Step:
    betas = ADAM.beta1, ADAM.beta2
    optimizer = pvt.Adam(params, ADAM.learning_rate, betas, ADAM.epsilon, l2_reg=ADAM.l2_reg)

    def step(inputs: Tensor, targets: Tensor) -> None:
        optimizer.zero_grad()
        loss_of(inputs, targets).backward()
        optimizer.step()

    return step


def replayed(step: Step, batches: Batches) -> Work:
    """Each batch has a graph of its own, as in a Trainer."""
    tensors = [[*map(torch.from_dlpack, each)] for each in itertools.islice(batches, N_BATCHES)]
    replays = itertools.cycle([captured(partial(step, *batch)) for batch in tensors])
    return lambda: next(replays)()


def drop_in_step(workload: Workload) -> Step:
    dims = workload.n_input_dims, workload.n_output_dims
    model = tcnn.NetworkWithInputEncoding(
        *dims, workload.encoding.to_json(), workload.network.to_json()
    )
    native = pvt.Field(*dims, encoding=workload.encoding, network=workload.network, device="meta")

    def relative_l2(inputs: Tensor, targets: Tensor) -> Tensor:
        outputs = model(inputs)
        return ((outputs - targets) ** 2 / (outputs.detach() ** 2 + 0.01)).mean()

    group = {"params": [model.params], "n_matrix_params": native.n_matrix_params}
    return adam_step(relative_l2, [group])


class GridWithTorchNetwork(nn.Module):
    """The eikonal workload's field, for a fused network that has no second derivatives."""

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.grid = pvt.Encoding(3, VOLUME_GRID, output_dtype=dtype, device=device)
        self.matrices = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(shape, device=device))
            for shape in ((64, 32), (64, 64), (1, 64))
        )

    def value_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        points, (first, second, last) = x.detach().requires_grad_(), self.matrices
        with torch.autocast(x.device.type, enabled=x.is_cuda, cache_enabled=False):
            hidden = softplus(self.grid(points) @ first.T, beta=10)
            distance = (softplus(hidden @ second.T, beta=10) @ last.T).float()
        return distance, torch.autograd.grad(distance.sum(), points, create_graph=True)[0]


def eikonal_loss(field: nn.Module, x: Tensor, true: Tensor) -> Tensor:
    distance, normal = field.value_and_gradient(x)
    # A sum, because a mean's gradients would be too small for f16.
    return (distance - true).abs().sum() + 0.1 * (normal.norm(dim=1) - 1).square().sum()


def replayed_eikonal_workaround(batches: Batches) -> Work:
    field = GridWithTorchNetwork("cuda", torch.float16)
    return replayed(adam_step(partial(eikonal_loss, field), field.parameters()), batches)
