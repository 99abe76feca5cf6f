"""The drop-in's `Minkowski...Function`s, and arithmetic across maps, against dense float64."""

import pytest
import torch

import pixvox.compat.minkowski as ME
from oracle_sparse import cloud, random
from pixvox.compat.minkowski.sparse_matrix_functions import spmm_average
from support import assert_close


def assert_same_with_gradients(got, want, inputs):
    assert_close(got, want, 1e-12)
    weights = torch.linspace(-1, 2, want.numel()).view(want.shape).to(want)
    gradients = [torch.autograd.grad(result, inputs, weights) for result in (got, want)]
    for found, expected in zip(*gradients, strict=True):
        assert_close(found, expected, 1e-11)


def matches(first, second):
    """1 where row i of `first` equals row j of `second`."""
    return (first[:, None] == second[None]).all(2).double()


@pytest.fixture
def x(device, rng):
    sites = torch.tensor(cloud(rng, 40, 2, batches=(0, 2)), device=device)
    return ME.SparseTensor(random(rng, (40, 3), device), sites)


@pytest.fixture
def entries(device, rng):
    """Rows and columns of a (9, 7) matrix. Many repeat, and the first and last rows have none."""
    return [torch.tensor(rng.integers(*ends, 60), device=device) for ends in ((1, 8), (0, 7))]


def dense(rows, cols, values):
    one_hot = torch.nn.functional.one_hot
    return one_hot(rows, 9).double().T @ (values[:, None] * one_hot(cols, 7))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32])
def test_spmm_is_the_dense_product(device, rng, entries, dtype):
    rows, cols = (numbers.to(dtype) for numbers in entries)
    values, mat = random(rng, (60,), device), random(rng, (7, 3), device)

    got = ME.spmm(rows, cols, values, [9, 7], mat, False, 1)
    assert_same_with_gradients(got, dense(*entries, values) @ mat, [values, mat])

    got = ME.MinkowskiSPMMFunction().apply(rows, cols, values[:, None], torch.Size([9, 7]), mat)
    assert (
        torch.autograd.grad(got.sum(), [values, mat], retain_graph=True, allow_unused=True)[0]
        is None
    )
    assert_same_with_gradients(got, dense(*entries, values) @ mat, [mat])


