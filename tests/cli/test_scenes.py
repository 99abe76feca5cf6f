import json
import re
import shutil
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pixvox._cli import drawings, main
from pixvox._cli.frame_names import png_names
from pixvox.fields import Field
from pixvox.radiance import RadianceField, Trainer, fit, load_cameras, load_scene
from radiance_support import BALL_RADIUS, ball_scene, camera_at, view_of_ball
from support import small_field

QUICK = ["--steps", "3", "--batch-size", "4096"]
CENTRE, SCALE = (100.0, -20.0, 5.0), 2.0


def write_cameras(path, names, first=0, **members):
    cameras = [camera_at(first + index, CENTRE, SCALE) for index in range(len(names))]
    frames = [
        {"file_path": name, "transform_matrix": camera.pose.tolist()}
        for name, camera in zip(names, cameras, strict=True)
    ]
    Path(path).write_text(json.dumps({"x_fov": 45, "frames": frames} | members))
    return cameras


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for split, first, count in ("train", 2, 24), ("test", 0, 2):
        (folder / "ball" / split).mkdir(parents=True)
        names = [f"./{split}/r_{index}" for index in range(count)]
        cameras = write_cameras(folder / f"ball/transforms_{split}.json", names, first)
        for name, camera in zip(names, cameras, strict=True):
            pixels = view_of_ball(camera, CENTRE, SCALE).pixels
            Image.fromarray(pixels).save(folder / "ball" / f"{name}.png")
    fit(ball_scene(CENTRE, SCALE), steps=200, batch_size=4096, device="cpu").save(folder / "model")
    small_field("cpu").save(folder / "flat")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(originals, tmp_path, monkeypatch):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def drawn(field, camera):
    return np.rint(255 * field.render(camera))


def after_training(monkeypatch, action):
    train = Trainer.train

    def train_and_act(trainer, steps):
        train(trainer, steps)
        action(trainer)

    monkeypatch.setattr(Trainer, "train", train_and_act)


def test_fit_scores_the_held_out_views_and_saves_what_it_scored(device, capsys):
    options = ["--steps", "200", "--batch-size", "4096", "--device", device]
    assert main(["fit", "ball", *options, "-o", "new", "--preview", "preview.png"]) == 0

    printed, field = capsys.readouterr(), RadianceField.load("new", device=device)
    line = rf"PSNR (\S+) dB on 2 held-out views, 200 steps in \S+ s on {device}.*\n"
    decibels = float(re.fullmatch(line, printed.out)[1])
    assert decibels > 22
    assert decibels == pytest.approx(field.psnr(load_scene("ball").held_out), abs=0.01)
    assert "loss" in printed.err
    np.testing.assert_array_equal(Image.open("preview.png"), drawn(field, field.camera))


def test_fit_trains_as_the_library_does():
    assert main(["fit", "ball", *QUICK, "--seed", "5", "--device", "cpu", "-o", "new"]) == 0
    expected = fit(load_scene("ball"), steps=3, batch_size=4096, seed=5, device="cpu")
    saved = RadianceField.load("new", device="cpu")
    np.testing.assert_array_equal(saved._saved().params, expected._saved().params)


def test_options_that_are_not_given_are_the_trainers(monkeypatch, capsys):
    expected = Trainer(load_scene("ball"), device="cpu")
    expected.train(1)
    after_training(monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))

    assert main(["fit", "ball", "--device", "cpu", "-o", "new"]) == 130

    assert f"1/{expected.planned_steps} " in capsys.readouterr().err
    saved = RadianceField.load("new", device="cpu")
    np.testing.assert_array_equal(saved._saved().params, expected.field._saved().params)


@pytest.mark.parametrize(
    ("arguments", "scored"),
    [
        ("ball --hold-out 8", "3 held-out views,"),
        ("ball/transforms_train.json --hold-out 99", "1 held-out view,"),
        ("ball/transforms_test.json", "2 training views (none is held out"),
    ],
)
def test_fit_says_which_views_it_scored(capsys, arguments, scored):
    assert main(["fit", *arguments.split(), *QUICK]) == 0
    assert f" dB on {scored}" in capsys.readouterr().out


