"""Every public operation follows the same rules, under PyTorch, JAX and `vjp`.

Eager results are compared with oracles elsewhere. Here each other way must give the same.
"""

import inspect

import numpy as np
import pytest
import torch

import pixvox as pv
from calls.operations import CASES, CONSTANTS, SIZED_BY_DATA, Maker
from pixvox import sparse
from pixvox.torch._compilation import HAS_OPERATORS
from support import as_float64, assert_close, converter, run_python

every_operation = pytest.mark.parametrize("name", CASES)
needs_operators = pytest.mark.skipif(not HAS_OPERATORS, reason="needs PyTorch 2.6")
SIZED = {name: maker for name, (maker, _) in SIZED_BY_DATA.items()}


def arrays_in(result):
    if isinstance(result, tuple):
        return [array for array in result if array is not None]
    return [getattr(result, "features", result)]


def in_framework(name, convert):
    case = (CASES | SIZED)[name](Maker(convert))
    return case, [convert(array) for array in case.arrays]


def in_torch(name, device, requires_grad=False):
    case, arrays = in_framework(name, lambda array: torch.tensor(array, device=device))
    return case, [array.requires_grad_(requires_grad) for array in arrays]


def weights_for(array):
    count = int(np.prod(array.shape))
    return np.cos(np.arange(count) + 1).reshape(array.shape).astype(np.float32)


def loss_of(results, convert):
    reals = [result for result in results if "float" in str(result.dtype)]
    return sum((result * convert(weights_for(result))).sum() for result in reals)


def results_and_gradients(function, arrays):
    results = arrays_in(function(*arrays))
    loss = loss_of(results, lambda weights: torch.tensor(weights, device=arrays[0].device))
    is_followed = torch.is_tensor(loss) and loss.requires_grad
    return results, torch.autograd.grad(loss, arrays) if is_followed else ()


def eager(name, device):
    case, _ = in_torch(name, device)
    case, arrays = in_torch(name, device, case.gradient != "refused")
    return results_and_gradients(case.function, arrays)


def assert_same(found, wanted):
    for got, want in zip(found, wanted, strict=True):
        assert_close(got, want, 1e-6)


@pytest.mark.parametrize("part", ["detect", "rays", "sparse"])
def test_no_public_function_is_left_out(part):
    module = getattr(pv, part)
    names = {f"{part}.{n}" for n in module.__all__ if inspect.isfunction(getattr(module, n))}
    on_the_host = {"sparse.collate", "sparse.kernel_map", "sparse.vjp"}
    assert names <= CASES.keys() | SIZED.keys() | CONSTANTS | on_the_host


@pytest.mark.parametrize("name", CASES | SIZED)
def test_autograd_gives_the_slope_or_a_constant_or_an_error(device, name):
    case, arrays = in_torch(name, device, requires_grad=True)
    if case.gradient == "refused":
        with pytest.raises(pv.ArgumentError, match="requires a gradient, which would be lost"):
            case.function(*arrays)
        return

    _, gradients = results_and_gradients(case.function, arrays)

    assert len(gradients) == (len(arrays) if case.gradient == "exact" else 0)
    for index, gradient in enumerate(gradients):
        step, losses = 1e-3 * gradient / gradient.norm(), []
        for sign in (1, -1):
            moved = [x.detach() + sign * step if x is arrays[index] else x.detach() for x in arrays]
            losses.append(loss_of(map(as_float64, arrays_in(case.function(*moved))), np.asarray))
        assert (losses[0] - losses[1]) / 2e-3 == pytest.approx(gradient.norm().item(), rel=2e-2)


@every_operation
def test_autocast_rounds_convolutions_and_nothing_else(device, name):
    case, arrays = in_torch(name, device)
    want = arrays_in(case.function(*arrays))

    with torch.autocast(arrays[0].device.type, torch.bfloat16):
        found = arrays_in(case.function(*arrays))

    for got, expected in zip(found, want, strict=True):
        assert got.dtype == (torch.bfloat16 if case.is_autocast else expected.dtype)
        assert_close(got, expected, 1.6e-2 if case.is_autocast else 0)


@needs_operators
@every_operation
def test_it_compiles_as_one_graph(device, name):
    torch.compiler.reset()
    case, arrays = in_torch(name, device, in_torch(name, device)[0].gradient != "refused")
    compiled = torch.compile(case.function, fullgraph=True, backend="aot_eager")

    results, gradients = results_and_gradients(compiled, arrays)

    want, wanted = eager(name, device)
    assert [result.dtype for result in results] == [result.dtype for result in want]
    assert_same([*results, *gradients], [*want, *wanted])


