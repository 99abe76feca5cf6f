import json

import numpy as np
import pytest
from PIL import Image

import pixvox as pv
from pixvox.radiance import Bounds, Camera, Scene, View, load_scene
from pixvox.radiance._framing import derive_bounds
from radiance_support import camera_at, view_of_ball
from scene_support import dome, pose_towards, write_images, write_transforms

OPAQUE = np.zeros((32, 32, 3), np.uint8)
CUT_OUT = np.pad(np.full((16, 16, 4), 255, np.uint8), [(8, 8), (8, 8), (0, 0)])


def views_of(poses, pixels=OPAQUE):
    """A view's sides have a slope of 0.4."""
    return [View(Camera(pose, 32, 32, 40, 40, 16, 16), pixels) for pose in poses]


def facing_forward(rng, shake=0.05):
    eyes = rng.uniform(-1, 1, (30, 3)) * [1, 0.1, 0.5]
    return [pose_towards(eye, eye + rng.normal([0, 1, 0], shake)) for eye in eyes]


def facing_outward(rng):
    eyes = [np.array([np.cos(a), np.sin(a), 0.1 * rng.normal()]) for a in np.arange(30) * 0.21]
    return [pose_towards(eye, 2 * eye) for eye in eyes]


@pytest.mark.parametrize(
    ("members", "centre", "radius", "levels"),
    [
        ({"aabb_scale": 16}, (0, 0, 0), 0.5 / 0.33, 5),
        ({"scale": 0.25, "offset": [0.5, 0.25, 0.75]}, (0, 1, -1), 2, 1),
        ({"offset": 0.4, "scale": 0.2, "aabb_scale": 3}, (0.5, 0.5, 0.5), 2.5, 3),
        ({"aabb": [[-1, -1, 0], [1, 3, 1]], "scale": 9, "aabb_scale": 2}, (0, 1, 0.5), 2, 2),
    ],
)
def test_a_stated_box_is_instant_ngps(tmp_path, members, centre, radius, levels):
    write_images(tmp_path, ["a.png"])
    path = write_transforms(tmp_path / "a.json", ["a.png"] * 9, fl_x=20, up=[0, 2, 0], **members)
    bounds = load_scene(path).bounds
    assert (*bounds.centre, bounds.radius) == pytest.approx((*centre, radius))
    assert (bounds.levels, bounds.up) == (levels, (0, 1, 0))


def test_a_stated_box_out_of_sight_is_dropped(tmp_path, messages):
    write_images(tmp_path, ["a.png"])
    poses = [pose + np.outer([500, 0, 0, 0], [0, 0, 0, 1]) for pose in dome(9)]
    path = write_transforms(tmp_path / "a.json", ["a.png"] * 9, poses, fl_x=20, aabb_scale=4)
    assert load_scene(path).bounds.centre == pytest.approx((500, 0, 0), abs=1e-6)
    assert ["do not look at the box" in text for _, text in messages] == [True]


def test_converging_views_outvote_stray_ones(rng):
    strays = [pose_towards(eye, rng.normal(0, 9, 3)) for eye in rng.normal(0, 4, (5, 3))]
    bounds = Scene(views_of([*dome(30), *strays, pose_towards((900, 0, 0), (0, 900, 0))])).bounds
    assert bounds.centre == pytest.approx((0, 0, 0), abs=0.05)
    assert (bounds.radius, bounds.levels) == (pytest.approx(0.4 * 4, rel=0.05), 5)
    assert bounds.up == pytest.approx((0, 0, 1), abs=1e-6)


def test_one_level_holds_all_that_every_camera_sees_of_a_cut_out(rng):
    points = rng.uniform(-3, 3, (100_000, 3))
    for pose in dome(30):
        local = (points - pose[:3, 3]) @ pose[:3, :3]
        points = points[np.abs(local[:, :2]).max(axis=1) < -0.4 * local[:, 2]]

    bounds = Scene(views_of(dome(30), CUT_OUT)).bounds

    assert bounds.levels == 1
    assert 0.75 * bounds.radius < np.abs(points - bounds.centre).max() <= bounds.radius


def views_of_balls(*centres, backdrop=None, cameras=range(20), **lens):
    views = []
    for index in cameras:
        camera = camera_at(index, size=(128, 128), **lens)
        pixels = np.max([view_of_ball(camera, each, radius=0.05).pixels for each in centres], 0)
        if backdrop is not None:
            pixels = np.where(pixels[..., 3:], pixels[..., :3], np.uint8(backdrop))
        views.append(View(camera, pixels))
    return views


@pytest.mark.parametrize("backdrop", [None, 0, 255])
@pytest.mark.parametrize("lens", [{}, {"distortion": (0.3,)}, {"lens": "fisheye"}])
@pytest.mark.parametrize("centres", [[(0.8, 0, 0.2)], [(0.2, 0, 0), (0, 0.1, 0.2)]])
def test_a_small_subject_gets_a_small_cube_that_holds_it(backdrop, lens, centres):
    bounds = Scene(views_of_balls(*centres, backdrop=backdrop, **lens)).bounds

    reach = np.abs(np.subtract(centres, bounds.centre)).max() + 0.05
    assert reach < bounds.radius < 6 * reach
    assert bounds.levels == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: views_of_balls((0, 0, 0), (1, 0, 0)),
        lambda: views_of_balls((0, 0, 0), cameras=[0, 0.02, 0.04]),
        lambda: views_of_balls((0, 0, 0), backdrop=9) + views_of(dome(1)),
        lambda: [
            View(v.camera, v.pixels, np.tri(128, dtype=bool)) for v in views_of_balls((0,) * 3)
        ],
    ],
    ids=["far apart", "from one side", "two backdrops", "masked"],
)
def test_silhouettes_that_leave_room_for_doubt_change_nothing(make):
    views = make()
    assert Scene(views).bounds == derive_bounds(views)


