"""The spconv drop-in's tensors, keys, containers and errors, and what its users rely on."""

import copy
import gc
import io
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import pixvox as pv
from pixvox import _core
from pixvox.compat.spconv import pytorch as spconv
from spconv_support import check_both_ways, random_tensor, rows_at, scattered
from support import ROOT, assert_close, run_python


def test_the_recorded_cases(device, shared):
    folder = shared / "reference/spconv"
    check, paths = runpy.run_path(str(folder / "replay.py"))["check"], sorted(folder.glob("*.npz"))
    assert paths
    for path in paths:
        print(path.stem)
        check("pixvox.compat.spconv", path, device)


@pytest.fixture
def x(rng, device):
    return random_tensor(rng, device, (6, 7, 8), count=200)


def beside(x, *layers):
    return spconv.SparseSequential(*layers).to(x.features.device, x.features.dtype)


def rebuilt(x):
    return spconv.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, x.batch_size)


@pytest.fixture
def unet(x):
    return beside(
        x,
        spconv.SubMConv3d(3, 4, 5, indice_key="stem"),
        spconv.SubMConv3d(4, 4, 3, indice_key="fine"),
        spconv.SparseConv3d(4, 4, 3, 2, 1, indice_key="down"),
        nn.Tanh(),
        spconv.SubMConv3d(4, 4, 3),
        spconv.SubMConv3d(4, 4, 3),
        spconv.SparseInverseConv3d(4, 4, 3, "down"),
        spconv.SubMConv3d(4, 2, 3, indice_key="fine"),
    )


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_network_reads_its_indices_once(x, unet, monkeypatch, mode):
    """Each reading waits for the GPU."""
    calls, read = [], _core.bounded_sites
    monkeypatch.setattr(_core, "bounded_sites", lambda *given: calls.append(1) or read(*given))
    with mode():
        unet(x)
    assert len(calls) == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("stride", [1, 2])
def test_edited_indices_take_effect(x, mode, stride):
    first, layer = beside(x, spconv.SparseMaxPool3d(2), spconv.SubMConv3d(3, 3, 3))
    with mode():
        y = layer(rebuilt(x) if stride == 1 else first(x))
        y.indices[:, 1] //= 2
        assert torch.equal(layer(y).features, layer(rebuilt(y)).features)
        y.indices = y.indices.flip(0)
        assert torch.equal(layer(y).features, layer(rebuilt(y)).features)
        y.spatial_shape[2] = 2
        with pytest.raises(pv.ArgumentError, match="outside the grid"):
            layer(y)


@pytest.mark.parametrize("alias", [lambda tensor: tensor.data, torch.from_dlpack])
@pytest.mark.parametrize("source", ["caller", "result", "twin", "key's input", "key's output"])
def test_an_edit_that_pytorch_does_not_count_takes_effect(x, alias, source):
    pool = spconv.SparseMaxPool3d(2, indice_key="down")
    onward, layer = beside(
        x, spconv.SparseMaxPool3d(1, indice_key="on"), spconv.SubMConv3d(3, 3, 3)
    )
    given = x.indices.clone()
    y = spconv.SparseConvTensor(x.features, given, x.spatial_shape, x.batch_size)
    y = y if source == "caller" else pool(y)
    read = {
        "caller": lambda: given,
        "result": lambda: y.indices,
        "twin": lambda: layer(y).indices,
        "key's input": lambda: onward(y).indice_dict["on"].indices,
        "key's output": lambda: y.indice_dict["down"].out_indices,
    }
    edited = alias(read[source]())
    for axis in (1, 2):
        before = layer(y).features
        edited[:, axis] //= 2
        after = layer(y).features
        fresh = spconv.SparseConvTensor(y.features, edited.clone(), y.spatial_shape, y.batch_size)
        assert torch.equal(after, layer(fresh).features)
        assert not torch.equal(after, before)


def test_only_the_callers_indices_are_checked_for_edits(x, unet, monkeypatch):
    """Each check waits for the GPU. The layers after the stem that build maps on `x` make one."""
    checked, equal = [], torch.equal
    monkeypatch.setattr(torch, "equal", lambda *pair: checked.append(pair[0]) or equal(*pair))
    unet(x)
    assert [each is x.indices for each in checked] == [True, True]


def test_indices_may_be_strided_and_edited_before_backward(x, unet):
    wanted = torch.autograd.grad(unet(rebuilt(x)).features.sum(), x.features)
    x.indices = x.indices.T.contiguous().T
    y = unet(x)
    x.indices.zero_()
    assert torch.equal(torch.autograd.grad(y.features.sum(), x.features)[0], wanted[0])