def test_the_training_time_leaves_out_the_loading(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def taking(seconds, function):
        def slowed(*arguments, **options):
            now[0] += seconds
            return function(*arguments, **options)

        return slowed

    monkeypatch.setattr("pixvox._cli.scene_fitting.load_scene", taking(100, load_scene))
    monkeypatch.setattr(Trainer, "train", taking(1, Trainer.train))
    assert main(["fit", "ball", *QUICK, "--device", "cpu"]) == 0
    assert "3 steps in 3.00 s on cpu" in capsys.readouterr().out


def test_ctrl_c_saves_beside_a_finished_model(device, monkeypatch, capsys):
    finished = Path("model").read_bytes()
    after_training(monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))
    options = ["--steps", "100000", "--batch-size", "4096", "--device", device]

    assert main(["fit", "ball", *options, "-o", "model", "--preview", "p.png"]) == 130

    assert "steps; the model so far is in 'model.partial'" in capsys.readouterr().err
    assert Path("model").read_bytes() == finished
    assert RadianceField.load("model.partial").camera.width == Image.open("p.png").width == 32


@pytest.mark.parametrize("steps", ["1", "100000"])
def test_divergence_stops_the_command_and_writes_nothing(device, monkeypatch, capsys, steps):
    def poison(trainer):
        model = trainer.field._model
        model.params.copy_from(np.full(model.params.shape, np.nan, np.float32))
        model.round_params()

    after_training(monkeypatch, poison)
    before = contents()
    options = ["--steps", steps, "--batch-size", "4096", "--device", device]

    assert main(["fit", "ball", *options, "-o", "model", "--preview", "p.png"]) == 1

    assert re.search("error: .* turned NaN", capsys.readouterr().err)
    assert contents() == before


