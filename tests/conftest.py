import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import pixvox as pv
from pixvox import _core, _jit

# JAX would take most of the GPU for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-cuda", action="store_true", help="fail, not skip, without a GPU")


def give_up(request, reason):
    if request.config.getoption("--require-cuda"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture
def cuda(request):
    if not pv.device_count():
        give_up(request, f"no GPU: {_core.why_no_gpu()}")
    return pv.get_device()


@pytest.fixture
def torch_cuda(cuda):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return cuda


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture(params=["cpu-float32", "cuda-float32", "cuda-float16"])
def backend(request):
    """A device, and a dtype that encodings compute in there."""
    device, dtype = request.param.split("-")
    return device if device == "cpu" else request.getfixturevalue("cuda"), np.dtype(dtype)


@pytest.fixture
def nvrtc(request):
    if not _jit.is_available():
        give_up(request, "no NVRTC")


@pytest.fixture(params=["cpu", "cuda", "cuda-jit"])
def path(request):
    """A device, and whether to compile for it. A compilation that fails is an error."""
    if request.param != "cuda-jit":
        yield request.param if request.param == "cpu" else request.getfixturevalue("cuda"), False
        return
    device, _, logged = map(request.getfixturevalue, ["cuda", "nvrtc", "messages"])
    yield device, True
    assert not [text for _, text in logged if "jit_fusion" in text]


@pytest.fixture(autouse=True, scope="session")
def _private_kernel_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["XDG_CACHE_HOME"] = str(folder)
    pv.fields.rtc_set_cache_dir(folder)


@pytest.fixture
def deterministic_torch():
    torch = pytest.importorskip("torch")
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def poisoned_allocations(deterministic_torch):
    """In that mode PyTorch fills what it allocates, results and scratch alike, with NaN or 0xff."""


@pytest.fixture
def fused_norms(monkeypatch):
    """Batch norm and pointwise layers take the GPU's path, for large inputs, on the CPU too."""
    monkeypatch.setattr("pixvox.torch._held_rows.LEAST_BYTES_TO_RECOMPUTE", 0)
    monkeypatch.setattr("pixvox.torch._row_product.LEAST_MULTIPLY_ADDS", 0)
    monkeypatch.setattr("pixvox.torch._row_product.LEAST_CHANNELS", 1)
    monkeypatch.setattr("pixvox.torch._row_norm.REPLACES_ON_CPU", True)


@pytest.fixture
def rng():
    return np.random.default_rng(2026)


@pytest.fixture
def shared():
    """Recorded results and real data, which are not part of the repository."""
    folder = Path(os.environ.get("PIXVOX_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        pytest.skip("no recorded results or real data: set PIXVOX_TEST_DATA")
    return folder


@pytest.fixture
def messages():
    logged = []
    pv.set_log_callback(lambda severity, text: logged.append((severity, text)))
    yield logged
    pv.set_log_callback(None)
