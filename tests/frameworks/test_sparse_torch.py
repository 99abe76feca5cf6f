"""The sparse layers under autocast, several processes, streams and long runs."""

import gc
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

import pixvox as pv
import pixvox.compat.minkowski as ME
import pixvox.torch as layers
from oracle_sparse import cloud, tensor_on
from pixvox import _core, sparse
from pixvox._core import built_capabilities
from pixvox.torch._precision import allows_tf32, cudnn_switches
from support import ROOT, assert_close, require_autocast


def small_network(width=48):
    torch.manual_seed(0)
    return nn.Sequential(
        layers.SparseConv(3, width, bias=True, activation="leaky_relu"),
        layers.SparseConv(width, width, 2, stride=2),
        layers.PerRow(nn.BatchNorm1d(width), nn.Tanh()),
        layers.SparseChannelwiseConv(width, bias=True),
        layers.SparsePool("mean"),
        layers.SparseConvTranspose(width, width, expand=True),
        layers.SparseInstanceNorm(width),
        layers.SparseConv(width, 5, 1, bias=True),
    )


def test_the_layers_are_the_functions(device, rng):
    x, model = tensor_on(rng, cloud(rng, 300), 3, device), small_network().to(device).double()

    want = sparse.conv(x, model[0].weight, bias=model[0].bias, activation="leaky_relu")
    want = sparse.conv(want, model[1].weight, 2, stride=2)
    want = sparse.activate(sparse.batch_norm(want), "tanh")
    want = sparse.pool(sparse.channelwise_conv(want, model[3].weight, bias=model[3].bias), "mean")
    want = sparse.instance_norm(sparse.conv_transpose(want, model[5].weight, expand=True))
    want = sparse.conv(want, model[7].weight, 1, bias=model[7].bias)

    assert_close(model(x).features, want.features, 1e-11)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 4e-3), (torch.bfloat16, 3e-2)])
def test_autocast_computes_in_16_bits_and_keeps_f32_gradients(device, rng, dtype, tolerance):
    require_autocast(device, dtype)
    x = tensor_on(rng, cloud(rng, 2000), 3, device, torch.float32)
    model = small_network().to(device)
    # Rounding would move values across the kink, and their gradients with them.
    model[0].activation = None

    def run(is_cast):
        with torch.autocast(x.features.device.type, dtype, is_cast):
            y = model(x).features
        weights = [model[0].weight, model[1].weight, model[3].weight, model[5].weight, x.features]
        return y, torch.autograd.grad(y.float().sin().sum(), weights)

    (y, gradients), (want, wanted) = run(True), run(False)

    assert y.dtype == dtype
    assert_close(y, want, tolerance)
    for got, expected in zip(gradients, wanted, strict=True):
        assert got.dtype == torch.float32
        assert_close(got, expected, 2 * tolerance)


@pytest.mark.parametrize("is_allowed", [False, True])
def test_the_tf32_switches_are_read_in_any_release(is_allowed):
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = is_allowed
    try:
        assert allows_tf32(matmul) is cudnn_switches()[2] is is_allowed
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


def test_tf32_follows_pytorchs_switch(cuda, rng):
    x = tensor_on(rng, cloud(rng, 500), 32, cuda, torch.float32)
    conv = layers.SparseConv(32, 32).to(cuda)
    exact = conv(x).features
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        rounded = conv(x).features
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    assert torch.equal(rounded, sparse.conv(x, conv.weight, tf32=True).features)
    assert torch.equal(exact, sparse.conv(x, conv.weight).features)
    capability = min(pv.device_info(cuda).compute_capability, divmod(max(built_capabilities()), 10))
    assert torch.equal(exact, rounded) == (capability < (8, 0))


def test_autograd_notices_what_it_cannot_do(rng):
    x, conv = tensor_on(rng, cloud(rng, 20), 2, "cpu", torch.float32), layers.SparseConv(2, 2)
    with pytest.raises(pv.ArgumentError, match="no second derivatives"):
        torch.autograd.grad(conv(x).features.sum(), x.features, create_graph=True)
    y = conv(x).features.relu_()
    conv.weight.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore:Dynamo")
@pytest.mark.usefixtures("fused_norms")
def test_checkpointing_inference_mode_and_compile_agree_with_eager(device, rng):
    x = tensor_on(rng, cloud(rng, 300), 3, device, torch.float32)
    model = small_network(8).to(device)[:5]
    want = model(x).features

    saved = torch.utils.checkpoint.checkpoint(
        lambda f: model(x.with_features(f)).features, x.features, use_reentrant=False
    )
    with torch.inference_mode():
        inferred = model(sparse.SparseTensor(x.features.clone(), x.coordinates)).features

    assert torch.equal(inferred, want)
    assert torch.equal(torch.compile(model, backend="eager")(x).features, want)
    assert torch.equal(
        *(torch.autograd.grad(y.square().sum(), x.features)[0] for y in (saved, want))
    )


def test_maps_built_on_one_stream_serve_another(cuda, rng):
    sites, conv = cloud(rng, 50_000), layers.SparseConv(8, 8).to(cuda)
    x = tensor_on(rng, sites, 8, cuda, torch.float32)
    want = conv(sparse.SparseTensor(x.features, x.coordinates)).features
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        conv(x)
    assert torch.equal(conv(x).features, want)


