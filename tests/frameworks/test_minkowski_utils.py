"""The drop-in's `utils`: quantising, hashing, initial values and collation."""

import numpy as np
import pytest
import torch

import pixvox.compat.minkowski as ME
from oracle_sparse import cloud


def test_sparse_quantize_returns_the_original_types():
    points = np.array([[0.9], [0.1], [0.6], [0.2]])[::-1]
    features = np.arange(4.0)[:, None]
    labels = np.array([7, 1, 7, 2])
    quantize = ME.utils.sparse_quantize

    voxels, kept, index = quantize(points, features, return_index=True, quantization_size=0.5)
    assert (voxels.dtype, type(kept), index.dtype) == (torch.int32, np.ndarray, torch.int64)
    labelled = quantize(points, features, labels, return_inverse=True, quantization_size=0.5)
    assert {type(part) for part in labelled} == {np.ndarray}
    assert [part.tolist() for part in labelled] == [[[0], [1]], [[0], [1]], [7, -100], [0, 1, 0, 1]]
    assert quantize(points, labels=labels, return_maps_only=True).tolist() == [0]
    assert quantize(torch.tensor([[-0.5, 1.5]])).tolist() == [[-1, 1]]


def test_hashes_and_initial_values():
    rows = np.array([[1, -2], [3, 0], [1, -1]])
    assert ME.utils.ravel_hash_vec(rows).tolist() == [0, 8, 1]
    assert ME.utils.fnv_hash_vec(np.frombuffer(b"foobar", np.uint8)[None]).tolist() == [
        0x340D8765A4DDA9C2
    ]
    assert [
        part.tolist()
        for part in ME.utils.unique_coordinate_map(torch.tensor([[1, 2], [0, 0], [1, 2]]))
    ] == [[0, 1], [0, 1, 0]]
    torch.manual_seed(0)
    for shape, mode, fan in (((27, 40, 90), "fan_out", 27 * 90), ((400, 90), "fan_in", 90)):
        assert ME.utils.kaiming_normal_(torch.empty(shape), mode=mode).std() == pytest.approx(
            (2 / fan) ** 0.5, rel=0.02
        )


def test_collation_floors_numbers_and_limits_the_samples():
    samples = [
        (np.full((n, 2), -0.5), torch.ones(n, 1), name)
        for n, name in ((2, "a"), (1, "b"), (5, "c"))
    ]
    with pytest.warns(UserWarning, match="only 2 of 3"):
        sites, features, labels = ME.utils.SparseCollation(7)(samples)
    assert (sites.tolist(), len(features), labels) == (
        [[0, -1, -1]] * 2 + [[1, -1, -1]],
        3,
        ["a", "b"],
    )
    assert ME.utils.batch_sparse_collate([samples[1][:2]], torch.float32)[0].tolist() == [
        [0, -0.5, -0.5]
    ]
    with pytest.raises(ValueError, match="coords holds NaN"):
        ME.utils.batched_coordinates([np.array([[np.nan]])])


class Scans(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        points = np.random.default_rng(index).random((70_000, 3))
        return ME.utils.sparse_quantize(points, points, points[:, 0] // 0.3, quantization_size=0.1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_voxelise_and_collate_after_the_parent_has(device, rng):
    ME.SparseTensor(torch.ones(200, 4), torch.tensor(cloud(rng, 200)), device=device)
    options = {"batch_size": 2, "collate_fn": ME.utils.batch_sparse_collate}
    here = list(torch.utils.data.DataLoader(Scans(), **options))

    forked = list(
        torch.utils.data.DataLoader(
            Scans(), num_workers=2, multiprocessing_context="fork", timeout=60, **options
        )
    )

    torch.testing.assert_close(forked, here, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "bool", "float64"])
@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_numpy_labels_of_any_dtype_come_back_as_flat_int32(dtype, shape):
    points = np.float64([[0, 0, 0], [0, 0, 0], [2, 0, 0]])
    labels = ME.utils.sparse_quantize(points, labels=np.array([1, 0, 1], dtype).reshape(shape))[1]
    assert (labels.tolist(), labels.dtype) == ([-100, 1], np.int32)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool])
def test_unsigned_label_tensors_have_room_for_the_ignored_label(dtype):
    points, labels = torch.tensor([[0.0], [0], [2]]), torch.tensor([1, 0, 1]).to(dtype)
    assert ME.utils.sparse_quantize(points, labels=labels)[1].tolist() == [-100, 1]


@pytest.mark.parametrize("label", [np.uint32(2**31), 0.5, np.nan])
def test_labels_that_int32_would_change_are_refused(label):
    with pytest.raises(ValueError, match="labels holds values that int32 cannot"):
        ME.utils.sparse_quantize(np.zeros((1, 3)), labels=np.array([label]))


def test_a_list_of_sizes_divides_in_float64_as_the_original_does():
    points = np.float32([[0.7, 0.9, 0.25]])
    assert ME.utils.sparse_quantize(points, quantization_size=[0.1] * 3).tolist() == [[6, 8, 2]]


def test_quantize_keeps_the_kind_of_array(device):
    rows = np.int32([[4, 1], [-2, 0], [4, 1], [-2, 0], [7, 7]])
    labels, want = np.int32([3, 1, 3, 2, 0]), [[0, 1, 4], [0, 1, 0, 1, 2], [3, 255, 0]]

    arrays = *ME.utils.quantize(rows), *ME.utils.quantize_label(rows, labels, 255)
    rows, labels = torch.tensor(rows, device=device), torch.tensor(labels, device=device).long()
    tensors = *ME.utils.quantize(rows), *ME.utils.quantize_label(rows, labels, 255)

    for results in (arrays, tensors):
        assert [part.tolist() for part in results] == want[:2] + want
    assert [part.dtype for part in arrays] == [np.int32] * 5
    assert [part.dtype for part in tensors] == [torch.int64] * 4 + [torch.int32]
    assert {part.device for part in tensors} == {rows.device}
    assert ME.utils.quantize(torch.tensor([[-0.5], [0.5]], device=device))[1].tolist() == [0, 0]


def test_summary_lists_the_layers_and_counts_the_parameters(device, capsys):
    net = torch.nn.Sequential(
        ME.MinkowskiConvolution(1, 4, 2, 2, bias=True, dimension=1),
        ME.MinkowskiBatchNorm(4).requires_grad_(False),
    ).to(device)
    sites = torch.tensor([[0, 0], [0, 1], [0, 5]], dtype=torch.int32)

    assert ME.utils.summary(net, ME.SparseTensor(torch.ones(3, 1), sites, device=device)) == (
        20,
        12,
    )

    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == ["MinkowskiConvolution-1", "[2,", "4]", "12"]
    with pytest.raises(TypeError, match="expected a SparseTensor"):
        ME.utils.summary(net, sites)
    assert not any(layer._forward_hooks for layer in net.modules())