def test_a_model_of_either_kind_and_a_preview_are_replaced():
    photo = "ball/train/r_0.png"
    assert main(["fit", photo, *QUICK, "-o", "model", "--preview", "p.png"]) == 0
    earlier = Path("p.png").read_bytes()
    assert main(["fit", "ball", *QUICK, "-o", "flat", "--preview", "p.png"]) == 0

    assert (Field.load("model").n_input_dims, RadianceField.load("flat").camera.width) == (2, 32)
    assert Path("p.png").read_bytes() != earlier


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit ball --config c.json", "--config is for a picture or a mesh"),
        ("fit ball --eikonal-weight 0", "--eikonal-weight is for a picture or a mesh"),
        ("fit ball/train/r_0.png --hold-out 8", "--hold-out is for a scene"),
        ("fit ball --batch-size 64", "--batch-size is 64"),
        ("fit ball/train", "'ball/train' holds no transforms.json"),
        ("fit missing.json", "'missing.json': No such file"),
        ("fit masked.json", "its masks leave no pixel"),
        ("fit ball --preview ball/train/r_3.png", "exists and is not a PNG that pixvox drew"),
        ("fit ball --hold-out 2 --preview ball/test/r_0.png", "is not a PNG that pixvox drew"),
        ("fit masked.json --preview black.png", "is not a PNG that pixvox drew"),
        ("fit drawn.json --preview drawn.png", "--preview and the scene's 'drawn.png' are the"),
        ("fit ball -o ball/transforms_test.json", "exists and is not a pixvox model"),
        ("fit drawn.json -o drawn.json", "--output and FILE are the same file"),
        ("render model -o ball/test/r_0.png", "is not a PNG that pixvox drew"),
        ("render model -o own.gif", "is not a picture that pixvox drew"),
        ("render model -o out.jpg", "ends in .png, .gif, .webp, .ply or .obj"),
        ("render model -o out.gif --size 4000x4000", "an orbit has at most"),
        ("render model -o out.webp --size 20000x1", "an orbit has at most"),
        ("render model -o out.ply --size 4x4", "--size is for a picture"),
        ("render model --cameras ball -o out --resolution 9", "--resolution is for a .ply"),
        ("render model --cameras ball -o out.gif", "with --cameras it names a folder"),
        ("render model --cameras ball -o flat", "with --cameras it names a folder"),
        ("render model --cameras ball --output=", "with --cameras it names a folder"),
        ("render model --cameras ball -o flat/out", "cannot write 'flat/out'"),
        ("render model --cameras missing.json -o out", "'missing.json': No such file"),
        ("render model --cameras vast.json -o out", "frame 'a' is 99999x99999.*give --size"),
        ("render model --cameras ball/transforms_test.json -o ball/test", "r_0.png', which exists"),
        ("render model --cameras late.json -o .", "'black.png', which exists"),
        ("render flat --cameras ball -o out", "--cameras is for the model of a scene"),
        ("render flat -o out.gif", "expected a name that ends in .png"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(capsys, arguments, cause):
    Image.new("L", (32, 28)).save("black.png")
    Image.new("L", (32, 28)).save("own.gif")
    assert main(["render", "model", "-o", "drawn.png"]) == 0
    write_cameras("drawn.json", ["drawn.png"])
    write_cameras("late.json", ["new", "black"])
    write_cameras("vast.json", ["a"], w=99999, h=99999)
    masked = json.loads(Path("drawn.json").read_text())
    masked["frames"][0]["mask_path"] = "black.png"
    Path("masked.json").write_text(json.dumps(masked))
    before = contents()

    assert main(arguments.split()) == 1

    assert re.fullmatch(f"pixvox: error: .*{cause}.*\n", capsys.readouterr().err)
    assert contents() == before


def test_each_frame_is_drawn_in_the_scenes_own_coordinates(device):
    command = ["render", "model", "--cameras", "ball/transforms_test.json", "-o", "new/views"]
    assert main([*command, "--size", "8x7"]) == 0
    assert main([*command, "--device", device]) == 0

    assert sorted(path.name for path in Path("new/views").iterdir()) == ["r_0.png", "r_1.png"]
    field = RadianceField.load("model", device=device)
    for index, camera in enumerate(load_cameras("ball/transforms_test.json")):
        picture = np.asarray(Image.open(f"new/views/r_{index}.png"))
        photograph = np.asarray(Image.open(f"ball/test/r_{index}.png"))
        np.testing.assert_array_equal(picture, drawn(field, camera))
        assert ((picture[..., 3] > 127) == (photograph[..., 3] > 127)).mean() > 0.95


@pytest.mark.parametrize(
    ("stated", "options", "size"),
    [
        ({}, [], (32, 28)),
        ({}, ["--size", "48x42"], (48, 42)),
        ({"w": 16, "h": 14}, [], (16, 14)),
        ({"w": 16, "h": 14}, ["--size", "48x42"], (48, 42)),
    ],
)
def test_frames_need_no_images(stated, options, size):
    (camera,) = write_cameras("path.json", ["absent.jpg"], **stated)
    assert main(["render", "model", "--cameras", "path.json", "-o", "out", *options]) == 0
    expected = drawn(RadianceField.load("model"), camera.resized(*size))
    np.testing.assert_allclose(Image.open("out/absent.png"), expected, atol=1)


@pytest.mark.parametrize(
    ("images", "stems"),
    [
        (["./test/r_0", "images/b.JPG", "c\\d.png", "e.001"], ["r_0", "b", "d", "e.001"]),
        (["../../a.png", "/b.png", "C:\\photos\\c.v2.jpeg"], ["a", "b", "c.v2"]),
        (["rig/left/0.jpg", "rig/right/0.jpg", "rig/1.jpg"], ["left_0", "right_0", "1"]),
        (["a.jpg", "a.png", "a-2", "A"], ["a", "a-3", "a-2", "A-4"]),
        (["", "..", "/"], ["frame", "frame-2", "frame-3"]),
        (["a\0\n\ud800", "\u5199" * 300], ["a___", "\u5199" * 66]),
    ],
)
def test_pictures_are_named_after_their_images(images, stems):
    assert png_names(images) == [f"{stem}.png" for stem in stems]


def test_every_frame_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["../up", "..\\up.jpg", str(tmp_path / "up.png"), "up", "..", "a\0b", "c" * 999]
    write_cameras("path.json", names)
    before = contents()

    assert main(["render", "model", "--cameras", "path.json", "-o", "out"]) == 0

    new = {path: data for path, data in contents().items() if path not in before and data}
    assert {path.parent for path in new} == {Path("out")}
    assert len(set(new.values())) == len(names)


def test_drawing_waits_for_the_encoders(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    render, lock, counts = RadianceField.render, threading.Lock(), [0]

    def count(change):
        with lock:
            counts.append(counts[-1] + change)

    monkeypatch.setattr(RadianceField, "render", lambda *given: (count(1), render(*given))[1])
    monkeypatch.setattr(drawings, "write_png", lambda *_: (time.sleep(0.03), count(-1)))
    assert main(["render", "model", "--cameras", "ball", "-o", "out", "--size", "2x2"]) == 0
    assert (len(counts), counts[-1]) == (1 + 2 * 24, 0)
    assert max(counts) <= 3


def test_the_models_own_camera_is_drawn(device):
    field = RadianceField.load("model", device=device)
    for options, size in ([], (32, 28)), (["--size", "64x56"], (64, 56)):
        assert main(["render", "model", "-o", "view.png", "--device", device, *options]) == 0
        expected = drawn(field, field.camera.resized(*size))
        np.testing.assert_array_equal(Image.open("view.png"), expected)


@pytest.mark.parametrize("name", ["a.gif", "a.WEBP"])
def test_an_orbit_loops_and_replaces_an_earlier_one(device, name):
    assert main(["render", "model", "-o", name, "--size", "16x14"]) == 0
    assert main(["render", "model", "-o", name, "--device", device]) == 0

    field = RadianceField.load("model", device=device)
    with Image.open(name) as orbit:
        assert (orbit.size, orbit.n_frames, orbit.info["loop"]) == ((32, 28), 60, 0)
        orbit.seek(20)
        frame = np.asarray(orbit.convert("RGBA"))
    np.testing.assert_allclose(frame[14, 16], drawn(field, field.orbit()[20])[14, 16], atol=16)
    if name == "a.gif":
        assert frame[0, 0].min() > 245
    else:
        assert frame[0, 0, 3] < 10


def test_an_orbit_of_large_photographs_is_reduced(monkeypatch):
    monkeypatch.setattr(RadianceField, "camera", camera_at(0, CENTRE, SCALE, size=(1024, 2)))
    assert main(["render", "model", "-o", "wide.gif"]) == 0
    assert Image.open("wide.gif").size == (512, 1)


@pytest.mark.parametrize("name", ["ball.ply", "ball.obj"])
def test_the_mesh_is_in_the_scenes_own_units(device, name):
    trimesh = pytest.importorskip("trimesh")
    pytest.importorskip("skimage")
    pytest.importorskip("meshio")
    assert main(["render", "model", "-o", name, "--resolution", "32", "--device", device]) == 0
    radii = np.linalg.norm(trimesh.load(name).vertices - CENTRE, axis=1)
    assert np.median(radii) == pytest.approx(SCALE * BALL_RADIUS, rel=0.15)


def test_info_describes_a_radiance_field(capsys):
    assert main(["info", "model"]) == 0
    shown = capsys.readouterr().out
    assert re.search(r"kind +radiance field\n +centre +100, -20, 5\n +radius +2\n", shown)
    assert re.search(rf"parameters +{RadianceField.load('model').n_params:,} ", shown)
    assert re.search(r"camera +32x28", shown)
