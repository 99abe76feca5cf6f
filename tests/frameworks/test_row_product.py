"""A pointwise layer in f32 runs on our convolution, and does all that `torch.addmm` does."""

import pytest
import torch

import pixvox.compat.minkowski as ME
import pixvox.compat.spconv.pytorch as spconv
from oracle_sparse import TOLERANCES, cloud, random
from pixvox.torch._plain_calls import CAN_REPLACE_LAYERS
from pixvox.torch.layer_tools import multiply_rows
from support import assert_close, require_autocast

pytestmark = pytest.mark.usefixtures("fused_norms")
needs_fusing = pytest.mark.skipif(not CAN_REPLACE_LAYERS, reason="this PyTorch keeps its layers")


@pytest.fixture(autouse=True)
def _on_hopper_or_the_cpu(request):
    is_on_gpu = "device" in request.fixturenames and request.getfixturevalue("device") != "cpu"
    if is_on_gpu and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("other GPUs keep cuBLAS")


def operands(rng, device, rows=40, inputs=12, outputs=5):
    return [
        random(rng, shape, device, torch.float32)
        for shape in ((rows, inputs), (inputs, outputs), outputs)
    ]


def exact(features, weight, bias):
    return torch.addmm(bias.double(), features.double(), weight.double())


def assert_same_gradients(got, want, arrays, tolerance):
    upstream = torch.randn_like(got)
    found = torch.autograd.grad(got, arrays, upstream)
    for pair in zip(found, torch.autograd.grad(want, arrays, upstream.to(want.dtype)), strict=True):
        assert_close(*pair, tolerance)


@pytest.mark.parametrize("rows", [2, 255, 256, 3001])
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 7), (32, 64), (128, 96), (200, 256)])
@pytest.mark.usefixtures("poisoned_allocations")
def test_it_is_the_product(device, rng, rows, inputs, outputs):
    arrays = operands(rng, device, rows, inputs, outputs)

    y = multiply_rows(*arrays, {})

    assert y.grad_fn.name() == "RowProductBackward"
    assert_close(y, exact(*arrays), TOLERANCES[torch.float32])
    assert_same_gradients(y, exact(*arrays), arrays, TOLERANCES[torch.float32])


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16], ids=str)
def test_it_follows_autocast(device, rng, given):
    require_autocast(device, torch.bfloat16)
    features, weight, bias = operands(rng, device)
    arrays = [features.detach().to(given).requires_grad_(), weight, bias]

    with torch.autocast(features.device.type, torch.bfloat16):
        y = multiply_rows(*arrays, {})

    assert y.dtype is torch.bfloat16
    assert_same_gradients(y, exact(*arrays), arrays, 2 * TOLERANCES[torch.bfloat16])


def test_mixed_dtypes_are_refused_without_autocast(device, rng):
    features, weight, bias = operands(rng, device)
    with pytest.raises(RuntimeError, match="dtype"):
        multiply_rows(features.bfloat16(), weight, bias, {})


def test_it_has_second_derivatives(device, rng):
    arrays = operands(rng, device)

    def slopes(y):
        found = torch.autograd.grad((y / 8).sin().sum(), arrays, create_graph=True)
        return torch.cat([each.flatten() for each in found])

    assert_same_gradients(slopes(multiply_rows(*arrays, {})), slopes(exact(*arrays)), arrays, 1e-5)


def test_it_takes_a_batch_of_gradients(device, rng):
    arrays, upstream = operands(rng, device), torch.randn(3, 40, 5, device=device)

    found, wanted = (
        torch.autograd.grad(y, arrays, upstream.to(y.dtype), is_grads_batched=True)
        for y in (multiply_rows(*arrays, {}), exact(*arrays))
    )

    for pair in zip(found, wanted, strict=True):
        assert_close(*pair, 1e-5)


def test_one_cache_serves_any_number_of_rows(device, rng):
    cache = {}
    for rows in (0, 1, 40, 300, 40):
        arrays = operands(rng, device, rows=rows)
        assert_close(multiply_rows(*arrays, cache), exact(*arrays), 1e-6)


def test_it_is_captured_without_a_first_run(torch_cuda, rng):
    arrays, cache = [each.detach() for each in operands(rng, torch_cuda)], {}
    multiply_rows(*arrays)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = multiply_rows(*arrays, cache)

    assert_close(multiply_rows(*arrays, cache), exact(*arrays), 1e-6)
    graph.replay()
    assert_close(y, exact(*arrays), 1e-6)


@needs_fusing
def test_the_drop_ins_pointwise_layers_use_it(device, rng):
    sites = cloud(rng, 40)
    coordinates, features = (
        torch.tensor(sites - sites.min(0), device=device),
        operands(rng, device)[0],
    )
    for layer, x in (
        (ME.MinkowskiConvolution(12, 5, 1, dimension=3), ME.SparseTensor(features, coordinates)),
        (spconv.SubMConv3d(12, 5, 1), spconv.SparseConvTensor(features, coordinates, [16] * 3, 2)),
    ):
        assert layer.to(device)(x).features.grad_fn.name() == "RowProductBackward"
