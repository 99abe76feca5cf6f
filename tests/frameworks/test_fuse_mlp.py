"""`fuse_mlp` returns a module that behaves as the user's own does."""

import copy
import io
import pickle

import pytest
import torch
from fused_networks import check, derivatives, is_fused, network
from torch import nn
from torch.nn.utils import parametrizations, prune

from pixvox import _core
from pixvox.errors import ArgumentError, ArgumentTypeError
from pixvox.torch import _fused_mlp, fuse_mlp
from pixvox.torch._compilation import HAS_OPERATORS
from support import assert_close

SIZES = 6, 24, 20, 5


@pytest.fixture
def device(device, request, monkeypatch):
    monkeypatch.setattr(_fused_mlp, "_pays_on_cpu", lambda *_: True)
    if device != "cpu":
        request.getfixturevalue("torch_cuda"), request.getfixturevalue("nvrtc")
        if _core.gpu_properties(device)["compute_capability"] < 80:
            pytest.skip("this card runs PyTorch's layers")
    return device


@pytest.fixture
def layers(device):
    return network(SIZES, nn.Tanh).to(device)


@pytest.fixture
def x(device):
    return torch.randn(301, SIZES[0], generator=torch.Generator().manual_seed(3)).to(device)


def assert_same(model, reference, x, order=1):
    ours, theirs = derivatives(model, x, order), derivatives(reference, x, order)
    for got, want in zip(ours, theirs, strict=True):
        assert_close(
            *(torch.cat([each.flatten() for each in group]) for group in (got, want)), 2e-5
        )
    return ours[0][0]


def test_it_shares_the_parameters_and_the_state_dict(layers, x):
    fused = fuse_mlp(layers)

    assert all(a is b for a, b in zip(fused.parameters(), layers.parameters(), strict=True))
    assert list(fused.state_dict()) == list(layers.state_dict())
    assert type(layers) is nn.Sequential
    layers.load_state_dict({key: 2 * value for key, value in fused.state_dict().items()})
    assert is_fused(assert_same(fused, layers, x))


def test_it_is_copied_pickled_and_sliced(layers, x):
    fused, file = fuse_mlp(layers), io.BytesIO()
    pickle.dump(fused, file)

    for twin in (copy.deepcopy(fused), pickle.loads(file.getvalue()), fuse_mlp(fused)):
        assert is_fused(assert_same(twin, layers, x))
    assert_close(fused[2:](fused[:2](x)), layers(x), 2e-6)


def test_nested_layers_and_an_activation_used_twice(layers, x):
    nested = nn.Sequential(nn.Sequential(layers[0], layers[1]), layers[2], layers[1], layers[4])
    assert is_fused(assert_same(fuse_mlp(nested), nested, x))


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("kind", ["hook", "parametrization", "pruning"])
def test_weights_that_are_computed_follow_an_optimizer(device, x, kind):
    if kind == "parametrization" and not hasattr(parametrizations, "weight_norm"):
        pytest.skip("this PyTorch has only the hook")

    def trained(wrap):
        layers = network(SIZES, nn.Tanh).to(device)
        for layer in layers[::2]:
            if kind == "pruning":
                prune.l1_unstructured(layer, "weight", 0.3)
            else:
                (nn.utils if kind == "hook" else parametrizations).weight_norm(layer)
        optimizer, model = torch.optim.SGD(layers.parameters(), 0.3), wrap(layers)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
        return model(x)

    y = trained(fuse_mlp)

    assert is_fused(y)
    assert_close(y, trained(lambda layers: layers), 2e-5)


def test_a_changed_sharpness_takes_effect(device, x):
    layers = network(SIZES, nn.Softplus).to(device)
    fused = fuse_mlp(layers)
    fused(x)
    layers[1].beta = 7
    assert is_fused(assert_same(fused, layers, x))


def test_a_hook_sees_its_layer(layers, x):
    seen = []
    layers[1].register_forward_hook(lambda module, inputs, output: seen.append(output))

    fuse_mlp(layers)(x)

    assert_close(seen[0], layers[0](x).tanh(), 1e-6)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (nn.Dropout(), r"layer 2 is Dropout\(p=0.5.*expected Linear"),
        (nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), r"layer 2\.1 is LayerNorm"),
        (nn.Tanh(), "layer 2 is Tanh.*a Linear layer before each activation"),
        (nn.Softplus(threshold=2), "layer 2 is Softplus.*threshold from 15"),
        (nn.Linear(9, 2), "layer 2 is Linear.*expected 8 inputs"),
    ],
)
def test_a_layer_that_it_cannot_take_is_refused_by_name(extra, message):
    with pytest.raises(ArgumentError, match=message):
        fuse_mlp(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), extra))


def test_only_a_plain_sequential_is_taken():
    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    for module in (Residual(nn.Linear(2, 2)), nn.Linear(2, 2)):
        with pytest.raises(ArgumentTypeError, match=f"of type {type(module).__name__}"):
            fuse_mlp(module)


@pytest.mark.parametrize("view", ["leading axes", "one row", "strided", "misaligned", "empty"])
def test_any_shape_and_strides(layers, x, view):
    given = {
        "leading axes": x.view(7, 43, -1),
        "one row": x[0],
        "strided": x.repeat(1, 2)[::3, 1:7],
        "misaligned": x[1:],
        "empty": x[:0],
    }[view]
    assert is_fused(assert_same(fuse_mlp(layers), layers, given)) == (view != "empty")


