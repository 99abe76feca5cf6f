"""The drop-in manager's fields, its keys, and the kernel descriptions that it takes."""

import copy
import pickle
import weakref

import pytest
import torch

import pixvox.compat.minkowski as ME
from pixvox.compat.minkowski.MinkowskiSparseTensor import _get_coordinate_map_key
from pixvox.compat.minkowski.MinkowskiTensorField import create_splat_coordinates
from support import assert_close

CUBE, CROSS, CUSTOM = ME.RegionType


@pytest.fixture
def points(device):
    return torch.tensor([[2, 2.5], [0, -0.5], [2, 3.25], [0, 1.5], [2, 2.75]], device=device)


def listed(tensors):
    return [tensor.tolist() for tensor in tensors]


def test_an_inserted_field_is_found_by_key_name_or_stride(points):
    manager = ME.CoordinateManager(D=1)
    first = manager.insert_field(points, [1])
    named, again = (manager.insert_field(points[:n], [1], "mine") for n in (2, 3))

    assert named.get_key() == ([1], "mine")
    assert again not in (first, named)
    assert [manager.size(key) for key in (first, named, again)] == [5, 2, 3]
    for key in (first, 1, ME.CoordinateMapKey(*first.get_key())):
        manager.get_coordinate_field(key).zero_()
        assert torch.equal(manager.get_coordinate_field(key), points)
    field = ME.TensorField(
        points[:2],
        coordinate_field_map_key=ME.CoordinateMapKey([1], "mine"),
        coordinate_manager=manager,
    )
    assert field.coordinate_field_map_key == named
    with pytest.raises(ValueError, match="no field's key"):
        manager.get_coordinate_field(2)
    with pytest.raises(ValueError, match="expected 2: a batch index"):
        manager.insert_field(points.repeat(1, 2), 1)


def test_a_fields_key_serves_only_its_own_manager(points):
    field, other = ME.TensorField(points, points), ME.TensorField(points, points)
    with pytest.raises(ValueError, match="another manager"):
        ME.TensorField(points, None, 1, field.coordinate_key, other.coordinate_manager)


def test_a_manager_of_fields_alone_knows_their_batch_indices(points):
    field = ME.TensorField(points, points)
    manager = field.coordinate_manager
    assert manager.number_of_unique_batch_indices() == 2
    batch_indices, rows = manager.origin_field_map(field.coordinate_field_map_key)
    assert (batch_indices.tolist(), listed(rows)) == ([0, 2], [[1, 3], [0, 2, 4]])
    later = manager.insert_field(points + 1, 1)
    assert manager.get_coordinates(manager.origin_field())[:, 0].tolist() == [0, 1, 2, 3]
    assert listed(manager.origin_field_map(later)[1]) == [[], [1, 3], [], [0, 2, 4]]


def test_a_field_is_quantised_and_mapped(points):
    manager = ME.CoordinateManager(D=1)
    field = manager.insert_field(points, 1)
    made, (index, inverse) = manager.field_to_sparse_insert_and_map(field, [2], "cells")
    given, _ = manager.insert_and_map(points.new_tensor([[0, -1], [9, 9], [2, 2]]).int())

    assert made.get_key() == ([2], "cells")
    assert manager.get_coordinates(made).tolist() == [[2, 2], [0, -2], [0, 0]]
    assert listed([index, inverse]) == [[0, 1, 3], [0, 1, 0, 2, 0]]
    assert listed(manager.field_to_sparse_map(field, made)) == [[0, 1, 0, 2, 0], [0, 1, 2, 3, 4]]
    assert listed(manager.get_field_to_sparse_map(field, made)) == listed([index, inverse])
    assert not manager.exists_field_to_sparse(field, given)
    assert listed(manager.field_to_sparse_map(field, given)) == [[2, 0, 2], [0, 1, 4]]
    assert listed(manager.get_field_to_sparse_map(field, given)) == [[2, 0, 2], [0, 1, 4]]
    assert manager.exists_field_to_sparse(field, given)
    assert manager.field_to_sparse_keys(field) == [made, given]


def test_the_manager_keeps_no_field_and_a_field_keeps_no_map(points):
    field = ME.TensorField(points, points)
    manager, default, extra = field.coordinate_manager, field.sparse(), field.sparse()
    keys = [default.coordinate_key, extra.coordinate_key]
    assert manager.field_to_sparse_keys(field.coordinate_key) == keys
    del extra, keys
    assert manager.field_to_sparse_keys(field.coordinate_key) == [default.coordinate_key]
    left = weakref.ref(field._points)
    del field
    assert left() is None
    assert not manager._fields


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copied_field_keeps_its_links(points, duplicate):
    field = ME.TensorField(points, points)
    twin, x = duplicate((field, field.sparse()))
    manager = twin.coordinate_manager
    assert torch.equal(manager.get_coordinate_field(1), points)
    _, inverse = manager.get_field_to_sparse_map(twin.coordinate_key, x.coordinate_key)
    assert inverse.tolist() == [0, 1, 2, 3, 0]
    assert len(manager.field_to_sparse_keys(twin.coordinate_key)) == 1