def test_a_stated_box_shrinks_to_a_small_subject(tmp_path):
    views = views_of_balls((0.5, 0, 0))
    names = [f"{index}.png" for index in range(len(views))]
    for name, view in zip(names, views, strict=True):
        Image.fromarray(view.pixels).save(tmp_path / name)
    poses = [view.camera.pose for view in views]
    path = write_transforms(tmp_path / "a.json", names, poses, x_fov=45, aabb_scale=16)

    bounds = load_scene(path).bounds

    assert bounds.centre == pytest.approx((0.5, 0, 0), abs=0.01)
    assert (0.05 < bounds.radius < 0.3, bounds.levels) == (True, 1)


def test_a_transparent_sky_leaves_the_background_its_levels():
    landscape = np.pad(np.full((16, 32, 4), 255, np.uint8), [(16, 0), (0, 0), (0, 0)])
    assert Scene(views_of(dome(30), landscape)).bounds.levels == 5


@pytest.mark.parametrize("shake", [0, 0.05])
def test_cameras_that_face_one_way_have_the_subject_ahead(rng, shake):
    bounds = Scene(views_of(facing_forward(rng, shake))).bounds
    x, y, z = bounds.centre
    assert max(abs(x), abs(z)) < 0.5 < bounds.radius < y < 8
    assert bounds.levels == 5


def test_cameras_that_face_outward_are_within_the_inner_cube(rng):
    bounds = Scene(views_of(facing_outward(rng))).bounds
    assert np.linalg.norm(bounds.centre) < 0.2
    assert 1.2 < bounds.radius < 3


def test_points_tell_the_depth(rng):
    wall = rng.uniform([-20, 29, -20], [20, 31, 20], (500, 3))
    bounds = derive_bounds(views_of(facing_forward(rng)), np.vstack([wall, [[0, 1e6, 0]]]))
    assert (*bounds.centre, bounds.radius) == pytest.approx((0, 30, 0, 0.4 * 30), abs=1)


@pytest.mark.parametrize("n", [1, 8])
def test_cameras_in_one_place_get_a_unit_cube(n):
    poses = [pose_towards((5, 6, 7), (5 + np.cos(a), 6 + np.sin(a), 7)) for a in range(n)]
    bounds = Scene(views_of(poses)).bounds
    assert bounds.radius == 1
    assert bounds.centre == pytest.approx((5, 6, 7), abs=2.01)


@pytest.mark.parametrize("pixels", [OPAQUE, CUT_OUT], ids=["opaque", "cut out"])
@pytest.mark.parametrize("capture", [lambda rng: dome(30), facing_forward, facing_outward])
@pytest.mark.parametrize("scale", [1e-3, 700])
def test_bounds_move_turn_and_scale_with_the_cameras(rng, capture, pixels, scale):
    poses, shift = capture(rng), np.array([1e6, -4e6, 300])
    turn = pose_towards(rng.normal(size=3))[:3, :3]
    moved = [np.c_[turn @ pose[:3, :3], scale * turn @ pose[:3, 3] + shift] for pose in poses]

    before, after = (Scene(views_of(each, pixels)).bounds for each in (poses, moved))

    np.testing.assert_allclose((after.centre - shift) / scale, turn @ before.centre, atol=1e-4)
    np.testing.assert_allclose(after.up, turn @ before.up, atol=1e-6)
    assert (after.radius / scale, after.levels) == (
        pytest.approx(before.radius, 1e-4),
        before.levels,
    )


@pytest.mark.parametrize(
    ("name", "file", "levels"),
    [("lego", "transforms_train.json", 1), ("fox", "transforms.json", 5)],
)
@pytest.mark.parametrize(("scale", "shift"), [(0.01, 0), (1, 2), (2, 0), (50, 1e6)])
def test_real_scenes_need_no_hints(shared, tmp_path, name, file, levels, scale, shift):
    folder = (shared / "data/scenes" / name).resolve()
    members = json.loads((folder / file).read_text())
    members.pop("aabb_scale", None)
    for frame in members["frames"]:
        frame["file_path"] = str(folder / frame["file_path"])
        for row in frame["transform_matrix"][:3]:
            row[3] = scale * row[3] + shift
    (tmp_path / file).write_text(json.dumps(members))

    bounds = load_scene(tmp_path).bounds

    np.testing.assert_allclose((np.array(bounds.centre) - shift) / scale, 0, atol=0.3)
    assert 1.5 < bounds.radius / scale < 2
    assert bounds.levels == levels
    assert bounds.up[2] > 0.99


def test_lego_has_blenders_cube(shared):
    bounds = load_scene(shared / "data/scenes/lego").bounds
    assert (bounds.centre, bounds.radius, bounds.levels) == ((0, 0, 0), 1.5, 1)


@pytest.mark.parametrize(
    "wrong", [{"centre": (0, np.nan, 0)}, {"radius": 0}, {"levels": 9}, {"up": (0, 0, 0)}]
)
def test_bounds_check_themselves(wrong):
    with pytest.raises(pv.ArgumentError, match=f"{next(iter(wrong))} is"):
        Bounds(**{"centre": (0, 0, 0), "radius": 1} | wrong)
