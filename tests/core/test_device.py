import os

import pytest

import pixvox as pv
from pixvox import _core
from support import run_python


def test_a_gpu_describes_itself(cuda):
    info, versions = pv.device_info(cuda), pv.cuda_versions()
    assert info.name
    assert info.compute_capability >= (7, 5)
    assert min(info.shared_memory_per_block, info.registers_per_block) >= 64 << 10
    assert info.supports_virtual_memory == (info.virtual_memory_granularity is not None)
    assert versions.driver[0] >= versions.runtime[0] >= 12


@pytest.mark.parametrize("cap", ["65535", "65536x"])
def test_a_bad_cap_on_shared_memory_is_named(cuda, cap):
    environment = os.environ | {"PIXVOX_MAX_SHARED_MEMORY": cap}
    result = run_python("import pixvox; pixvox.device_info()", env=environment)
    assert f"PIXVOX_MAX_SHARED_MEMORY is '{cap}'" in result.stderr


def test_memory_adds_up(device):
    memory = pv.memory_info(device)
    assert 0 < memory.free <= memory.total == memory.free + memory.used


def test_a_chosen_gpu_becomes_the_default_and_must_exist(cuda):
    last = f"cuda:{pv.device_count() - 1}"
    pv.set_device(last)
    assert pv.get_device() == pv.zeros(1, device="cuda").device == last
    pv.set_device(cuda)
    with pytest.raises(pv.DeviceError, match="expected an index below"):
        pv.set_device(f"cuda:{pv.device_count()}")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:0:0", "", 0, None])
def test_unknown_devices_are_named(name):
    with pytest.raises(ValueError, match=f"device is {name!r}; expected 'cpu', 'cuda' or 'cuda:N'"):
        pv.zeros(1, device=name)


def test_asking_for_a_missing_gpu_says_why():
    result = run_python(
        "import pixvox as pv; print(pv.device_count()); pv.zeros(1, device='cuda')",
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert result.stdout == "0\n"
    reason = result.stderr.partition("DeviceError: device 'cuda' is not available: ")[2]
    assert "driver" in reason or "CUDA_VISIBLE_DEVICES" in reason


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0 B"), (1023, "1023 B"), (1536, "1.5 KiB"), (80 << 30, "80.0 GiB")]
)
def test_sizes_read_in_binary_units(size, text):
    assert _core.readable_size(size) == text
