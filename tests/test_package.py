import re
import subprocess
import sys
from pathlib import Path

import pytest

import pixvox as pv
from support import run_python

ROOT = Path(__file__).parents[1]


def test_the_stubs_describe_the_real_extension(tmp_path):
    pytest.importorskip("mypy")
    result = subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", "pixvox._core"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_package_is_marked_as_typed():
    assert Path(pv.__file__).with_name("py.typed").exists()


def test_import_loads_no_framework_and_no_codec():
    result = run_python("import sys, pixvox; print(*sys.modules)")
    loaded = set(result.stdout.split())
    assert "pixvox._core" in loaded
    assert not loaded & {
        "torch",
        "jax",
        "cupy",
        "PIL",
        "tqdm",
        "safetensors",
        "msgpack",
        "trimesh",
        "cudnn",
    }


@pytest.mark.parametrize("part", ["detect", "fields", "sparse"])
def test_a_part_is_imported_alone_and_on_first_use(part):
    result = run_python(f"import sys, pixvox; pixvox.{part}; print(*sys.modules)")
    parts = {"pixvox.detect", "pixvox.fields", "pixvox.sparse"}
    assert parts & set(result.stdout.split()) == {f"pixvox.{part}"}
    assert part in dir(pv)
    assert not hasattr(pv, f"{part}s_and_more")


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("torch", "import pixvox.torch", "torch"),
        ("torch", "import pixvox.compat.tinycudann", "torch"),
        ("torch", "import pixvox.compat.minkowski", "torch"),
        ("torch", "import pixvox.compat.ssd", "torch"),
        ("jax", "import pixvox.jax", "jax"),
        ("trimesh", "from pixvox._cli import main; main(['fit', 'a.obj'])", "mesh"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, missing, code, extra):
    (tmp_path / "a.obj").touch()
    result = run_python(f"import sys; sys.modules[{missing!r}] = None; {code}", cwd=tmp_path)
    assert f"pip install 'pixvox[{extra}]'" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (pv.ArgumentError, ValueError),
        (pv.ArgumentTypeError, TypeError),
        (pv.ConfigError, ValueError),
        (pv.FileError, OSError),
        (pv.DeviceError, RuntimeError),
        (pv.OutOfMemoryError, MemoryError),
    ],
)
def test_errors_are_also_built_in_ones(error, builtin):
    assert issubclass(error, builtin)
    assert issubclass(error, pv.PixvoxError)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/fields.md",
        "docs/training.md",
        "docs/checkpoints.md",
        "docs/frameworks.md",
        "docs/sparse.md",
        "docs/minkowski.md",
        "docs/detection.md",
    ],
)
def test_the_manuals_examples_run(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    result = run_python("\n".join(blocks), cwd=tmp_path)
    assert blocks
    assert result.returncode == 0, result.stderr
