import ast
import inspect
import re
import subprocess
import sys

import pytest
import tomli
from packaging.requirements import Requirement

import pixvox as pv
from support import ROOT, run_python


def test_the_stubs_describe_the_real_extension(tmp_path):
    pytest.importorskip("mypy")
    result = subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", "pixvox._core"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_import_loads_no_framework_and_no_codec():
    result = run_python("import sys, pixvox; print(*sys.modules)")
    loaded = set(result.stdout.split())
    assert "pixvox._core" in loaded
    assert not loaded & {
        "numpy",
        "torch",
        "jax",
        "cupy",
        "PIL",
        "tqdm",
        "safetensors",
        "msgpack",
        "trimesh",
    }


@pytest.mark.parametrize("part", ["detect", "fields", "rays", "sparse"])
def test_a_part_is_imported_alone_and_on_first_use(part):
    result = run_python(f"import sys, pixvox; pixvox.{part}; print(*sys.modules)")
    parts = {"pixvox.detect", "pixvox.fields", "pixvox.radiance", "pixvox.rays", "pixvox.sparse"}
    assert parts & set(result.stdout.split()) == {f"pixvox.{part}"}
    assert part in dir(pv)
    assert not hasattr(pv, f"{part}s_and_more")


def test_radiance_is_imported_on_first_use_and_needs_no_extra():
    result = run_python("import sys, pixvox; pixvox.radiance; print(*sys.modules)")
    loaded = set(result.stdout.split())
    assert "pixvox.radiance" in loaded
    assert not loaded & {"torch", "jax", "pycolmap", "skimage"}


@pytest.mark.parametrize("name", ["minkowski", "spconv"])
def test_the_sparse_drop_in_does_not_import_the_extension(name):
    """import-linter checks all other imports, but cannot see a compiled module."""
    paths = list((ROOT / "src/pixvox/compat" / name).rglob("*.py"))
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not re.search(r"\b_core\b", ast.unparse(node)), path


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("torch", "import pixvox.torch", "torch"),
        ("torch", "import pixvox.compat.tinycudann", "torch"),
        ("torch", "import pixvox.compat.minkowski", "torch"),
        ("torch", "import pixvox.compat.spconv.pytorch", "torch"),
        ("torch", "import pixvox.compat.ssd", "torch"),
        ("torch", "import pixvox.compat.nerfacc", "torch"),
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
    "part",
    [
        "",
        ".fields",
        ".sparse",
        ".sparse.maps",
        ".detect",
        ".rays",
        ".radiance",
        ".torch",
        ".torch.layer_tools",
        ".jax",
    ],
)
def test_everything_in_the_reference_has_a_docstring(part):
    module = pytest.importorskip(f"pixvox{part}")
    members = {name: getattr(module, name) for name in module.__all__}
    # A dataclass or a named tuple without one is given its signature.
    assert not [
        name
        for name, member in members.items()
        if inspect.isroutine(member) or inspect.isclass(member)
        if not member.__doc__ or member.__doc__.startswith(f"{name}(")
    ]


@pytest.mark.parametrize(
    ("folder", "requirements"),
    [
        ("tinycudann", ["tinycudann", "tinycudann>=1.6", "tinycudann==2.0"]),
        ("minkowski", ["MinkowskiEngine", "minkowskiengine>=0.5", "MinkowskiEngine==0.5.4"]),
        ("spconv", ["spconv", "spconv>=2.1", "spconv==2.3.8"]),
        ("cumm", ["cumm", "cumm>=0.7.11,<0.8"]),
        ("ssd", ["SSD"]),
        ("nerfacc", ["nerfacc", "nerfacc>=0.5.2", "nerfacc==0.5.3"]),
    ],
)
def test_a_drop_in_meets_requirements_on_its_original(folder, requirements):
    project = tomli.loads((ROOT / "packaging" / folder / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, requirements):
        assert wanted.name.lower() == project["name"].lower()
        assert project["version"] in wanted.specifier
