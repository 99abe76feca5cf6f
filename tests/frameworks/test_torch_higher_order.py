"""Derivatives of fields up to the third order, in x and the parameters, through autograd."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.autograd import functional, grad

import oracle
import oracle_encodings
import pixvox as pv
import pixvox.compat.tinycudann as tcnn
import pixvox.torch as pvt
from pixvox.fields import MLP, HashGrid, Identity
from pixvox.torch._passes import Passes
from support import assert_close, lively_field

GRID = HashGrid(n_levels=3, log2_hashmap_size=7, base_resolution=3, interpolation="Smoothstep")
NETWORK = MLP(n_neurons=24, n_hidden_layers=2, activation="Tanh", bias=True)
TOLERANCE = 5e-5


def as_function(module, **options):
    return lambda x, p: torch.func.functional_call(module, {"params": p}, (x,), options).float()


def make_case(kind, device, rng):
    """Return a model and its oracle, as functions of x and the parameters, with values of both."""
    options = {"precision": torch.float32, "device": device}
    encoding = Identity() if kind == "network" else GRID
    field, params = lively_field("cpu", rng, 3, 2, encoding, NETWORK)
    split = field._model.n_network_params
    module = pvt.Field(3, 2, encoding=encoding, network=NETWORK, **options)
    encode = as_function(pvt.Encoding(3, GRID, **options))
    head = as_function(pvt.Network(6, 2, NETWORK, **options))
    head_field, _ = lively_field("cpu", rng, 6, 2, Identity(), NETWORK)

    def predict(x, p):
        return oracle.predict(field, x, p)[0]

    def features(x, p):
        return oracle_encodings.encode(GRID, x, p[split:])

    ours, theirs = {
        "field": (as_function(module), predict),
        "network": (as_function(pvt.Network(3, 2, NETWORK, **options)), predict),
        "encoding": (lambda x, p: encode(x, p[split:]), features),
        "chain": (
            lambda x, p: head(encode(x, p[split:]), p[:split]),
            lambda x, p: oracle.predict(head_field, features(x, p), p[:split])[0],
        ),
    }[kind]
    x = rng.random((67, 3), np.float32)
    return SimpleNamespace(
        ours=ours, theirs=theirs, module=module, x=x, params=params, device=device
    )


@pytest.fixture(params=["field", "network", "encoding", "chain"])
def case(request, device, rng):
    return make_case(request.param, device, rng)


@pytest.fixture
def field_case(device, rng):
    return make_case("field", device, rng)


def leaves_of(case):
    return [torch.tensor(v, device=case.device, requires_grad=True) for v in (case.x, case.params)]


def check(case, derivative, tolerance=TOLERANCE):
    got = derivative(case.ours, *leaves_of(case))
    want = derivative(case.theirs, oracle.leaf(case.x), oracle.leaf(case.params))
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs, tolerance)


def pattern(like):
    return torch.arange(like.numel()).remainder(7).sub(2.5).to(like).reshape(like.shape)


def gradient_of(total, leaf):
    return grad(total, leaf, create_graph=True)[0]


def laplacian(normals, x):
    return sum(gradient_of(normals[:, d].sum(), x)[:, d] for d in range(3))


def loss_on_laplacian(model, x, params):
    y = model(x, params)[:, 0]
    residual = laplacian(gradient_of(y.sum(), x), x) + 30 * y
    return grad(residual.square().mean(), (x, params))


def eikonal_loss(model, x, params):
    y = model(x, params)[:, 0]
    return y.square().mean() + (gradient_of(y.sum(), x).square().sum(-1) - 1).square().mean()


def fitting_loss(model, x, params):
    return (model(x, params) - x[:, :1]).square().mean()


def hessian_vector_product(model, x, params):
    return functional.hvp(lambda x: model(x, params).sum(), x, pattern(x))[1:]


def gradient_through_an_update(model, x, params):
    inner = gradient_of(fitting_loss(model, x, params), params)
    return grad(fitting_loss(model, x.flip(1), params - 0.1 * inner), (x, params))


def test_a_loss_on_the_laplacian(case):
    check(case, loss_on_laplacian)


def test_a_gradient_through_an_update(case):
    check(case, gradient_through_an_update)


@pytest.mark.parametrize("order", [*itertools.product((0, 1), repeat=2), (1,)], ids=str)
def test_every_mix_of_x_and_the_parameters(case, order):
    def penalised(model, *leaves):
        total = fitting_loss(model, *leaves)
        for index in order:
            total = gradient_of(total, leaves[index]).square().sum()
        return grad(total, leaves)

    check(case, penalised)


@pytest.mark.parametrize("product", [functional.hvp, functional.vhp])
@pytest.mark.parametrize("loss", [fitting_loss, eikonal_loss])
@pytest.mark.parametrize("moving", ["x", "params", "both"])
def test_products_with_the_hessian(case, product, loss, moving):
    def multiply(model, x, params):
        function, inputs = {
            "x": (lambda x: loss(model, x, params), (x,)),
            "params": (lambda params: loss(model, x, params), (params,)),
            "both": (lambda *leaves: loss(model, *leaves), (x, params)),
        }[moving]
        return product(function, inputs, tuple(map(pattern, inputs)))[1]

    check(case, multiply)


@pytest.mark.parametrize("product", [functional.hvp, functional.vhp])
def test_a_product_with_the_hessian_is_differentiable(case, product):
    def differentiate(model, *leaves):
        v = tuple(pattern(leaf).requires_grad_() for leaf in leaves)
        results = product(lambda *z: fitting_loss(model, *z), leaves, v, create_graph=True)[1]
        return grad(sum(result.square().sum() for result in results), (*leaves, *v))

    check(case, differentiate)


@pytest.mark.parametrize("uses", ["value", "gradient", "both"])
def test_value_and_gradient_has_two_more_derivatives(field_case, uses):
    def differentiate(y, normals, x, params):
        terms = {"value": [y], "gradient": [normals], "both": [y, normals]}[uses]
        slopes = gradient_of(sum(term.square().sum() for term in terms), x)
        return grad(slopes.square().sum(), (x, params))

    module, x = field_case.module, leaves_of(field_case)[0]
    module.params.data.copy_(torch.from_numpy(field_case.params))
    got = differentiate(*module.value_and_gradient(x, 1), x, module.params)

    x, params = oracle.leaf(field_case.x), oracle.leaf(field_case.params)
    y = field_case.theirs(x, params)
    want = differentiate(y, gradient_of(y[:, 1].sum(), x), x, params)
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs, TOLERANCE)


def test_max_level_reaches_every_order(device, rng):
    case = make_case("encoding", device, rng)
    module = pvt.Encoding(3, GRID, precision=torch.float32, device=device)
    case.params = case.params[-len(module.params) :]
    case.ours = as_function(module, max_level=0.5)
    case.theirs = lambda x, p: oracle_encodings.encode(GRID, x, p) * (torch.arange(6) < 4)
    check(case, loss_on_laplacian)
    check(case, gradient_through_an_update)


def test_backward_fills_in_grad(field_case, poisoned_allocations):
    def by_backward(model, x, params):
        normals = gradient_of(model(x, params)[:, 0].sum(), x)
        laplacian(normals, x).square().mean().backward()
        return x.grad, params.grad

    check(field_case, by_backward)


def test_two_derivatives_in_x_take_no_slower_pass(field_case, monkeypatch):
    monkeypatch.delattr(Passes, "higher_order")
    x, params = leaves_of(field_case)
    eikonal_loss(field_case.ours, x, params).backward()
    laplacian(field_case.module.value_and_gradient(x)[1], x)
    hessian_vector_product(field_case.ours, x, params)


@pytest.mark.parametrize("order", list(itertools.product((0, 1), repeat=2)), ids=str)
def test_a_fourth_derivative_is_refused(field_case, order):
    leaves = leaves_of(field_case)
    total = field_case.ours(*leaves).sum()
    for index in (order[0], *order):
        total = gradient_of(total, leaves[index]).sum()
    with pytest.raises(pv.ArgumentError, match="cannot differentiate a third derivative"):
        total.backward()


@pytest.mark.parametrize(
    "derivative", [loss_on_laplacian, hessian_vector_product, gradient_through_an_update]
)
def test_the_drop_in(device, rng, derivative):
    network = MLP(n_neurons=16, n_hidden_layers=1, activation="Tanh")
    field, params = lively_field("cpu", rng, 3, 1, GRID, network)
    module = tcnn.NetworkWithInputEncoding(3, 1, GRID.to_json(), network.to_json()).to(device)

    def theirs(x, params):
        return oracle.predict(field, x, params)[0]

    x = rng.random((67, 3), np.float32)
    case = SimpleNamespace(
        ours=as_function(module), theirs=theirs, x=x, params=params, device=device
    )
    # Its outputs and their gradients are float16 on every device.
    check(case, derivative, 4e-3)