def test_wrong_inputs_get_pytorchs_errors(layers, x):
    for wrong in (x[:, 1:], x.half(), x.double(), x.long()):
        with pytest.raises(RuntimeError, match=r"shapes cannot|dtype"):
            fuse_mlp(layers)(wrong)


def test_what_it_cannot_fuse_runs_as_it_did(torch_cuda, x):
    for layers in (network((6, 300, 5)), network((6, 5)), network(SIZES).double()):
        given = x.to(torch_cuda, layers[0].weight.dtype)
        assert torch.equal(fuse_mlp(layers).to(torch_cuda)(given), layers(given))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_network_of_16_bits(torch_cuda, nvrtc, dtype):
    layers = network(SIZES, nn.Tanh).to(torch_cuda, dtype)
    x = torch.randn(1001, SIZES[0]).to(torch_cuda, dtype)

    ours = derivatives(fuse_mlp(layers), x, 1)

    exact = derivatives(copy.deepcopy(layers).double(), x.double(), 1)
    for got, want in zip(sum(ours, []), sum(exact, []), strict=True):  # noqa: RUF017
        assert got.dtype == dtype
        assert_close(got, want, 4 * torch.finfo(dtype).eps)


def test_an_overflow_reaches_the_gradient_scaler(torch_cuda, nvrtc):
    fused = fuse_mlp(network(SIZES).to(torch_cuda))
    with torch.autocast("cuda"):
        y = fused(torch.randn(500, SIZES[0], device=torch_cuda))

    (y.float().sum() * 60_000).backward()

    assert not fused[0].weight.grad.isfinite().all()


def test_frozen_layers_and_inputs_get_no_gradient(layers, x):
    layers[2].requires_grad_(False)
    reference = copy.deepcopy(layers)

    for model in (fuse_mlp(layers), reference):
        model(x).sum().backward()

    assert layers[2].weight.grad is layers[2].bias.grad is None
    assert_close(layers[0].weight.grad, reference[0].weight.grad, 2e-5)


def test_a_nan_stays_in_its_row(layers, x):
    x[41, 2] = torch.nan
    with torch.no_grad():
        is_nan = fuse_mlp(layers)(x).isnan()
    assert is_nan[41].all()
    assert is_nan.sum() == SIZES[-1]


def test_third_and_fourth_derivatives(layers, x):
    assert is_fused(assert_same(fuse_mlp(layers), layers, x, order=4))


def test_the_gradient_of_the_parameters_gradient(layers, x):
    def penalty_gradients(model):
        given, parameters = x.clone().requires_grad_(), [*model.parameters()]
        first = torch.autograd.grad(model(given).square().sum(), parameters, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), [given, *parameters])

    for got, want in zip(
        penalty_gradients(fuse_mlp(layers)), penalty_gradients(layers), strict=True
    ):
        assert_close(got, want, 2e-5)


@pytest.mark.parametrize("name", ["hvp", "vhp", "hessian", "jacobian", "jacfwd", "vmap"])
def test_pytorchs_functional_interfaces(layers, x, name):
    functional, rows = torch.autograd.functional, x[:3]

    def result(model):
        def loss(given):
            return model(given).square().sum()

        return {
            "hvp": lambda: functional.hvp(loss, rows, rows.cos())[1],
            "vhp": lambda: functional.vhp(loss, rows, rows.cos())[1],
            "hessian": lambda: functional.hessian(loss, rows, vectorize=True),
            "jacobian": lambda: functional.jacobian(model, rows, vectorize=True),
            "jacfwd": lambda: torch.func.jacfwd(model)(rows),
            "vmap": lambda: torch.func.vmap(torch.func.grad(loss))(rows),
        }[name]()

    assert_close(result(fuse_mlp(layers)), result(layers), 2e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_whole(layers, x, dynamic):
    torch._dynamo.reset()
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    options = {"fullgraph": HAS_OPERATORS, "dynamic": dynamic, "backend": backend}
    assert_same(torch.compile(fuse_mlp(layers), **options), layers, x)
    assert "linear" not in "".join(graphs)


def test_it_compiles_with_weight_norm_and_autocast(torch_cuda, nvrtc):
    torch._dynamo.reset()
    layers = network(SIZES, nn.Tanh).to(torch_cuda)
    parametrizations.weight_norm(layers[0])
    x, fused = torch.randn(301, SIZES[0], device=torch_cuda), fuse_mlp(layers)

    ours = derivatives(torch.compile(fused, fullgraph=HAS_OPERATORS), x, 1, torch.bfloat16)

    torch.testing.assert_close(ours, derivatives(fused, x, 1, torch.bfloat16), rtol=2e-2, atol=2e-2)


def test_it_is_captured_in_a_graph(torch_cuda, nvrtc):
    layers = network(SIZES, nn.Tanh).to(torch_cuda)
    fused, x = fuse_mlp(copy.deepcopy(layers)), torch.randn(301, SIZES[0], device=torch_cuda)
    graphed = torch.cuda.make_graphed_callables(fused, (torch.zeros_like(x).requires_grad_(),))
    with torch.no_grad():
        for parameter in (*layers.parameters(), *fused.parameters()):
            parameter.mul_(0.5)

    assert_same(graphed, layers, x)


def test_the_cpu_takes_the_faster_of_its_kernel_and_pytorchs_layers():
    assert is_fused(check(network((32, 64, 64, 4)), "cpu", "float32", order=1, n=20_000))
    assert not is_fused(fuse_mlp(network((32, 64, 64, 4)))(torch.rand(100, 32)))
    assert not is_fused(fuse_mlp(network((32, 64, 4), nn.Softplus))(torch.rand(20_000, 32)))