def test_memory_is_pytorchs_and_stays_flat_over_1000_steps(cuda, rng):
    model = small_network(16).to(cuda)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    shared, pool = sparse.CoordinateManager(3), _core.pool_use(cuda)["in_use"]
    sites = torch.tensor(cloud(rng, 20_000), device=cuda)
    model(sparse.SparseTensor(torch.ones(len(sites), 3, device=cuda), sites, manager=shared))

    def train(steps):
        for step in range(steps):
            part = sites[torch.rand(len(sites), device=cuda) < rng.uniform(0.3, 1)]
            x = sparse.SparseTensor(
                torch.randn(len(part), 3, device=cuda), part, manager=shared if step % 2 else None
            )
            y = model(sparse.prune(x, x.features[:, 0] > -1))
            optimizer.zero_grad()
            sparse.global_pool(y).features.square().mean().backward()
            optimizer.step()
        del part, x, y
        return torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), len(shared.keys())

    gc.collect()
    gc.disable()
    try:
        early, late = train(100), train(900)
    finally:
        gc.enable()
    assert (late[0], late[2]) == (early[0], early[2])
    assert late[1] <= 1.2 * early[1]
    assert _core.pool_use(cuda)["peak"] <= pool


def test_running_out_of_memory_is_pytorchs_error(cuda, rng):
    x = tensor_on(rng, cloud(rng, 400_000), 1, cuda, torch.float32)
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(cuda).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (256 << 20)) / total)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            sparse.pool(x, "sum", 15, stride=1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert len(sparse.pool(x, "sum", 3, stride=1)) == len(x)


WORKER = """
import copy, sys, torch, pixvox.compat.minkowski as ME
device, rank, store = sys.argv[1], int(sys.argv[2]), sys.argv[3]
torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
torch.manual_seed(0)
model = torch.nn.Sequential(
    ME.MinkowskiConvolution(2, 8, 3, dimension=2), ME.MinkowskiBatchNorm(8), ME.MinkowskiTanh(),
    ME.MinkowskiConvolution(8, 3, 2, 2, bias=True, dimension=2),
).to(device, torch.float64)
sites = [torch.randint(12, (n, 2)).unique(dim=0) for n in (40, 90)]
features = [torch.randn(len(part), 2, dtype=torch.float64) for part in sites]
def loss(model, part):
    coordinates, joined = ME.utils.sparse_collate(sites[part], features[part])
    return model(ME.SparseTensor(joined, coordinates, device=device)).F.square().sum()

# PyTorch synchronises batch norm on GPUs only.
if device == "cpu":
    model.eval()
whole = copy.deepcopy(model)
(loss(whole, slice(2)) / 2).backward()
if device != "cpu":
    model = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(model)
parallel = torch.nn.parallel.DistributedDataParallel(model)
loss(parallel, slice(rank, rank + 1)).backward()
for own, expected in zip(model.parameters(), whole.parameters(), strict=True):
    torch.testing.assert_close(own.grad, expected.grad)
torch.distributed.destroy_process_group()
"""


def test_two_processes_get_the_gradient_of_the_whole_batch(device, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, device, str(rank), tmp_path / "store"],
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
        )
        for rank in range(2)
    ]
    for worker in workers:
        errors = worker.communicate(timeout=120)[1]
        assert worker.returncode == 0, errors


def test_converting_to_synchronised_norm_keeps_the_state():
    model = nn.Sequential(nn.Sequential(ME.MinkowskiBatchNorm(3, momentum=0.5))).eval()
    weight, keys = model[0][0].bn.weight, list(model.state_dict())

    norm = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(model)[0][0]

    assert isinstance(norm, ME.MinkowskiSyncBatchNorm)
    assert (type(norm.bn), norm.bn.momentum, norm.bn.training) == (nn.SyncBatchNorm, 0.5, False)
    assert norm.bn.weight is weight
    assert list(model.state_dict()) == keys


@pytest.mark.parametrize(
    ("example", "scan", "options", "printed"),
    [
        ("segment_scan", "kitti_000000.bin", ["--voxel-size=0.6"], "IoU of ground"),
        ("complete_shape", "stanford-bunny.obj", ["--resolution=16"], "grew back"),
    ],
)
def test_the_examples_run_and_draw(device, shared, tmp_path, example, scan, options, printed):
    if example == "complete_shape":
        pytest.importorskip("trimesh")
    script = ROOT / f"examples/{example}.py"
    command = [
        sys.executable,
        script,
        shared / "data/scans" / scan,
        "--steps=8",
        f"--device={device}",
        "--output=a.png",
        *options,
    ]

    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300)

    assert result.returncode == 0, result.stderr
    assert printed in result.stdout
    assert (tmp_path / "a.png").stat().st_size > 1000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.SparseConv(2.5, 4), "a number of channels is 2.5"),
        (lambda: layers.SparseInstanceNorm(-1), "a number of channels is -1"),
        (lambda: layers.SparseInstanceNorm(4, eps="small"), "eps is 'small'"),
        (lambda: layers.SparsePool("average"), "mode is 'average'"),
    ],
)
def test_a_layers_options_are_checked_when_it_is_made(make, message):
    with pytest.raises(pv.PixvoxError, match=message):
        make()
