import copy
import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pixvox.torch import fuse_mlp

from ..networks import ROWS, Case
from ..timing import medians_in_turn
from .capture import captured
from .peaks import peak_of


def layers_of(case: Case) -> nn.Sequential:
    layers = []
    for sizes in itertools.pairwise(case.sizes):
        layers += [nn.Linear(*sizes, case.bias), nn.Softplus(100) if case.softplus else nn.ReLU()]
    return nn.Sequential(*layers[:-1]).cuda()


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

    pairs = zip(groups(results), groups(exact), strict=True)
    return [float((got - want).norm() / want.norm()) for got, want in pairs]


def measure(case: Case, compiles: bool = True) -> dict[str, dict]:
    torch.manual_seed(0)
    layers = layers_of(case)
    x = torch.rand(ROWS, case.sizes[0], device="cuda")
    upstream = torch.randn(ROWS, case.sizes[-1], device="cuda").to(getattr(torch, case.precision))
    exact = one_pass(case, copy.deepcopy(layers).double(), x.double(), upstream.double())()
    models = {"pixvox": fuse_mlp(copy.deepcopy(layers)), "eager": layers}
    if compiles and not case.eikonal:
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