def test_spmm_average_divides_by_each_rows_entries(device, rng, entries):
    mat, counts = (
        random(rng, (7, 3), device),
        dense(*entries, torch.ones(60, device=device).double()),
    )
    shares = counts / counts.sum(1, keepdim=True).clamp(min=1)

    got = ME.MinkowskiSPMMAverageFunction().apply(*entries, (9, 7), mat)

    assert_same_with_gradients(got, shares @ mat, [mat])
    _, listed, values = spmm_average(*entries, (9, 7), mat)
    assert_close(dense(*listed, values), shares, 1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_spmm_sums_16_bit_rows_in_float32(device, dtype):
    rows, mat = torch.zeros(4096, device=device).int(), torch.ones(1, 2, device=device, dtype=dtype)
    total = ME.spmm(rows, rows, torch.ones(4096, device=device), (1, 1), mat)
    mean = ME.MinkowskiSPMMAverageFunction.apply(rows, rows, (1, 1), mat)
    assert (total.dtype, mean.dtype) == (dtype, dtype)
    assert (total.tolist(), mean.tolist()) == ([[4096, 4096]], [[1, 1]])


def test_spmm_repeats_exactly(device, rng):
    rows, cols = torch.tensor(rng.integers(0, 5, (2, 20_000)), device=device)
    values, mat = (random(rng, shape, device, torch.float32) for shape in ((20_000,), (5, 8)))

    def run():
        product = ME.spmm(rows, cols, values, (5, 5), mat)
        return torch.cat([product, *torch.autograd.grad(product.square().sum(), mat)])

    assert torch.equal(run(), run())


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_direct_max_pooling_takes_the_listed_rows(device, rng, entries, dtype):
    rows, cols = entries
    features = (random(rng, (7, 3), device) - 5).detach().requires_grad_()
    is_listed = dense(rows, cols, torch.ones(60, device=device).double()) > 0
    peaks = features.expand(9, 7, 3).masked_fill(~is_listed[..., None], -torch.inf).max(1).values

    got = ME.MinkowskiDirectMaxPoolingFunction().apply(cols.to(dtype), rows.to(dtype), features, 9)

    assert_same_with_gradients(got, peaks.masked_fill(peaks.isinf(), 0), [features])


def test_direct_max_pooling_gives_a_tie_to_the_first_listed(device):
    features = torch.ones(3, 1, device=device, requires_grad=True)
    in_map = torch.tensor([2, 0, 2, 1], device=device)
    ME.MinkowskiDirectMaxPoolingFunction.apply(in_map, 0 * in_map, features, 1).sum().backward()
    assert features.grad.flatten().tolist() == [0, 0, 1]


@pytest.mark.parametrize(("inputs", "outputs"), [(0, 0), (4, 0), (0, 3), (4, 3)])
def test_empty_lists_give_zeros(device, inputs, outputs):
    none = torch.zeros(0, dtype=torch.int32, device=device)
    mat = torch.ones(inputs, 2, device=device, requires_grad=True)
    for result in (
        ME.MinkowskiSPMMFunction.apply(none, none, none.float(), (outputs, inputs), mat),
        ME.MinkowskiSPMMAverageFunction.apply(none, none, (outputs, inputs), mat),
        ME.MinkowskiDirectMaxPoolingFunction.apply(none, none, mat, outputs),
    ):
        assert result.tolist() == [[0, 0]] * outputs
        assert not torch.autograd.grad(result.sum(), mat)[0].any()


def test_lists_that_do_not_fit_are_refused(device, entries):
    rows, cols = entries
    mat, values = torch.ones(7, 2, device=device), torch.ones(60, device=device)
    pool = ME.MinkowskiDirectMaxPoolingFunction.apply
    for mistake, message in [
        (lambda: ME.spmm(rows, cols, values, (7, 7), mat), "rows runs from 1 to 7"),
        (lambda: ME.spmm(rows, cols - 1, values, (9, 7), mat), "cols runs from -1"),
        (lambda: ME.spmm(rows, cols[1:], values, (9, 7), mat), "lists of one length"),
        (lambda: ME.spmm(rows, cols, values[1:], (9, 7), mat), r"expected \(60,\)"),
        (lambda: ME.spmm(rows, cols, values, (9, 8), mat), r"expected \(rows, 7\)"),
        (lambda: ME.spmm(rows, cols, values, (9, 7), mat.int()), "vals is torch.float32"),
        (lambda: spmm_average(rows, cols, (9, 7), mat.int()), "floating-point"),
        (lambda: pool(cols, rows, mat, 7), "out_map runs from 1 to 7"),
        (lambda: pool(cols, rows, mat[:6], 9), "in_map runs from 0 to 6"),
        (lambda: pool(cols, rows, mat, -1), "out_nrows is -1"),
    ]:
        with pytest.raises(AssertionError, match=message):
            mistake()


@pytest.mark.parametrize("stride", [1, 2])
def test_interpolation_returns_its_corners_and_weights(device, rng, x, stride):
    scale = x.C.new_tensor([1, stride, stride])
    x = ME.SparseTensor(x.F, x.C * scale, stride)
    queries = torch.tensor(rng.uniform(-5, 5, (50, 3)), device=device)
    queries[:, 0] = torch.arange(50, device=device) % 3
    tents = (1 - (queries[:, None, 1:] - x.C[:, 1:]).abs() / stride).clamp(min=0).prod(2)
    want = tents * matches(queries[:, :1], x.C[:, :1])
    key, manager = x.coordinate_map_key, x.coordinate_manager

    values, *links = ME.MinkowskiInterpolationFunction().apply(x.F, queries, key, manager)

    assert_same_with_gradients(values, want @ x.F, [x.F])
    for sites, points, weights in (links, manager.interpolation_map_weight(key, queries)):
        assert (sites.dtype, points.dtype, len(weights)) == (
            torch.int32,
            torch.int32,
            (want > 0).sum(),
        )
        assert_close(weights, want[points.long(), sites.long()], 1e-12)
    assert manager.interpolation_map_weight(key, queries.float())[2].dtype == torch.float32
    assert [len(part) for part in manager.interpolation_map_weight(key, queries + 99)] == [0] * 3


@pytest.mark.parametrize("mode", ME.BroadcastMode)
def test_broadcast_combines_each_row_with_its_batch(device, rng, x, mode):
    pooled, manager = random(rng, (2, 3), device), x.coordinate_manager
    combine = torch.add if mode == ME.BroadcastMode.ELEMENTWISE_ADDITON else torch.mul

    got = ME.MinkowskiBroadcastFunction().apply(
        x.F, pooled, mode, x.coordinate_map_key, manager.origin(), manager
    )

    assert_same_with_gradients(got, combine(x.F, pooled[x.C[:, 0].long() // 2]), [x.F, pooled])


def test_instance_norm_has_no_parameters_and_names_the_origin(x):
    same_batch = matches(x.C[:, :1], x.C[:, :1])
    average = same_batch / same_batch.sum(1, keepdim=True)
    centred, origin = x.F - average @ x.F, ME.CoordinateMapKey(3)

    got = ME.MinkowskiInstanceNormFunction().apply(x.F, x.coordinate_map_key, origin, x._manager)

    assert_same_with_gradients(got, centred / (average @ centred**2 + 1e-8).sqrt(), [x.F])
    assert origin == x.coordinate_manager.origin()


def test_union_sums_onto_an_unset_key_or_a_set_one(device, rng, x):
    manager, key = x.coordinate_manager, ME.CoordinateMapKey(3)
    tensors = [x] + [
        ME.SparseTensor(
            random(rng, (40, 3), device), x.C + x.C.new_tensor(step), coordinate_manager=manager
        )
        for step in ([0, 1, 0], [0, 0, 2])
    ]
    keys, features = [each.coordinate_map_key for each in tensors], [each.F for each in tensors]

    for _ in range(2):
        got = ME.MinkowskiUnionFunction().apply(keys, key, manager, *features)
        sites = manager.get_coordinates(key)
        want = sum(matches(sites, each.C) @ each.F for each in tensors)
        assert len(sites) == len(torch.cat([each.C for each in tensors]).unique(dim=0))
        assert_same_with_gradients(got, want, features)
    with pytest.raises(ValueError, match="lacks a site"):
        ME.MinkowskiUnionFunction.apply(keys, keys[0], manager, *features)


def test_pruning_takes_an_output_key_that_is_set(x):
    mask, key, manager = x.F[:, 0] > 0, x.coordinate_map_key, x.coordinate_manager
    backwards, _ = manager.insert_and_map(x.C[mask].flip(0))

    got = ME.MinkowskiPruningFunction().apply(x.F, mask, key, backwards, manager)

    assert_same_with_gradients(got, x.F[mask].flip(0), [x.F])
    with pytest.raises(ValueError, match="other sites than mask keeps"):
        ME.MinkowskiPruningFunction.apply(x.F, ~mask, key, backwards, manager)
    with pytest.raises(ValueError, match=r"expected bool or uint8 \(40,\)"):
        ME.MinkowskiPruningFunction.apply(x.F, mask[1:], key, backwards, manager)


@pytest.mark.parametrize(
    ("name", "reduce"), [("SUM", torch.sum), ("AVG", torch.mean), ("MAX", torch.amax)]
)
def test_global_pooling_takes_a_fields_key(x, name, reduce):
    field = ME.TensorField(x.F, x.C + x.C.new_tensor([0, 1, 1]) / 3)
    mode, origin = ME.PoolingMode[f"GLOBAL_{name}_POOLING_DEFAULT"], ME.CoordinateMapKey(3)

    for _ in range(2):
        got = ME.MinkowskiGlobalPoolingFunction().apply(
            field.F, mode, field.coordinate_field_map_key, origin, field.coordinate_manager
        )
        want = torch.stack([reduce(x.F[x.C[:, 0] == b], 0) for b in (0, 2)])
        assert_same_with_gradients(got, want, [x.F])
    assert field.coordinate_manager.get_coordinates(origin).tolist() == [[0, 0, 0], [2, 0, 0]]


def test_gradcheck_takes_the_functions_that_layers_hold(device, rng):
    x = ME.SparseTensor(random(rng, (6, 2), device), torch.tensor(cloud(rng, 6, 1), device=device))
    key, manager = x.coordinate_map_key, x.coordinate_manager
    conv = ME.MinkowskiConvolution(2, 1, 2, 2, dimension=1).to(device, torch.float64)
    pool, add = ME.MinkowskiAvgPooling(2, 2, dimension=1), ME.MinkowskiBroadcastAddition()
    pooled, mask = random(rng, (2, 2), device), torch.arange(6, device=device) % 2 == 0
    for function, inputs in [
        (conv.conv, (x.F, conv.kernel, conv.kernel_generator, conv.convolution_mode, key, None)),
        (pool.pooling, (x.F, pool.pooling_mode, pool.kernel_generator, key, None)),
        (add.broadcast, (x.F, pooled, add.operation_type, key, manager.origin())),
        (ME.MinkowskiPruning().pruning, (x.F, mask, key, ME.CoordinateMapKey(2))),
        (ME.MinkowskiInterpolation().interp, (x.F, x.C + x.C.new_tensor([0, 1]) / 4, key)),
        (ME.MinkowskiInstanceNorm(2).inst_norm, (x.F, key, None)),
    ]:
        assert ME.utils.gradcheck(function, (*inputs, manager))

    class Wrong:
        @staticmethod
        def apply(features):
            return features * features.detach()

    assert not ME.utils.gradcheck(Wrong(), (x.F,), raise_exception=False)


def pair_on_two_maps(device, left, right):
    sites = torch.tensor([[[0, 0], [0, 1]], [[0, 0], [0, 2]]], dtype=torch.int32, device=device)
    a = ME.SparseTensor(left.to(device), sites[0])
    return a, ME.SparseTensor(right.to(device), sites[1], coordinate_manager=a.coordinate_manager)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64])
def test_arithmetic_across_maps_takes_integers(device, dtype):
    big = torch.iinfo(dtype).max - 1
    a, b = pair_on_two_maps(device, *torch.tensor([[[3], [big]], [[2], [5]]], dtype=dtype))

    results = a + b, ME.MinkowskiUnion()(a, b), a - b, a * b

    assert {y.dtype for y in results} == {dtype}
    assert [y.F.flatten().tolist() for y in results] == [[5, big, 5]] * 2 + [
        [1, big, -5],
        [6, big, 0],
    ]
    assert (a / b).F[::2].flatten().tolist() == [1.5, 0]


def test_arithmetic_across_maps_promotes_and_broadcasts_as_on_one_map(device):
    values = torch.tensor([[3.0, 4], [7, 8]], requires_grad=True)
    a, mask = pair_on_two_maps(device, values, torch.tensor([[False], [True]]))

    assert (a * mask).F.tolist() == [[0, 0], [7, 8], [0, 0]]
    assert torch.autograd.grad((a * mask).F.sum(), values)[0].tolist() == [[0, 0], [1, 1]]
    a, wide = pair_on_two_maps(device, values, torch.ones(2, 3))
    for mistake in (lambda: a + wide, lambda: ME.MinkowskiUnion()(a, wide)):
        with pytest.raises(ValueError, match="channels; expected the same"):
            mistake()