@every_operation
def test_it_runs_under_jit_and_grad(device, name):
    jax = pytest.importorskip("jax")
    case, arrays = in_framework(name, converter("jax", device))
    want, wanted = eager(name, device)

    def loss(*arrays):
        return loss_of(arrays_in(case.function(*arrays)), np.asarray) + 0.0

    differentiate = jax.grad(loss, range(len(arrays)))

    assert_same(jax.jit(lambda *arrays: arrays_in(case.function(*arrays)))(*arrays), want)
    if case.gradient == "refused":
        with pytest.raises(pv.ArgumentError, match="requires a gradient, which would be lost"):
            differentiate(*arrays)
        return
    wanted = wanted or [np.zeros(array.shape) for array in arrays]
    assert_same(differentiate(*arrays), wanted)
    assert_same(jax.jit(differentiate)(*arrays), wanted)


@every_operation
def test_vjp_follows_it(device, name):
    case, arrays = in_torch(name, device)
    if case.gradient != "exact":
        with pytest.raises(pv.ArgumentError, match=r"would be lost|does not come from the arrays"):
            sparse.vjp(lambda *given: arrays_in(case.function(*given))[0], *arrays)
        return

    result, backward = sparse.vjp(lambda *given: arrays_in(case.function(*given))[0], *arrays)

    upstream = torch.tensor(weights_for(result), device=device)
    leaves = [array.clone().requires_grad_() for array in arrays]
    want = arrays_in(case.function(*leaves))[0]
    wanted = torch.autograd.grad(want, leaves, upstream)
    assert_same([result, *backward(upstream)], [want, *wanted])


@pytest.mark.parametrize(
    "way", ["aligned", "misaligned", pytest.param("compiled", marks=needs_operators)]
)
@pytest.mark.parametrize("name", [name for name in CASES if name != "sparse.union"])
def test_out_takes_the_results(device, name, way):
    case, arrays = in_torch(name, device)
    want = arrays_in(case.function(*arrays))[: case.n_out]
    start = way == "misaligned"
    out = [each.new_full((each.numel() + start,), 77)[start:].view(each.shape) for each in want]
    function = case.function
    if way == "compiled":
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")

    results = arrays_in(function(*arrays, out=out[0] if len(out) == 1 else tuple(out)))

    assert [result.data_ptr() for result in results[: case.n_out]] == [x.data_ptr() for x in out]
    assert all(map(torch.equal, out, want))


@pytest.mark.parametrize("name", [name for name in CASES if name != "sparse.union"])
def test_a_wrong_out_is_refused_and_left_alone(device, name):
    case, arrays = in_torch(name, device)
    result = arrays_in(case.function(*arrays))[0]
    for wrong in (result.new_zeros(2, *result.shape), torch.zeros_like(result, dtype=torch.int8)):
        with pytest.raises(pv.PixvoxError, match=r"^out"):
            case.function(*arrays, out=wrong)
        assert not wrong.any()
    if case.gradient == "exact":
        with pytest.raises(pv.ArgumentError, match="out is given, but an argument requires"):
            case.function(*(array.requires_grad_() for array in arrays), out=result)


@pytest.mark.parametrize("name", SIZED)
def test_a_size_that_depends_on_the_data_is_named_by_jit(name):
    jax = pytest.importorskip("jax")
    case, arrays = in_framework(name, converter("jax", "cpu"))
    with pytest.raises(TypeError, match=f"depends on the data; .*{SIZED_BY_DATA[name][1]}"):
        jax.jit(case.function)(*arrays)


@needs_operators
@pytest.mark.parametrize("name", SIZED)
def test_a_size_that_depends_on_the_data_breaks_the_graph_or_is_named(name):
    case, arrays = in_torch(name, "cpu", requires_grad=True)
    torch.compiler.reset()
    with pytest.raises(Exception, match=f"depends on the data; .*{SIZED_BY_DATA[name][1]}"):
        torch.compile(case.function, fullgraph=True, backend="eager")(*arrays)

    torch.compiler.reset()
    found = results_and_gradients(torch.compile(case.function, backend="aot_eager"), arrays)

    for got, want in zip(found, eager(name, "cpu"), strict=True):
        assert_same(got, want)


FIRST_USES = {
    "autograd": "import torch; x = torch.ones(1, 2, 2, 1, requires_grad=True)\n"
    "pool(x).sum().backward(); print(x.grad.sum().item())",
    "compile": "import torch; f = torch.compile(pool, fullgraph=True, backend='aot_eager')\n"
    "print(f(torch.ones(1, 2, 2, 1)).item())",
    "jax": "import jax; f = jax.jit(jax.grad(lambda x: pool(x).sum()))\n"
    "print(f(jax.numpy.ones((1, 2, 2, 1))).sum())",
}


@pytest.mark.parametrize("use", FIRST_USES)
def test_no_adapter_has_to_be_imported_first(use):
    if use == "jax":
        pytest.importorskip("jax")
    if use == "compile" and not HAS_OPERATORS:
        pytest.skip("needs PyTorch 2.6")
    setup = "from pixvox import detect\ndef pool(x): return detect.max_pool(x, 2)\n"
    result = run_python(setup + FIRST_USES[use])
    assert result.stdout == "1.0\n", result.stderr
