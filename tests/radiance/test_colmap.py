import numpy as np
import pytest

import pixvox as pv
from pixvox import rays
from pixvox.radiance import load_cameras, load_scene
from scene_support import names_of, write_images
from support import run_python

pycolmap = pytest.importorskip("pycolmap")

NAMES = ["b.png", "left/c.png", "a.png"]
# A third of a turn about (1, 1, 1), which takes x to y, y to z and z to x.
QUATERNION, ROTATION = "0.5 0.5 0.5 0.5", np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]])


def write_model(folder, camera="PINHOLE 16 12 20 22 7 5", points=()):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cameras.txt").write_text(f"1 {camera}\n")
    seen = " ".join(f"0 0 {i + 1}" for i in range(len(points)))
    images = (f"{i + 1} {QUATERNION} {i} 2 3 1 {name}\n{seen}\n" for i, name in enumerate(NAMES))
    (folder / "images.txt").write_text("".join(images))
    (folder / "points3D.txt").write_text(
        "".join(
            f"{i + 1} {x} {y} {z} 0 0 0 1 1 {i} 2 {i} 3 {i}\n" for i, (x, y, z) in enumerate(points)
        )
    )
    return folder


@pytest.mark.parametrize("given", [".", "sparse", "sparse/0", "sparse/0/images.bin"])
def test_a_binary_model_is_found_with_its_images(tmp_path, given, messages):
    (tmp_path / "sparse/0").mkdir(parents=True)
    pycolmap.Reconstruction(write_model(tmp_path / "text")).write_binary(tmp_path / "sparse/0")
    write_images(tmp_path / "images", NAMES[:2], (8, 6))

    scene = load_scene(tmp_path / given)

    assert names_of(scene.views) == NAMES[:2]
    assert (scene.views[0].camera.fx, scene.views[0].camera.cy) == (10, 2.5)
    assert ["'a.png'" in text for _, text in messages] == [True]


@pytest.mark.parametrize(
    ("model", "params"),
    [
        ("SIMPLE_PINHOLE", "20 7 5"),
        ("PINHOLE", "20 22 7 5"),
        ("SIMPLE_RADIAL", "20 7 5 0.1"),
        ("RADIAL", "20 7 5 0.1 -0.2"),
        ("OPENCV", "20 22 7 5 0.1 -0.2 0.01 0.02"),
        ("FULL_OPENCV", "20 22 7 5 0.1 -0.2 0.01 0.02 0.3 0.2 -0.1 0.4"),
        ("SIMPLE_RADIAL_FISHEYE", "20 7 5 0.1"),
        ("RADIAL_FISHEYE", "20 7 5 0.1 -0.2"),
        ("OPENCV_FISHEYE", "20 22 7 5 0.1 -0.2 0.3 0.4"),
    ],
)
def test_rays_meet_the_points_that_colmap_projects(tmp_path, rng, model, params):
    write_model(tmp_path, f"{model} 16 12 {params}")
    local = rng.uniform([-1, -1, 2], [1, 1, 3], (20, 3))
    pixels = pycolmap.Reconstruction(tmp_path).cameras[1].img_from_cam(local)

    camera = load_cameras(tmp_path)[0]

    origins, directions = rays.camera_rays(
        np.float32(pixels),
        np.float32([[camera.fx, camera.fy, camera.cx, camera.cy]]),
        np.float32([camera.pose]),
        distortion=np.float32(camera.distortion or [0]),
        lens=camera.lens,
    )
    reached = origins + np.linalg.norm(local, axis=1, keepdims=True) * directions
    assert camera.name == "a.png"
    np.testing.assert_allclose(reached, (local - [2, 2, 3]) @ ROTATION, atol=1e-4)


def test_the_points_place_the_bounds(tmp_path, rng):
    local = rng.uniform([-9, -9, 39.5], [9, 9, 40.5], (50, 3))
    write_images(write_model(tmp_path, points=(local - [1, 2, 3]) @ ROTATION) / "images", NAMES)
    assert load_scene(tmp_path).bounds.centre == pytest.approx([-1, -2, 37] @ ROTATION, abs=0.5)


def test_an_unknown_lens_is_named(tmp_path):
    write_model(tmp_path, "FOV 16 12 20 22 7 5 0.9")
    with pytest.raises(pv.FileError, match=r"frame 'a\.png': the lens 'FOV'"):
        load_cameras(tmp_path)


@pytest.mark.parametrize("camera", ["PINHOLE 16 12 20", "NO_SUCH_MODEL 16 12 20 7 5"])
def test_a_damaged_model_is_refused(tmp_path, camera):
    with pytest.raises(pv.FileError, match="as a COLMAP model"):
        load_scene(write_model(tmp_path, camera))


def test_the_missing_extra_is_named(tmp_path):
    code = "import sys, pixvox; sys.modules['pycolmap'] = None; pixvox.radiance.load_scene('.')"
    assert "pixvox[colmap]" in run_python(code, cwd=write_model(tmp_path)).stderr
