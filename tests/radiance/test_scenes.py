import math

import numpy as np
import pytest
from PIL import Image

import pixvox as pv
from pixvox.radiance import Camera, Scene, View, load_cameras, load_scene
from pixvox.radiance._scene import is_scene
from scene_support import dome, names_of, pose_towards, write_images, write_transforms
from support import ROOT, run_python

NAMES = ["images/a.png", "images/b.png", "images/c.png"]
PINHOLE = {"fl_x": 20, "fl_y": 22, "cx": 7, "cy": 5, "w": 16.0, "h": 12.0}


@pytest.fixture
def folder(tmp_path):
    write_images(tmp_path, NAMES)
    return tmp_path


def last_view(folder, frame=None, **members):
    write_transforms(folder / "transforms.json", NAMES, frame=frame, **PINHOLE | members)
    return load_scene(folder).views[-1]


def intrinsics(camera):
    return camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy


def write_split(folder, split, n):
    write_images(folder, [f"{split}/r_{i}.png" for i in range(n)])
    names = [f"./{split}/r_{i}" for i in range(n)]
    write_transforms(folder / f"transforms_{split}.json", names, camera_angle_x=math.pi / 2)
    return names


def test_a_blender_scene_holds_out_its_test_views_or_else_its_validation_views(tmp_path):
    train, val = write_split(tmp_path, "train", 3), write_split(tmp_path, "val", 1)
    assert names_of(load_scene(tmp_path).held_out) == val
    test = write_split(tmp_path, "test", 2)

    for path in (tmp_path, tmp_path / "transforms_train.json"):
        scene = load_scene(path)
        assert (names_of(scene.views), names_of(scene.held_out)) == (train, test)
    view = scene.views[1]
    assert intrinsics(view.camera) == pytest.approx((16, 12, 8, 8, 8, 6))
    np.testing.assert_array_equal(view.camera.pose, dome(3)[1][:3])
    np.testing.assert_array_equal(view.pixels, np.full((12, 16, 4), (10, 20, 30, 255)))


def test_a_test_file_is_trained_on_only_by_name(tmp_path):
    test = write_split(tmp_path, "test", 2)
    with pytest.raises(pv.FileError, match="nothing to train on"):
        load_scene(tmp_path)
    scene = load_scene(tmp_path / "transforms_test.json")
    assert (names_of(scene.views), scene.held_out) == (test, ())


def test_an_empty_or_ambiguous_folder_is_refused(folder):
    with pytest.raises(pv.FileError, match=r"holds no transforms\.json"):
        load_scene(folder)
    last_view(folder)
    write_split(folder, "train", 2)
    with pytest.raises(pv.FileError, match=r"transforms\.json and transforms_train\.json; name"):
        load_scene(folder)


@pytest.mark.parametrize(
    ("lists", "train", "held_out"),
    [
        ({"test_filenames": ["./images/a.png"], "val_filenames": NAMES[1:2]}, NAMES[2:], NAMES[:1]),
        ({"train_filenames": NAMES[:1], "val_filenames": NAMES[2:]}, NAMES[:1], NAMES[2:]),
        ({"train_filenames": NAMES, "test_filenames": NAMES}, NAMES, []),
    ],
)
def test_nerfstudios_lists(folder, lists, train, held_out):
    scene = load_scene(write_transforms(folder / "transforms.json", NAMES, **PINHOLE, **lists))
    assert (names_of(scene.views), names_of(scene.held_out)) == (train, held_out)


def test_hold_out_counts_the_images_that_exist_by_name(tmp_path, messages):
    write_images(tmp_path, [f"{i}.png" for i in (1, 2, 4, 5, 6)])
    path = write_transforms(tmp_path / "a.json", [f"{i}.png" for i in range(6, -1, -1)], **PINHOLE)

    scene = load_scene(path, hold_out=3)

    assert names_of(scene.held_out) == ["1.png", "5.png"]
    assert names_of(scene.views) == ["2.png", "4.png", "6.png"]
    ((severity, text),) = messages
    assert severity == pv.Severity.WARNING
    assert "2 of 7 frames, whose images are missing: '3.png', '0.png'" in text


@pytest.mark.parametrize(
    ("file", "frame", "want"),
    [
        ({"x_fov": 90, "fl_x": 3}, {}, (8, 8)),
        ({"fl_x": 3, "camera_angle_x": 1, "camera_angle_y": math.pi / 2}, {}, (3, 6)),
        ({"fl_y": 5}, {}, (5, 5)),
        ({"fl_x": 3, "fl_y": 4}, {"camera_angle_x": math.pi / 2}, (8, 8)),
        ({"fl_x": 3, "camera_model": "OPENCV"}, {"fl_x": 9}, (3, 3)),
        ({"camera_model": "OPENCV"}, {"fl_x": 9}, (9, 9)),
    ],
)
def test_focal_lengths(folder, file, frame, want):
    (camera,) = load_cameras(write_transforms(folder / "a.json", NAMES[:1], frame=frame, **file))
    assert (camera.fx, camera.fy) == pytest.approx(want)


