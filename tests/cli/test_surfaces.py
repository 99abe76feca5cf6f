from pathlib import Path

import numpy as np
import pytest

import pixvox as pv
from pixvox._cli import main
from pixvox.fields import MLP, Field, Identity
from pixvox.radiance._surface import extract_surface

for module in ("meshio", "skimage"):
    pytest.importorskip(module)
trimesh = pytest.importorskip("trimesh")

QUICK = ["--resolution", "16"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_slab(name, weights=(1, -1, 0), n_inputs=3, **metadata):
    """Save the field x - y, whose inside is half of the cube."""
    field = Field(n_inputs, 1, encoding=Identity(), network=MLP(n_hidden_layers=0), device="cpu")
    params = np.zeros(field.n_params, np.float32)
    params[:3] = weights
    field.set_params(params)
    field.metadata.update(metadata)
    field.save(name)


def surface(function, low=(0, 0, 0), high=(1, 1, 1), **options):
    options = {"level": 0, "resolution": 16, "inside_is_greater": False} | options
    return trimesh.Trimesh(*extract_surface(function, low, high, **options), process=False)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_ball_is_closed_faces_outwards_and_lies_in_the_box(sign):
    counts, centre = [], np.array([0.4, 0.5, 0.6])

    def distance(points):
        assert points.dtype == np.float32
        counts.append(len(points))
        return sign * np.linalg.norm(points - centre, axis=1)

    options = {"level": sign * 0.3, "resolution": 70, "inside_is_greater": sign < 0}
    mesh = surface(distance, (10, 0, -4), (11, 2, -1), **options)

    radii = np.linalg.norm((mesh.vertices - (10, 0, -4)) / (1, 2, 3) - centre, axis=1)
    np.testing.assert_allclose(radii, 0.3, atol=2e-4)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(6 * 4 / 3 * np.pi * 0.3**3, rel=0.01)
    assert max(counts) <= 2**18 < sum(counts) == 70**3


@pytest.mark.parametrize("outside", [1, 0, np.inf])
def test_the_box_closes_what_it_cuts(outside):
    mesh = surface(lambda points: np.where(points[:, 2] < 0.5, -1, outside))
    assert mesh.is_watertight
    np.testing.assert_allclose(mesh.bounds[0], 0, atol=1e-6)
    np.testing.assert_allclose(mesh.bounds[1, :2], 1, atol=1e-6)
    assert mesh.volume == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("value", "cause"), [(1, "outside"), (-1, "inside"), (np.nan, "NaN")])
def test_no_surface_is_an_error(value, cause):
    with pytest.raises(pv.ArgumentError, match=cause):
        surface(lambda points: np.full(len(points), value))


@pytest.mark.parametrize("name", ["out.ply", "out.OBJ"])
def test_a_mesh_is_in_the_original_units_however_far_its_origin(device, name, capsys):
    origin = np.array([4e6, -5e6, 123.456])
    save_slab("model", sdf={"origin": origin.tolist(), "size": 0.02})

    assert main(["render", "model", "-o", name, *QUICK, "--device", device]) == 0

    read = trimesh.load_mesh(name, process=False)
    mesh = trimesh.Trimesh((read.vertices - origin) / 0.02, read.faces, process=False)
    np.testing.assert_allclose(mesh.bounds[:, 2], [0, 1], atol=0.04)
    assert (mesh.vertices[:, 0] - mesh.vertices[:, 1]).max() == pytest.approx(0, abs=1e-3)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(0.5, abs=0.02)
    assert capsys.readouterr().out == f"wrote '{name}', {len(mesh.faces):,} triangles\n"


@pytest.mark.parametrize("name", ["out.ply", "out.obj"])
def test_only_our_own_mesh_is_replaced(name, capsys):
    save_slab("model")
    Path(name).touch()
    sizes = []
    for resolution in ("8", "16"):
        assert main(["render", "model", "-o", name, "--resolution", resolution]) == 0
        sizes.append(Path(name).stat().st_size)
    assert 0 < sizes[0] < sizes[1]
    trimesh.creation.box().export(name)
    source = Path(name).read_bytes()

    assert main(["render", "model", "-o", name, *QUICK]) == 1

    assert "is not a mesh that pixvox wrote" in capsys.readouterr().err
    assert Path(name).read_bytes() == source


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("model -o out.stl", "ends in .obj or .ply"),
        ("model -o out.ply --size 8x8", "--size is for a picture"),
        ("model -o out.png --resolution 8", "--resolution is for a .ply"),
        ("picture -o out.ply", "needs a signed distance"),
        ("empty -o out.ply --resolution 8", "no surface"),
        ("odd -o out.ply", "'odd': sdf.size is -1"),
    ],
)
def test_what_gives_no_mesh_writes_nothing(arguments, cause, capsys):
    save_slab("model")
    save_slab("picture", n_inputs=2)
    save_slab("empty", (1, 1, 1))
    save_slab("odd", sdf={"origin": [0, 0, 0], "size": -1})

    assert main(["render", *arguments.split()]) == 1

    assert cause in capsys.readouterr().err
    assert {path.name for path in Path().iterdir()} == {"model", "picture", "empty", "odd"}
