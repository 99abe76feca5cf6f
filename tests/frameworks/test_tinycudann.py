import copy
import hashlib
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import pixvox as pv
import pixvox.compat.tinycudann as tcnn
from pixvox.compat.tinycudann.modules import (
    _C,
    _module_function,
    _torch_precision,
    rtc_set_cache_dir,
)
from pixvox.torch._compilation import HAS_OPERATORS
from records import MODULE_CASES, assert_matches_record, load, with_pattern
from support import ROOT, assert_close, run_python

GRID = {"otype": "HashGrid", "n_levels": 4, "log2_hashmap_size": 8, "base_resolution": 4}
NETWORK = {"otype": "FullyFusedMLP", "n_neurons": 16, "n_hidden_layers": 1, "activation": "Tanh"}


@pytest.mark.parametrize("name", MODULE_CASES)
def test_recorded_cases(shared, device, name):
    case, recorded = load(shared, name)
    n_inputs, n_outputs, encoding, network, seed = map(
        case.get, ["n_input_dims", "n_output_dims", "encoding", "network", "seed"]
    )
    if network is None:
        module = tcnn.Encoding(n_inputs, encoding, seed, getattr(torch, case["dtype"]))
    elif encoding is None:
        module = tcnn.Network(n_inputs, n_outputs, network, seed)
    else:
        module = tcnn.NetworkWithInputEncoding(n_inputs, n_outputs, encoding, network, seed)
    initial = module.params.detach().cpu().numpy()
    assert hashlib.sha256(initial).hexdigest() == case["init_sha256"]
    module.params.data = torch.from_numpy(with_pattern(initial, case)).to(device)
    x, g = (
        torch.tensor(recorded[key], dtype=torch.float32, device=device, requires_grad=True)
        for key in "xg"
    )

    y = module(x)
    dx, dparams = torch.autograd.grad(y, (x, module.params), g, create_graph=True)

    assert (y.dtype, dparams.dtype) == (getattr(torch, case["dtype"]), torch.float32)
    got = {"y": y, "dx": dx, "dparams": dparams}
    if "v" in recorded:
        second = torch.autograd.grad(
            dx, (g, module.params, x), torch.tensor(recorded["v"], device=device)
        )
        got |= dict(zip(["second_dg", "second_dparams", "second_dx"], second, strict=True))
    assert_matches_record(got, recorded, case)


def test_the_surface_of_a_module():
    module = tcnn.NetworkWithInputEncoding(
        n_input_dims=3, n_output_dims=2, encoding_config=GRID, network_config=NETWORK, seed=5
    )
    native = module.native_tcnn_module

    assert (
        module.n_input_dims,
        module.n_output_dims,
        module.seed,
        module.dtype,
        module.loss_scale,
    ) == (3, 2, 5, torch.float16, 128)
    assert list(module.state_dict()) == ["params"]
    assert module.params.is_cuda == torch.cuda.is_available()
    assert (native.n_output_dims(), native.name()) == (16, "NetworkWithInputEncoding")
    assert _torch_precision(native.output_precision()) == torch.float16
    assert repr(module).startswith(
        "NetworkWithInputEncoding(n_input_dims=3, n_output_dims=2, seed=5, "
        "dtype=torch.float16, hyperparams={"
    )
    assert not hasattr(tcnn, "__version__")
    module.jit_fusion = True
    assert module.jit_fusion
    assert not copy.deepcopy(module).jit_fusion
    with pytest.raises(AttributeError):
        del module.jit_fusion
    assert tcnn.Encoding(3, {"otype": "Frequency"}).params.shape == (0,)
    assert (_C.batch_size_granularity(), int(_C.preferred_precision()), _C.has_networks()) == (
        256,
        1,
        True,
    )


def test_configurations_as_callers_write_them(messages):
    network = NETWORK | {"activation": "Leaky ReLU", "n_neurons": np.int64(32), "start_level": 4}
    grid = GRID | {
        "per_level_scale": np.float32(1.5),
        "n_levels": np.float32(3),
        "include_xyz": True,
    }

    described = tcnn.NetworkWithInputEncoding(
        np.int64(3), 1, grid, network
    ).native_tcnn_module.hyperparams()

    assert (described["network"]["activation"], described["encoding"]["n_levels"]) == (
        "LeakyReLU",
        3,
    )
    assert not messages


