import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import oracle
import pixvox as pv
import pixvox.torch as pvt
from pixvox import _core
from pixvox.fields import MLP, Adam, HashGrid, Trainer
from pixvox.torch._compilation import HAS_OPERATORS
from pixvox.torch._passes import Passes
from support import (
    SMALL_GRID,
    as_float64,
    assert_close,
    lively_field,
    network_tolerance,
    run_python,
    small_field,
)

SMOOTH = MLP(n_neurons=32, n_hidden_layers=2, activation="Softplus")


@pytest.fixture
def case(device, rng):
    field, params = lively_field("cpu", rng, 3, 2, SMALL_GRID, SMOOTH)
    module = pvt.Field(3, 2, encoding=SMALL_GRID, network=SMOOTH, device=device)
    module.params.data.copy_(torch.from_numpy(params))
    x = torch.from_numpy(rng.random((5, 41, 3), np.float32)).to(device).requires_grad_()
    return SimpleNamespace(field=field, module=module, x=x, tolerance=network_tolerance(device))


def eikonal(y, normals):
    return y.square().mean() + (normals.norm(dim=-1) - 1).square().mean()


def by_double_backward(function, x):
    y = function(x)
    return y, torch.autograd.grad(y[..., 1].sum(), x, create_graph=True)[0]


def assert_eikonal_gradients(case, loss):
    x = oracle.leaf(as_float64(case.x).reshape(-1, 3))
    params = oracle.leaf(as_float64(case.module.params))
    want = eikonal(*by_double_backward(lambda x: oracle.predict(case.field, x, params)[0], x))
    got = torch.autograd.grad(loss, (case.x, case.module.params))
    assert_close(loss.item(), want.item(), case.tolerance)
    for ours, theirs in zip(got, torch.autograd.grad(want, (x, params)), strict=True):
        assert_close(ours.reshape(theirs.shape), theirs, case.tolerance)


def test_double_backward_matches_the_oracle(case):
    assert_eikonal_gradients(case, eikonal(*by_double_backward(case.module, case.x)))


def test_value_and_gradient_is_differentiable(case):
    assert_eikonal_gradients(case, eikonal(*case.module.value_and_gradient(case.x, 1)))


@pytest.mark.parametrize("rows", [0, 1, 33, 4097, 70_001])
@pytest.mark.parametrize(("table", "width"), [(8, 16), (15, 64), (18, 64), (15, 128)])
def test_the_parameters_gradient_starts_from_zero(path, poisoned_allocations, table, width, rows):
    device, jit_fusion = path
    field = pvt.Field(
        3,
        2,
        encoding=HashGrid(n_levels=3, base_resolution=64, log2_hashmap_size=table),
        network=MLP(n_neurons=width, n_hidden_layers=2),
        jit_fusion=None if jit_fusion else False,
        device=device,
    )
    y = field(torch.rand(rows, 3, device=device))

    (gradient,) = torch.autograd.grad(y, field.params, torch.zeros_like(y))

    assert torch.equal(gradient, torch.zeros_like(gradient))


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_whole(case, device, dynamic):
    def loss(x):
        return eikonal(case.module(x), case.module.value_and_gradient(x, 1)[1])

    backend = "aot_eager" if device == "cpu" else "inductor"
    assert_eikonal_gradients(
        case, torch.compile(loss, fullgraph=HAS_OPERATORS, dynamic=dynamic, backend=backend)(case.x)
    )


@pytest.mark.skipif(not HAS_OPERATORS, reason="needs PyTorch 2.6")
def test_operators_pass_opcheck(case, deterministic_torch):
    """It compares two runs more closely than float atomics repeat."""
    given = case.x, case.module.params, None, case.module._description
    plain = (
        case.x.detach(),
        case.module.params.detach(),
        *given[2:],
        torch.ones_like(case.x[..., :2]).detach(),
    )
    operators = torch.ops.pixvox
    torch.library.opcheck(operators.field, given)
    torch.library.opcheck(operators.field_and_gradient, (*given, 1))
    torch.library.opcheck(operators.field_backward, (*plain, None, 0, True, False))
    torch.library.opcheck(operators.field_backward, (*plain, case.x.detach(), 1, True, True))


def test_separate_modules_equal_the_joined_one(case, device):
    split = case.module.n_matrix_params
    encoding = pvt.Encoding(3, SMALL_GRID, device=device)
    network = pvt.Network(12, 2, SMOOTH, device=device)
    encoding.params.data.copy_(case.module.params[split:])
    network.params.data.copy_(case.module.params[:split])
    # A grid pads with zeros, and a network alone with ones.
    network.params.data[: 32 * 16].view(32, 16)[:, 12:] = 0

    apart = eikonal(*by_double_backward(torch.nn.Sequential(encoding, network), case.x))
    joined = eikonal(*by_double_backward(case.module, case.x))

    got = torch.autograd.grad(apart, encoding.params)[0]
    want = torch.autograd.grad(joined, case.module.params)[0]
    assert_close(got, want[split:], case.tolerance)


