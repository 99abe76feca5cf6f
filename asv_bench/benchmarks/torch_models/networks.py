import copy
import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pixvox.fields import MLP
from pixvox.torch import Network, fuse_mlp

from ..networks import ROWS, Case
from ..timing import medians_in_turn
from .capture import captured
from .peaks import peak_of


def layers_of(case: Case) -> nn.Sequential:
    layers = []
    for sizes in itertools.pairwise(case.sizes):
        layers += [nn.Linear(*sizes, case.bias), nn.Softplus(100) if case.softplus else nn.ReLU()]
    return nn.Sequential(*layers[:-1]).cuda()


def as_field(case: Case, layers: nn.Sequential) -> Network:
    inputs, *hidden, outputs = case.sizes
    network = MLP(n_neurons=hidden[0], n_hidden_layers=len(hidden), bias=case.bias)
    dtype = getattr(torch, case.precision)
    field = Network(inputs, outputs, network, precision=dtype, output_dtype=dtype, device="cuda")
    field.params.data = in_field_order([*layers.parameters()]).detach()
    return field


def in_field_order(parameters: list[Tensor]) -> Tensor:
    """Matrices come before biases, and outputs are padded to a multiple of 16."""
    padding = -len(parameters[-1]) % 16
    last = [torch.cat([each, each.new_zeros(padding, *each.shape[1:])]) for each in parameters[-2:]]
    padded = [*parameters[:-2], *last]
    return nn.utils.parameters_to_vector([*padded[::2], *padded[1::2]])


def one_pass(case: Case, model: nn.Module, x: Tensor, upstream: Tensor) -> Callable[[], list]:
    """The pass returns the outputs, and the gradients of x and of the parameters."""
    leaves = [x.detach().requires_grad_(), *model.parameters()]
    is_cast = upstream.element_size() == 2

    def run() -> list[Tensor]:
        with torch.autocast("cuda", upstream.dtype if is_cast else None, is_cast, False):
            y = model(leaves[0])
        if not case.eikonal:
            return [y.detach(), *torch.autograd.grad(y, leaves, upstream)]
        (slope,) = torch.autograd.grad(y[:, 0].sum(), leaves[0], create_graph=True)
        penalty = (slope[:, :3].norm(dim=1) - 1).square().sum()
        return [y.detach(), *torch.autograd.grad([y, penalty], leaves, [upstream, None])]

    return run


def errors_of(results: list[Tensor], exact: list[Tensor]) -> list[float]:
    def groups(tensors: list[Tensor]) -> list[Tensor]:
        return [*tensors[:2], nn.utils.parameters_to_vector(tensors[2:])]

    if len(results) < len(exact):
        exact = [*exact[:2], in_field_order(exact[2:])]
    pairs = zip(groups(results), groups(exact), strict=True)
    return [float((got - want).norm() / want.norm()) for got, want in pairs]


def measure(case: Case) -> dict[str, dict]:
    torch.manual_seed(0)
    layers = layers_of(case)
    x = torch.rand(ROWS, case.sizes[0], device="cuda")
    upstream = torch.randn(ROWS, case.sizes[-1], device="cuda").to(getattr(torch, case.precision))
    exact = one_pass(case, copy.deepcopy(layers).double(), x.double(), upstream.double())()
    ours = as_field(case, layers) if case.is_field else fuse_mlp(copy.deepcopy(layers))
    models = {"pixvox": ours, "eager": layers}
    if not case.eikonal:
        torch._dynamo.reset()
        models["compiled"] = torch.compile(copy.deepcopy(layers), dynamic=False)
    passes = {library: one_pass(case, model, x, upstream) for library, model in models.items()}
    figures = {
        library: {"errors": errors_of(run(), exact), "bytes": peak_of(run)}
        for library, run in passes.items()
    }
    times = medians_in_turn([captured(run) for run in passes.values()])
    for library, seconds in zip(passes, times, strict=True):
        figures[library]["seconds"] = seconds
    return figures