def test_errors_have_tiny_cuda_nns_types(tmp_path):
    with pytest.raises(ValueError, match=r"dtype is torch\.float64"):
        tcnn.Encoding(3, GRID, dtype=torch.float64)
    with pytest.raises(RuntimeError, match=r"otype is 'Takikawa'; expected .*'HashGrid'"):
        tcnn.Encoding(3, {"otype": "Takikawa"})
    with pytest.raises(RuntimeError, match="inputs has shape"):
        tcnn.Encoding(3, GRID).cpu()(torch.zeros(4, 2))
    with pytest.raises(OSError, match="cannot write"):
        rtc_set_cache_dir(tmp_path / "missing")


def test_an_input_on_another_device_is_moved_with_a_warning(cuda):
    with pytest.warns(UserWarning, match="is moved to cuda"):
        assert tcnn.Encoding(3, GRID)(torch.rand(4, 3)).is_cuda


def test_the_native_passes_agree_with_autograd(device):
    module = tcnn.NetworkWithInputEncoding(3, 2, GRID, NETWORK).to(device)
    native = module.native_tcnn_module
    params = torch.randn_like(module.params).half().requires_grad_()
    x = torch.rand(50, 3, device=device).requires_grad_()
    g = torch.randn(50, 16, device=device).half().requires_grad_()

    context, y = native.fwd(x, params)
    first = native.bwd(context, x, params, y, g)
    second = native.bwd_bwd_input(context, x, params, x, g)

    want = _module_function.apply(native, x, params, 128.0)
    want_first = torch.autograd.grad(want, (x, params), g, create_graph=True)
    want_second = torch.autograd.grad(want_first[0], (g, params, x), x.detach())
    for ours, theirs in zip((y, *first, *second), (want, *want_first, *want_second), strict=True):
        assert_close(ours, theirs, 1e-3)
    assert native.bwd(context, x.detach(), params.detach(), y, g) == (None, None)


def test_half_gradients_arrive_whole(device):
    module = tcnn.Encoding(2, GRID).to(device)
    x = torch.rand(20_000, 2, device=device)
    smallest = torch.full((len(x), 8), 2.0**-24, device=device).half()

    tiny, unit = (
        torch.autograd.grad(module(x), module.params, g)[0]
        for g in (smallest, torch.ones_like(smallest))
    )

    assert_close(tiny * 2**24, unit, 1e-5)


def test_a_derivative_past_the_third_is_refused(device):
    module = tcnn.NetworkWithInputEncoding(3, 1, GRID, NETWORK).to(device)
    x = torch.rand(32, 3, device=device, requires_grad=True)
    derivative = module(x)
    for _ in range(3):
        (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)

    with pytest.raises(pv.PixvoxError, match="cannot differentiate"):
        derivative.sum().backward()


def test_a_single_layer_ignores_n_neurons(device):
    config = {"otype": "CutlassMLP", "n_hidden_layers": 0}
    none, some = (tcnn.Network(2, 256, config | {"n_neurons": n}).to(device) for n in (0, 64))
    x = torch.rand(9, 2, device=device)

    results = [(y := each(x), *torch.autograd.grad(y.sum(), each.params)) for each in (none, some)]

    assert none.params.shape == (256 * 16,)
    torch.testing.assert_close(*results)
    with pytest.raises(RuntimeError, match=r"n_neurons is 0; expected .* in a hidden layer"):
        tcnn.Network(2, 256, {"n_neurons": 0})


ROUNDED = {"otype": "HashGrid", "n_levels": 4, "per_level_scale": 2 ** (1 / 3)}


def test_the_other_rounding_loads_inside_distributed_data_parallel(tmp_path):
    theirs = tcnn.Encoding(3, ROUNDED | {"exact_resolutions": True}).cpu()
    module, x = tcnn.Encoding(3, ROUNDED).cpu(), torch.rand(9, 3)
    own = copy.deepcopy(module)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(module)
        wrapped.load_state_dict({"module.params": theirs.params})
        for each in (wrapped, wrapped, theirs, theirs):
            each(x).sum().backward()
    finally:
        torch.distributed.destroy_process_group()

    count = len(theirs.params)
    assert torch.equal(module.params.grad[:count], theirs.params.grad)
    assert torch.equal(module.state_dict()["params"], theirs.params)
    assert torch.equal(copy.deepcopy(module)(x), theirs(x))
    module.load_state_dict(own.state_dict())
    assert torch.equal(module(x), own(x))