def test_autocast_dtypes_and_strides_change_nothing(case, device):
    want = case.module(case.x)
    with torch.autocast(device.partition(":")[0], torch.bfloat16):
        assert torch.equal(case.module(case.x), want)
    assert torch.equal(case.module(case.x.double()), want)
    assert torch.equal(case.module(case.x.transpose(0, 1)).transpose(0, 1), want)
    assert torch.equal(case.module(case.x[0, 0]), want[0, 0])
    assert case.module(case.x[:0]).shape == (0, 41, 2)


def test_an_input_that_is_no_tensor_is_named(case):
    with pytest.raises(TypeError, match="x is of type ndarray"):
        case.module(as_float64(case.x))


def test_max_level_leaves_fine_levels_without_a_gradient(case):
    coarse = case.module(case.x, max_level=0.3)
    assert torch.equal(case.module(case.x, torch.full(case.x.shape[:-1], 0.3)), coarse)
    (gradient,) = torch.autograd.grad(coarse.sum(), case.module.params)
    assert gradient.norm() > 0
    assert not gradient[-500:].any()


def test_a_pickled_or_copied_module_is_an_independent_twin(case):
    for twin in (copy.deepcopy(case.module), pickle.loads(pickle.dumps(case.module))):
        assert twin.params.data_ptr() != case.module.params.data_ptr()
        assert torch.equal(twin(case.x), case.module(case.x))


def test_changing_the_parameters_before_backward_is_an_error(case):
    y = case.module(case.x)
    case.module.params.grad = torch.ones_like(case.module.params)
    pvt.Adam(case.module.parameters()).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_small_gradients_survive_float32_outputs(device, rng):
    grid = HashGrid(n_levels=8, log2_hashmap_size=15, per_level_scale=1.5)
    network = MLP(n_neurons=64, n_hidden_layers=2)
    field, params = lively_field("cpu", rng, 3, 1, grid, network)
    module = pvt.Field(3, 1, encoding=grid, network=network, device=device)
    module.params.data.copy_(torch.from_numpy(params))
    x = oracle.away_from_kinks(field, params, rng, 65_536)

    (0.01 * module(torch.from_numpy(x).to(device)).mean()).backward()

    g = np.full((len(x), 1), 0.01 / len(x))
    want = oracle.differentiate(lambda x, p: oracle.predict(field, x, p)[0], x, params, g)[1]
    split = module.n_matrix_params
    assert_close(module.params.grad[split:], want[split:], network_tolerance(device))


@pytest.mark.parametrize("adabound", [False, True])
def test_adam_is_the_trainers_and_survives_its_state_dict(device, rng, adabound):
    field = small_field(device)
    trainer = Trainer(field, optimizer=Adam(learning_rate=0.01, l2_reg=0.1, adabound=adabound))
    param = torch.from_numpy(field.get_params().numpy()).to(device).requires_grad_()
    options = {
        "lr": 0.01,
        "l2_reg": 0.1,
        "adabound": adabound,
        "n_matrix_params": oracle.n_matrix_params(field),
    }
    optimizer = pvt.Adam([param], **options)

    for _ in range(4):
        gradient = (rng.normal(size=field.n_params) * (rng.random(field.n_params) < 0.5)).astype(
            np.float32
        )
        trainer.set_gradient(gradient)
        trainer.optimizer_step()
        param.grad = torch.tensor(gradient, device=device)
        optimizer.step()
        np.testing.assert_array_equal(as_float64(param.grad), gradient)
        saved, optimizer = copy.deepcopy(optimizer.state_dict()), pvt.Adam([param])
        optimizer.load_state_dict(saved)

    assert_close(param, field.get_params(), 1e-6)


@pytest.mark.parametrize("rate", [0.01, torch.tensor(0.01)], ids=["number", "tensor"])
def test_adam_leaves_the_untouched_neighbours_in_a_large_table_alone(device, rng, rate):
    start = torch.tensor(rng.normal(size=(1 << 20) + 7), dtype=torch.float32)
    param = start.to(device, copy=True).requires_grad_()
    gradient = start.sign() * torch.tensor(rng.random(len(start)) < 0.05)
    optimizer = pvt.Adam([param], rate, eps=1e-15)

    param.grad = gradient.to(device)
    optimizer.step()

    # A first step is the rate, against the gradient's sign.
    assert_close(as_float64(param) - start.numpy(), -0.01 * gradient.numpy(), 1e-4)
    np.testing.assert_array_equal(as_float64(optimizer.state[param]["param_steps"]), gradient.abs())