def test_centroids_follow_a_field_down_the_strides(device, rng):
    """Point transformers carry each voxel's mean position along in this way."""
    points = torch.tensor(rng.uniform(-4, 4, (300, 4)), dtype=torch.float32, device=device)
    points[:, 0] = torch.arange(300, device=device) % 2
    field = ME.TensorField(points, points)
    manager, fine = field.coordinate_manager, field.sparse()
    coarse = ME.MinkowskiMaxPooling(2, 2, dimension=3)(fine)

    voxels, rows = manager.field_to_sparse_map(field.coordinate_key, fine.coordinate_key)
    means = ME.MinkowskiSPMMAverageFunction().apply(
        voxels, rows, (len(fine), 300), field.C.double()[:, 1:]
    )
    counts = voxels.unique(return_counts=True)[1][:, None].double()
    cols, rows = manager.stride_map(fine.coordinate_key, coarse.coordinate_key)
    sums = ME.MinkowskiSPMMFunction().apply(rows, cols, counts, (len(coarse), len(fine)), means)

    cells = torch.cat([points[:, :1], (points[:, 1:] / 2).floor() * 2], 1)
    is_inside = (coarse.C[:, None] == cells).all(2).double()
    assert_close(sums, is_inside @ points[:, 1:].double(), 1e-12)


def test_a_tensors_key_can_be_set(points):
    x = ME.SparseTensor(points, (4 * points).int())
    y = ME.SparseTensor(points, x.C * 2, 2, coordinate_manager=x.coordinate_manager)
    before = x.C

    x.coordinate_map_key = y.coordinate_map_key

    assert (x.tensor_stride, x.coordinate_key) == ([2], y.coordinate_key)
    assert torch.equal(x.C, 2 * before)
    assert torch.equal(ME.cat(x, y).F, points.repeat(1, 2))
    with pytest.raises(ValueError, match=r"expected \(1, channels\)"):
        x.coordinate_map_key = x.coordinate_manager.insert_and_map(before[:1])[0]
    stranger = ME.SparseTensor(points, before)
    with pytest.raises(ValueError, match="another manager"):
        x.coordinate_map_key = stranger.coordinate_map_key
    assert x.coordinate_key == y.coordinate_key
    x._manager, x.coordinate_map_key = stranger._manager, stranger.coordinate_map_key
    assert torch.equal(ME.MinkowskiUnion()(x, stranger).F, 2 * points)


def test_a_fields_key_can_be_set(points):
    field = ME.TensorField(points, points)
    assert torch.equal(field.C, points)
    field.coordinate_field_map_key = field.coordinate_manager.insert_field(points + 1, 1)
    assert torch.equal(field.C, points + 1)
    with pytest.raises(ValueError, match=r"expected \(2, channels\)"):
        field.coordinate_field_map_key = field.coordinate_manager.insert_field(points[:2], 1)


def test_a_key_that_is_set_again_forgets_its_field(points):
    field = ME.TensorField(points, points)
    key, x = field.coordinate_key, field.sparse()
    key.set_key(x.coordinate_key.get_key())
    assert field.coordinate_manager.size(key) == len(x) == 4


def test_keys_for_layers_of_ones_own(points):
    x = ME.TensorField(points, points).sparse()
    manager, sites = x.coordinate_manager, x.C[:2] * 2
    fresh = manager.get_unique_coordinate_map_key(2)

    assert manager.insert_and_map(sites, *fresh)[0] == ME.CoordinateMapKey(*fresh)
    assert manager.get_unique_coordinate_map_key(2) != fresh
    assert manager._get_coordinate_map_key(1) == _get_coordinate_map_key(x, x) == x.coordinate_key
    assert not _get_coordinate_map_key(x).is_key_set()
    inserted = _get_coordinate_map_key(x, sites, 2)
    assert (inserted.get_tensor_stride(), manager.get_coordinates(inserted).tolist()) == (
        [2],
        sites.tolist(),
    )


def test_splat_coordinates_and_the_rows_of_two_strides(points):
    corners = create_splat_coordinates(points.new_tensor([[1, -0.5, 2.5]]))
    assert corners.tolist() == [[1, -1, 2], [1, -1, 3], [1, 0, 2], [1, 0, 3]]
    x = ME.TensorField(points, points).sparse()
    y = ME.MinkowskiSumPooling(2, 2, dimension=1)(x)
    assert listed(ME.utils.coords.get_coords_map(x, y)) == [[0, 1, 2, 3], [0, 1, 0, 2]]


@pytest.mark.parametrize(
    ("region", "offsets", "steps"),
    [
        (CUBE, None, [[i, j] for j in (-1, 0, 1) for i in (-1, 0, 1)]),
        (CROSS, None, [[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]]),
        (CUSTOM, torch.tensor([[1, 1], [0, -1]]), [[1, 1], [0, -1]]),
    ],
)
def test_get_kernel_gives_what_kernel_map_takes(device, region, offsets, steps):
    sites = (ME.dense_coordinates((1, 1, 3, 3)) * 2).to(device)
    x = ME.SparseTensor(sites.float(), sites, 2)
    generator = ME.KernelGenerator(3, region_type=region, region_offsets=offsets, dimension=2)

    kind, given, volume = generator.get_kernel(x.tensor_stride, False)
    pairs = x.coordinate_manager.kernel_map(2, 2, 1, 3, 1, region_type=kind, region_offset=given)

    assert (kind, given.dtype, given.tolist()) == (region, torch.int32, steps * (region == CUSTOM))
    assert volume == ME.get_kernel_volume(region, [3, 3], offsets, None, 2) == len(steps)
    converted = ME.convert_region_type(region, [2, 2], [3, 3], [1, 1], [1, 1], given, None, 2)
    assert (converted[0], converted[1].tolist(), converted[2]) == (kind, given.tolist(), volume)
    for j, step in enumerate(steps):
        inputs, outputs = pairs[j].long()
        assert ((sites[inputs] - sites[outputs])[:, 1:] // 2).unique(dim=0).tolist() == [step]


@pytest.mark.parametrize(
    "option", [{"axis_types": [CUBE, CROSS]}, {"region_offsets": torch.tensor([[0, 1]])}]
)
def test_a_cube_refuses_what_it_would_ignore(option):
    with pytest.raises(AssertionError, match="CUSTOM"):
        ME.KernelGenerator(3, dimension=2, **option)