def test_a_checkpoint_from_a_platform_that_rounded_otherwise(messages):
    module = tcnn.Encoding(3, ROUNDED)
    theirs = tcnn.Encoding(3, ROUNDED | {"exact_resolutions": True})
    parameter, x = module.params, torch.rand(9, 3, device=module.params.device)
    assert len(parameter) > len(theirs.params)

    module.load_state_dict({"params": theirs.params})

    assert module.params is parameter
    assert "exact arithmetic" in messages[0][1]
    assert torch.equal(copy.deepcopy(module)(x), theirs(x))
    with pytest.raises(RuntimeError, match="params has 7 parameters"):
        module.load_state_dict({"params": torch.zeros(7)})


INSTALLED = r"""
import pickle, pickletools, torch, tinycudann as tcnn
from tinycudann.modules import _C, Module
module = tcnn.Encoding(2, {"otype": "HashGrid", "n_levels": 2}, dtype=torch.float32).cpu()
ours = pickle.dumps(module, 2)
assert b"tinycudann.modules\nEncoding" in ours and b"pixvox." not in ours
twin = pickle.loads(ours.replace(b"_90_C", b"_86_C"))
x = torch.rand(5, 2)
assert isinstance(twin, Module) and twin.precision == _C.Precision.Fp32
assert torch.equal(twin(x), module(x))
"""


@pytest.fixture
def installed(tmp_path):
    """An environment in which `import tinycudann` works."""
    source = shutil.copytree(ROOT / "packaging" / "tinycudann", tmp_path / "source")
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            *offline,
            "--target",
            tmp_path / "site",
            source,
        ],
        check=True,
    )
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}


def test_the_installed_name_and_its_pickles(installed):
    result = run_python(INSTALLED, env=installed)
    assert result.returncode == 0, result.stderr


NERFACTO = """
import torch, tinycudann
from nerfstudio.cameras.rays import Frustums, RaySamples
from nerfstudio.field_components.field_heads import FieldHeadNames as Heads
from nerfstudio.fields.nerfacto_field import NerfactoField
torch.manual_seed(0)
box = torch.tensor([[-1.0] * 3, [1.0] * 3])
field = NerfactoField(box, num_images=4, implementation="tcnn").to(DEVICE)
assert sum(isinstance(m, tinycudann.modules.Module) for m in field.modules()) >= 4
optimizer, losses = torch.optim.Adam(field.parameters(), 1e-2, eps=1e-15), []
for step in range(60):
    points = 2 * torch.rand(64, 16, 3, device=DEVICE) - 1
    zero, directions = 0 * points[..., :1], torch.nn.functional.normalize(points, dim=-1)
    frustums = Frustums(points, directions, zero, zero, zero + 1)
    samples = RaySamples(frustums, camera_indices=zero.long())
    with torch.autocast("cuda", enabled=DEVICE != "cpu"):
        out = field(samples, compute_normals=step == 59)
    density = 2 - points.norm(dim=-1, keepdim=True)
    loss = (out[Heads.RGB] - (points + 1) / 2).square().mean()
    loss = loss + (out[Heads.DENSITY] - density).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0] / 20 and out[Heads.NORMALS].isfinite().all(), losses
"""


def test_nerfstudios_nerfacto_field_trains(device, installed):
    pytest.importorskip("nerfstudio")
    result = run_python(NERFACTO.replace("DEVICE", repr(device)), env=installed)
    assert result.returncode == 0, result.stderr


def test_it_compiles_whole(device):
    module = tcnn.NetworkWithInputEncoding(3, 2, GRID, NETWORK).to(device)
    x = torch.rand(50, 3, device=device)

    y = torch.compile(module, fullgraph=HAS_OPERATORS, backend="aot_eager")(x)

    got, want = (torch.autograd.grad(out.sum(), module.params)[0] for out in (y, module(x)))
    assert torch.equal(y, module(x))
    assert_close(got, want, 1e-5)