@pytest.mark.parametrize("site", [(3, 0, 0, 0), (-1, 0, 0, 0), (0, 6, 0, 0), (0, 0, 0, -1)])
def test_a_site_outside_the_shape_is_refused(x, site):
    x.indices[7] = torch.tensor(site)
    layers = spconv.SubMConv3d(3, 3, 3), spconv.SparseConv3d(3, 3, 2), spconv.ToDense()
    for layer in beside(x, *layers, spconv.SparseMaxPool3d(2), spconv.SparseGlobalMaxPool()):
        with pytest.raises(pv.ArgumentError, match=r"indices has a row outside .* \(3, 6, 7, 8\)"):
            layer(x)


@pytest.mark.parametrize(
    ("layer", "error", "message"),
    [
        (spconv.SubMConv3d(3, 3, 5, indice_key="same"), ValueError, "kernel size"),
        (spconv.SubMConv3d(3, 3, 3, dilation=2, indice_key="same"), ValueError, "dilation"),
        (spconv.SubMConv3d(3, 3, 3, indice_key="fine"), ValueError, "number of rows"),
        (spconv.SubMConv3d(3, 3, 3, indice_key="down"), AssertionError, "strided layer's"),
        (spconv.SparseConv3d(3, 3, 2, indice_key="down"), AssertionError, "is taken"),
        (spconv.SparseMaxPool3d(2, indice_key="same"), AssertionError, "is taken"),
        (spconv.SparseInverseConv3d(3, 3, 3, "down"), ValueError, "kernel size"),
        (spconv.SparseInverseConv3d(3, 3, 3, "same"), AssertionError, r"one of \['down'\]"),
        (spconv.SparseInverseConv3d(3, 3, 2, None), AssertionError, "earlier strided"),
        (spconv.SubMConv3d(3, 3, 2), RuntimeError, "odd sizes"),
        (spconv.SubMConv3d(4, 3, 3), AssertionError, r"expected \(n, 4\)"),
        (spconv.SubMConv2d(3, 3, 3), AssertionError, "2 axes"),
        (spconv.SparseConv3d(3, 3, 4), ValueError, "the result's shape"),
        (spconv.SparseConvTranspose3d(3, 3, 2, 2**30), ValueError, "past int32"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused(x, layer, error, message):
    y = beside(
        x,
        spconv.SubMConv3d(3, 3, 3, indice_key="fine"),
        spconv.SparseConv3d(3, 3, 2, 2, indice_key="down"),
        spconv.SubMConv3d(3, 3, 3, indice_key="same"),
    )(x)
    assert not x.indice_dict
    with pytest.raises(error, match=message) as caught:
        beside(x, layer)(y)
    assert isinstance(caught.value, pv.PixvoxError)


def test_wrong_tensors_and_settings_are_refused(x):
    for arguments in [
        (x.features[0], x.indices, (6, 7, 8), 3),
        (x.features, x.indices.long(), (6, 7, 8), 3),
        (x.features, x.indices, (6, 7), 3),
        (x.features, x.indices, (6, 7, 8), 0),
    ]:
        with pytest.raises(AssertionError, match="expected"):
            spconv.SparseConvTensor(*arguments)
    for options in [{"groups": 2}, {"padding": 1}]:
        with pytest.raises(AssertionError, match="expected"):
            spconv.SparseConv3d(4, 4, 1, **options)
    with pytest.raises(ValueError, match="replace_feature"):
        x.features = x.features
    for layer in beside(x, spconv.SubMConv3d(3, 3, 3), spconv.SparseMaxPool3d(2), spconv.ToDense()):
        with pytest.raises(ValueError, match="features has shape"):
            layer(x.replace_feature(x.features[1:]))


def test_dense_keeps_a_sites_last_row(device, rng):
    x = random_tensor(rng, device, (5, 4), count=20, repeats=30)
    last = {tuple(site): row for row, site in enumerate(x.indices.tolist())}
    is_last = torch.zeros(50, 1).index_fill(0, torch.tensor([*last.values()]), 1)
    check_both_ways(x.dense(), lambda features: scattered(x, features * is_last), x.features)
    assert x.dense(False).is_contiguous()


def test_row_wise_operations(x):
    y = beside(x, spconv.SubMConv3d(3, 5, 3, indice_key="k"))(x)
    picked, total = y.select_by_index(y.indices[:, 0] == 2), x
    total += x.minus()
    assert not total.features.any()
    assert not picked.indice_dict
    assert torch.equal(picked.dense()[2], y.dense()[2])
    assert spconv.JoinTable()([y, x]).features.shape == (200, 8)
    assert x.spatial_size == 6 * 7 * 8
    for table in (spconv.JoinTable(), spconv.AddTable()):
        with pytest.raises(AssertionError, match="all alike"):
            table([y, picked])


@pytest.mark.parametrize("is_sorted", [False, True])
def test_sums_over_different_sites(x, rng, device, is_sorted):
    add = spconv.functional.sparse_add if is_sorted else spconv.functional.sparse_add_hash_based
    other = random_tensor(rng, device, (6, 7, 8), repeats=9)
    y = add(other, x)
    sites = y.indices.tolist()
    assert sorted(sites) == torch.cat([x.indices, other.indices]).unique(dim=0).tolist()
    assert sites == sorted(sites) or not is_sorted
    check_both_ways(
        y.features,
        lambda a, b: rows_at(scattered(x, a) + scattered(other, b), y),
        *(x.features, other.features),
    )
    x.indice_dict["k"] = None
    assert ("k" in add(x.select_by_index(slice(9)), x).indice_dict) != is_sorted
    with pytest.raises(AssertionError, match="all alike"):
        add(x, x.replace_feature(x.features[:, :2]))


def test_sequences(x):
    net = spconv.SparseSequential(spconv.SparseBatchNorm(3), act=spconv.SparseReLU())
    net.add(spconv.SparseIdentity())
    net = net.to(x.features)
    assert [name for name, _ in net.named_children()] == ["0", "act", "2"]
    assert [net[i] for i in range(-3, 0)] == list(net)
    assert [spconv.modules.is_spconv_module(each) for each in net] == [True, True, False]
    assert torch.equal(net[2](net(x)).features, net(x.features))


def test_parameters_are_drawn_as_the_originals():
    torch.manual_seed(0)
    layer = spconv.SparseConv2d(3, 4, (2, 5))
    torch.manual_seed(0)
    for parameter, shape in zip(layer.state_dict().values(), [(4, 2, 5, 3), (4,)], strict=True):
        assert torch.equal(parameter, torch.empty(shape).uniform_(-(30**-0.5), 30**-0.5))


def test_the_voxel_count_is_recorded_and_optional(x):
    net = copy.deepcopy(beside(x, spconv.SparseConv3d(3, 3, 2, 2, record_voxel_count=True)))
    most = len(net(x).indices)
    net(x.select_by_index(slice(5)))
    state = net.state_dict()
    assert state.pop("0.max_num_voxels_during_training").tolist() == [most]
    net.load_state_dict(state)


def test_what_mmdetection3d_does_to_the_base_class():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = spconv.SubMConv3d(1, 1, 3)

    class SparseBlock(Block, spconv.SparseModule):
        def __init__(self):
            spconv.SparseModule.__init__(self)
            Block.__init__(self)

    for kind in type(SparseBlock().conv).__mro__[:-2]:
        assert not {"_version", "_load_from_state_dict"} & vars(kind).keys()


def test_tensors_and_models_can_be_copied_with_their_keys(x, unet):
    head, tail = (spconv.SparseSequential(*part) for part in ([*unet][:4], [*unet][4:]))
    with torch.no_grad():
        y, saved = head(x), io.BytesIO()
        torch.save(tail, saved)
        twin = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
        for other in (copy.deepcopy(y), pickle.loads(pickle.dumps(y))):
            assert torch.equal(twin(other).features, tail(y).features)


def test_maps_go_with_their_tensors(x, unet):
    gc.disable()
    try:
        y = unet(rebuilt(x))
        links = [weakref.ref(stored.links) for stored in y.indice_dict.values()]
        del y
        assert [each() for each in links] == [None] * 3
    finally:
        gc.enable()


def test_activation_checkpointing(x, unet):
    results = unet(x), checkpoint(unet, x, use_reentrant=False)
    assert torch.equal(*[torch.autograd.grad(y.features.sum(), x.features)[0] for y in results])


@pytest.mark.skipif(torch.__version__ < "2.6", reason="needs PyTorch 2.6")
def test_torch_compile_breaks_the_graph_at_each_layer(x, unet):
    def run(x):
        return unet(x).dense()

    assert_close(torch.compile(run, backend="eager")(rebuilt(x)), run(x), 1e-12)


INSTALLED = """
import cumm.tensorview as tv, numpy as np, spconv, spconv.pytorch as layers
import pixvox.compat.spconv.pytorch as ours
from spconv.pytorch.conv import SparseConvolution
from spconv.pytorch.utils import PointToVoxel
from spconv.utils import Point2VoxelCPU1d

assert float(spconv.__version__[2:]) == 3.8 and not hasattr(spconv.utils, "VoxelGenerator")
spconv.constants.SPCONV_USE_DIRECT_TABLE = False
assert layers is ours and issubclass(ours.SubMConv3d, SparseConvolution)
assert layers.ops.ConvAlgo is layers.ConvAlgo is spconv.ConvAlgo
counts = Point2VoxelCPU1d([1], [0, 4], 1, 9, 9).point_to_voxel(tv.from_numpy(np.ones((2, 1))))[2]
assert counts.numpy().tolist() == [2]
"""


def test_the_installed_names(tmp_path):
    sources = [
        shutil.copytree(ROOT / "packaging" / name, tmp_path / name) for name in ("spconv", "cumm")
    ]
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, *sources], check=True)
    paths = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    result = run_python(INSTALLED, env=os.environ | {"PYTHONPATH": paths})
    assert result.returncode == 0, result.stderr