def test_adam_names_bad_options():
    param = torch.zeros(3, requires_grad=True)
    for options, message in [
        ({"lr": -1}, "lr is -1"),
        ({"weight_decay": 1}, "no option weight_decay"),
    ]:
        with pytest.raises(ValueError, match=message):
            pvt.Adam([param], **options)


@pytest.mark.parametrize("n", [1000, 40_000])
def test_a_training_step_replays_from_a_cuda_graph(cuda, n):
    x = torch.rand(n, 3, device=cuda)

    def trained(replays):
        module = pvt.Field(3, 1, encoding=SMALL_GRID, network=SMOOTH, device=cuda)
        rate = torch.tensor(1e-2, device=cuda)
        optimizer = pvt.Adam(module.parameters(), rate)

        def step():
            optimizer.zero_grad()
            y, normals = module.value_and_gradient(x)
            (eikonal(y - x[:, :1], normals) + module(x).mean()).backward()
            optimizer.step()

        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        torch.cuda.current_stream().wait_stream(stream)
        if replays:
            with torch.cuda.graph(graph):
                step()
        for _ in range(3):
            rate *= 0.5
            graph.replay() if replays else step()
        return module.params

    torch.use_deterministic_algorithms(True)
    try:
        assert torch.equal(trained(replays=True), trained(replays=False))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("n_columns", [3, 6], ids=["contiguous", "strided"])
def test_memory_comes_from_pytorch(cuda, n_columns):
    pv.synchronize()
    _core.pool_use(cuda)
    module = pvt.Field(3, 1, encoding=SMALL_GRID, network=SMOOTH, device=cuda)

    x = torch.rand(100_000, n_columns, device=cuda)[:, :3]
    eikonal(*module.value_and_gradient(x)).backward()
    module(x).sum().backward()

    use = _core.pool_use(cuda)
    assert module.params.grad.norm() > 0
    assert use["peak"] <= use["in_use"] + 4096


DISTRIBUTED = """
import os, sys, torch, pixvox.torch as pvt
from pixvox.fields import MLP, HashGrid, SphericalHarmonics
import torch.distributed as dist
rank = int(os.fork() == 0)
store = "file://" + os.path.abspath("store")
dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
def build():
    grid, mlp = HashGrid(n_levels=4, log2_hashmap_size=8), MLP(n_neurons=16, n_hidden_layers=1)
    field = pvt.Field(3, 3, encoding=grid, network=mlp)
    return torch.nn.Sequential(field, pvt.Encoding(3, SphericalHarmonics())).to(DEVICE)
x = torch.rand(2, 50, 3, generator=torch.Generator().manual_seed(0)).to(DEVICE)
alone, shared = build(), torch.nn.parallel.DistributedDataParallel(build())
for _ in range(2):
    alone(x).square().mean().backward()
    shared(x[rank]).square().mean().backward()
got, want = shared.module[0].params.grad, alone[0].params.grad
assert (got - want).norm() < 2e-3 * want.norm()
dist.destroy_process_group()
sys.exit(0 if rank else os.wait()[1] != 0)
"""


def test_distributed_gradients_equal_those_of_the_joined_batch(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    result = run_python(DISTRIBUTED.replace("DEVICE", repr(device)), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("is_leaf", [True, False])
def test_the_parameters_gradient_is_computed_only_when_it_is_asked_for(case, monkeypatch, is_leaf):
    backward, asked = Passes.backward, []

    def watched(self, x, working, max_level, gradient, wants_x, wants_params, context=None):
        asked.append(wants_params)
        return backward(self, x, working, max_level, gradient, wants_x, wants_params, context)

    monkeypatch.setattr(Passes, "backward", watched)
    params = case.module.params
    given = {"params": params if is_leaf else 1 * params}
    y = torch.func.functional_call(case.module, given, (case.x,)).sum()

    (normals,) = torch.autograd.grad(y, case.x, create_graph=True)
    both = torch.autograd.grad(y, [case.x, params], retain_graph=True)
    y.backward(inputs=[case.x], retain_graph=True)
    assert params.grad is None
    y.backward(inputs=[params], retain_graph=True)
    y.backward()

    assert asked == [False, True, False, True, True]
    assert_close(normals, both[0], case.tolerance)
    assert_close(params.grad, 2 * both[1], case.tolerance)