@pytest.mark.parametrize(
    ("members", "lens", "distortion"),
    [
        ({"camera_model": "PINHOLE"}, "opencv", ()),
        ({"k1": 1, "k2": 2, "k3": 3, "k4": 0, "p1": 5, "p2": 6}, "opencv", (1, 2, 5, 6, 3)),
        ({"distortion_params": [1, 2, 3, 0, 5, 6]}, "opencv", (1, 2, 5, 6, 3)),
        ({"is_fisheye": True, "k1": 1, "k4": 4, "p1": 0}, "fisheye", (1, 0, 0, 4)),
        ({"camera_model": "OPENCV_FISHEYE", "k3": 3}, "fisheye", (0, 0, 3)),
    ],
)
def test_lenses(folder, members, lens, distortion):
    camera = last_view(folder, **members).camera
    assert (camera.lens, camera.distortion) == (lens, distortion)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ({"camera_model": "EQUIRECTANGULAR"}, "lens 'EQUIRECTANGULAR'"),
        ({"latlong": True}, "lens 'latlong'"),
        ({"k4": 0.1}, "has no k4"),
        ({"transform_matrix": np.diag([1, 1, 0, 1]).tolist()}, "singular"),
        ({"transform_matrix": np.diag([1, 1, np.nan, 1]).tolist()}, "finite"),
        ({"transform_matrix": dome(1)[0].T.tolist()}, "transposed"),
        ({"transform_matrix": [[1, 2], [3]]}, "4 x 4"),
        ({"transform_matrix": None}, "no transform_matrix"),
        ({"fl_x": 0}, "fl_x is 0"),
        ({"camera_angle_x": 40}, "radians"),
        ({"w": "wide"}, "w is 'wide'"),
        ({"w": 12}, "is 16x12; expected 12x12"),
        ({"mask_path": "gone.png"}, "gone.png': No such file"),
    ],
)
def test_a_bad_frame_is_named(folder, frame, cause):
    with pytest.raises(pv.FileError, match=f"transforms.json', frame 'images/c.png': .*{cause}"):
        last_view(folder, frame)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"{", "invalid JSON"),
        (b"\xff\xd8\xff", "invalid JSON"),
        (b"[]", "a JSON object"),
        (b'{"encoding": {}}', "frames is None"),
        (b'{"frames": [3]}', r"frames\[0\] is 3"),
        (b'{"frames": [{"file_path": "gone"}]}', "none of its images exists, such as 'gone'"),
        (b'{"frames": [{}], "aabb_scale": 256}', "aabb_scale is 256"),
        (b'{"frames": [{}], "val_filenames": ["x"]}', "val_filenames names 'x'"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(pv.FileError, match=f"a.json': .*{cause}"):
        load_scene(tmp_path / "a.json")


def test_a_damaged_image_is_named(folder):
    (folder / NAMES[2]).write_bytes((folder / NAMES[2]).read_bytes()[:45])
    with pytest.raises(pv.FileError, match=r"frame 'images/c\.png': cannot read"):
        last_view(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_another_machine(folder, encoding):
    names = [".\\images\\a", "C:\\Users\\me\\scene\\images\\b.png", "/gone/scene/images/c.png"]
    path = write_transforms(folder / "transforms.json", names, **PINHOLE)
    path.write_text(path.read_text(), encoding)
    assert names_of(load_scene(path).views) == names


def test_a_resized_image_scales_the_intrinsics(folder):
    write_images(folder, NAMES[2:], (8, 6))
    assert intrinsics(last_view(folder).camera) == (8, 6, 10, 11, 3.5, 2.5)
    # 1297 x 840, divided by 8 and rounded up.
    write_images(folder, NAMES[2:], (163, 105))
    assert last_view(folder, {"w": 1297, "h": 840}).camera.fx == pytest.approx(20 * 163 / 1297)


@pytest.mark.parametrize(("stated", "width"), [(1600, 16), (3200, 8), (4000, 4), (16000, 4)])
def test_a_large_image_gives_way_to_its_reduced_copy(folder, stated, width):
    write_images(folder, ["images_2/c.png"], (8, 6))
    write_images(folder, ["images_4/c.png"], (4, 3))
    assert last_view(folder, {"w": stated, "h": stated * 3 / 4}).camera.width == width


def test_exif_counts_only_where_the_stated_size_follows_it(folder, rng):
    stored, exif = rng.integers(0, 256, (12, 16, 4), np.uint8), Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(stored).save(folder / NAMES[2], exif=exif)
    np.testing.assert_array_equal(last_view(folder).pixels, stored)
    upright = last_view(folder, {"w": 12, "h": 16}).pixels
    np.testing.assert_array_equal(upright, np.rot90(stored, -1))


@pytest.mark.parametrize(
    ("mode", "colour", "options", "want"),
    [
        ("L", 77, {}, (77, 77, 77, 255)),
        ("LA", (77, 5), {}, (77, 77, 77, 5)),
        ("I;16", 77 * 257, {}, (77, 77, 77, 255)),
        ("P", (1, 2, 3), {"transparency": 0}, (1, 2, 3, 0)),
        ("RGBA", (200, 100, 50, 3), {}, (200, 100, 50, 3)),
    ],
)
def test_every_kind_of_pixel_becomes_rgba(folder, mode, colour, options, want):
    Image.new(mode, (16, 12), colour).save(folder / NAMES[2], **options)
    np.testing.assert_array_equal(last_view(folder).pixels, np.full((12, 16, 4), want))


def test_white_can_stand_for_transparency(folder):
    Image.new("RGB", (16, 12), "white").save(folder / NAMES[2])
    assert not last_view(folder, white_transparent=True).pixels[..., 3].any()
    assert last_view(folder, black_transparent=True).pixels[..., 3].all()


def test_masks_of_both_kinds_and_of_another_size(folder, rng):
    assert last_view(folder).mask is None
    keep, drop = rng.random((6, 8)) < 0.5, rng.random((12, 16)) < 0.5
    Image.fromarray(keep.astype(np.uint8)).save(folder / "keep.png")
    Image.fromarray(drop).save(folder / "images/dynamic_mask_c.png")
    np.testing.assert_array_equal(last_view(folder).mask, ~drop)
    both = last_view(folder, {"mask_path": "keep.png"}).mask
    np.testing.assert_array_equal(both, keep.repeat(2, 0).repeat(2, 1) & ~drop)


def test_cameras_need_no_images(folder):
    names = [NAMES[0], "./gone", "stated"]
    path = write_transforms(folder / "a.json", names, frame={"w": 4, "h": 2}, x_fov=90)
    cameras = load_cameras(path, size=(100, 50))
    assert [camera.name for camera in cameras] == names
    assert [camera.fx for camera in cameras] == pytest.approx([8, 50, 2])
    with pytest.raises(pv.FileError, match=r"frame '\./gone': .*give a size"):
        load_cameras(path)


def test_what_counts_as_a_scene(tmp_path):
    assert all(map(is_scene, [tmp_path, "a.JSON", "sparse/cameras.bin"]))
    assert not any(map(is_scene, ["photo.jpg", "bunny.obj", "x" * 999]))


def test_a_camera_looks_at_its_target():
    eye, target = (1, 2, 3), (-1, 0, 2)
    camera = Camera.looking_at(eye, target, up=(0, 0, 9), width=8, height=6, field_of_view=90)
    np.testing.assert_allclose(camera.pose, pose_towards(eye, target)[:3], atol=1e-12)
    assert intrinsics(camera.resized(16, 3)) == pytest.approx((16, 3, 8, 2, 8, 1.5))
    with pytest.raises(pv.ArgumentError, match="up lies along"):
        Camera.looking_at((0, 0, 1), (0, 0, 0), up=(0, 0, 1), width=8, height=6, field_of_view=90)


def test_views_from_arrays_are_checked():
    camera, rgb = Camera(np.eye(4), 4, 3, 5, 5, 2, 1.5), np.ones((3, 4, 3), np.uint8)
    np.testing.assert_array_equal(View(camera, rgb).pixels, np.full((3, 4, 4), (1, 1, 1, 255)))
    with pytest.raises(pv.ArgumentTypeError, match="pixels has dtype float64"):
        View(camera, rgb / 255)
    with pytest.raises(pv.ArgumentError, match=r"mask has shape \(4, 3\)"):
        View(camera, rgb, np.ones((4, 3), bool))
    with pytest.raises(pv.ArgumentError, match="at most 4"):
        Camera(np.eye(4), 4, 3, 5, 5, 2, 1.5, "fisheye", (0,) * 5)
    with pytest.raises(pv.ArgumentError, match="views is empty"):
        Scene([])


def test_the_fox(shared):
    scene = load_scene(shared / "data/scenes/fox", hold_out=8)
    assert (len(scene.views), len(scene.held_out)) == (43, 7)
    camera = scene.held_out[0].camera
    assert intrinsics(camera) == (270, 480, 343.88, 343.6225, 138.6395, 241.317)
    assert camera.distortion == (0.0578421, -0.0805099, -0.000980296, 0.00015575)


def test_the_examples_pictures_agree_with_their_cameras(tmp_path):
    code = f"import still_life; still_life.write_scene({str(tmp_path)!r}, size=32, n_views=8)"
    result = run_python(code, cwd=ROOT / "examples")
    assert result.returncode == 0, result.stderr

    scene = load_scene(tmp_path)

    assert (len(scene.views), len(scene.held_out), scene.bounds.levels) == (8, 1, 1)
    for view in scene.views:
        camera = view.camera
        # A point in the top of the largest ball.
        x, y, z = camera.pose[:, :3].T @ ([-0.2, 0.22, 0.55] - camera.pose[:, 3])
        row, column = int(camera.cy + camera.fy * y / z), int(camera.cx - camera.fx * x / z)
        assert (view.pixels[row, column, 3], view.pixels[0, 0, 3]) == (255, 0)
