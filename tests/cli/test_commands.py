import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from pixvox._cli import main
from pixvox.fields import MLP, Field, OneBlob, Trainer
from support import small_field

QUICK = ["--steps", "3", "--batch-size", "64"]


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, x = np.mgrid[:40, :60]
    pixels = np.stack([4 * x, 6 * y, 128 + 100 * np.sin(x / 5) * np.cos(y / 7)], 2).astype(np.uint8)
    Image.fromarray(pixels).save("photo.png")
    return pixels


def reported_psnr(output):
    return float(
        re.fullmatch(r"PSNR (\S+) dB, \d+ steps in .* s on .*", output.splitlines()[-1])[1]
    )


def assert_fails_in_one_line(capsys, arguments, cause, after_progress=False):
    try:
        status = main(arguments)
    except SystemExit as stop:
        status = stop.code
    message = capsys.readouterr().err
    if after_progress:
        message = message.partition("\n")[2]
    assert status != 0
    assert re.fullmatch(f"pixvox: error: .*{cause}.*\n", message), message


def test_fit_then_render(device, photo, capsys):
    fit = ["fit", "photo.png", "--steps", "200", "--batch-size", "8192", "--device", device]
    assert main([*fit, "-o", "model", "--preview", "preview.png"]) == 0
    printed = capsys.readouterr()
    assert main(["render", "model", "-o", "same.png", "--device", device]) == 0
    assert main(["render", "model", "-o", "small.png", "--size", "30x7"]) == 0

    preview = np.asarray(Image.open("preview.png"))
    measured = 10 * np.log10(255**2 / np.mean((preview - photo.astype(float)) ** 2))
    assert measured > 35
    assert reported_psnr(printed.out) == pytest.approx(measured, abs=1.5)
    assert f"on {device}" in printed.out
    assert "loss" in printed.err
    np.testing.assert_array_equal(Image.open("same.png"), preview)
    assert Image.open("small.png").size == (30, 7)


def test_the_portrait_reaches_the_quality_of_tiny_cuda_nn(cuda, shared, capsys):
    assert main(["fit", str(shared / "data/images/albert.jpg"), "--device", cuda]) == 0
    assert reported_psnr(capsys.readouterr().out) >= 33.4


@pytest.mark.parametrize(
    "name", ["a b.JPG", "\u5199\u771f", "-x", "%s{}$(x)", "a\nb", "\udcff.png"], ids=ascii
)
def test_any_name_and_one_pixel(device, name):
    Image.new("LA", (1, 1), (90, 128)).save(name, "PNG")
    options = [*QUICK, "--device", device, f"--output={name}.model", f"--preview={name}.png"]

    assert main(["fit", *options, "--", name]) == 0
    assert main(["render", "-o", "again.png", "--", f"{name}.model"]) == 0

    assert (Image.open(f"{name}.png").mode, Image.open("again.png").size) == ("RGBA", (1, 1))


def test_the_seed_decides_the_model():
    for name, seed in [("a", "1"), ("b", "1"), ("c", "2")]:
        main(["fit", "photo.png", *QUICK, "--device", "cpu", "--seed", seed, "-o", name])
    a, b, c = (Field.load(name).get_params().numpy() for name in "abc")
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_a_configuration_is_used_and_its_typos_are_reported(tmp_path, capsys):
    (tmp_path / "c.json").write_text(
        '{"encoding": {"otype": "Grid", "n_levels": 3, "base_resolutoin": 4}} // ok'
    )
    assert main(["fit", "photo.png", *QUICK, "--config", "c.json", "-o", "model"]) == 0
    assert "did you mean 'base_resolution'" in capsys.readouterr().err
    assert Field.load("model").encoding.n_levels == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit missing.jpg", "'missing.jpg': No such file"),
        ("fit .", "'.' holds no transforms.json"),
        ("fit text.jpg", "'text.jpg': not an image"),
        ("fit cut.png", "'cut.png': .*truncated"),
        ("fit cut.jpg", "'cut.jpg': .*truncated"),
        ("fit photo.png --config text.jpg", "'text.jpg': invalid JSON"),
        ("fit photo.png --config missing.json", "'missing.json': No such file"),
        ("fit photo.png --config huge.json", "'huge.json': out of memory"),
        ("fit photo.png --steps -1", "--steps"),
        ("fit photo.png --batch-size 0", "--batch-size"),
        ("fit photo.png --device tpu", "device is 'tpu'"),
        ("fit photo.png --device cuda:99", "cuda"),
        ("fit photo.png -o nowhere/model", "'nowhere/model': No such file"),
        ("fit photo.png -o .", "it is a folder"),
        ("fit photo.png --preview ./photo.png", "--preview and FILE are the same file"),
        ("fit photo.png --preview out.jpg", "--preview is 'out.jpg'"),
        ("fit photo.png -o cut.png", "saves a model, not a picture"),
        ("fit photo.png -o new.png", "use --preview for a picture"),
        ("fit photo.png -o huge.json", "'huge.json', which exists and is not a pixvox model"),
        ("fit photo.png -o link", "'link', which exists and is not a pixvox model"),
        ("fit photo.png -o foreign", "'foreign', which exists and is not a pixvox model"),
        ("fit photo.png -o same --preview same", "--preview and --output are the same file"),
        ("fit photo.png --preview volume", "'volume', which exists and is not a PNG"),
        ("render sizeless -o volume --size 2x2", "'volume', which exists and is not a PNG"),
        ("render photo.png -o out.png", "'photo.png' is not a whole pixvox model"),
        ("render missing -o out.png", "'missing': No such file"),
        ("render volume -o out.png", "'volume' maps 3 inputs"),
        ("render sizeless -o out.png", "give --size"),
        ("render sizeless -o out.png --size 0x5", "--size"),
        ("render sizeless -o out.png --size 99999x99999", "--size"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(tmp_path, photo, capsys, arguments, cause):
    (tmp_path / "text.jpg").write_text("hello")
    for name in ("cut.png", "cut.jpg"):
        Image.fromarray(photo).save(name)
        os.truncate(name, (tmp_path / name).stat().st_size * 3 // 4)
    huge = {"otype": "DenseGrid", "n_levels": 128, "base_resolution": 40_000, "per_level_scale": 1}
    (tmp_path / "huge.json").write_text(json.dumps({"encoding": huge}))
    small_field("cpu", n_input_dims=3).save("volume")
    small_field("cpu").save("sizeless")
    safetensors.numpy.save_file({"params": np.zeros(3)}, "foreign")
    Path("link").symlink_to("cut.jpg")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    assert_fails_in_one_line(capsys, arguments.split(), cause)

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("steps", ["1", "1000000"])
def test_a_loss_that_turns_nan_stops_the_command(device, tmp_path, capsys, steps):
    config = {"encoding": {"otype": "Grid", "n_levels": 2}, "optimizer": {"learning_rate": 1e30}}
    (tmp_path / "c.json").write_text(json.dumps(config))
    small_field("cpu").save("model")
    earlier = Path("model").read_bytes()
    options = ["--config", "c.json", "--batch-size", "64", "--device", device, "-o", "model"]

    assert_fails_in_one_line(
        capsys,
        ["fit", "photo.png", "--steps", steps, *options],
        "loss turned NaN",
        after_progress=True,
    )

    assert Path("model").read_bytes() == earlier


def test_ctrl_c_keeps_the_model_so_far(device):
    command = [sys.executable, "-m", "pixvox", "fit", "photo.png", "--device", device]
    command += ["--steps", "1000000000", "--batch-size", "256", "-o", "model"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        shown = b""
        while b"loss" not in shown and process.poll() is None:
            shown += process.stderr.read1()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)

    assert process.returncode == 130
    assert re.search(rb"interrupted after [1-9]\d* steps; the model so far is in 'model'", errors)
    assert np.abs(Field.load("model").get_params().numpy()[7168:]).max() > 1e-3


def during_step(monkeypatch, number, action):
    step = Trainer.step

    def step_and_act(trainer, *batch):
        step(trainer, *batch)
        if trainer.n_steps == number:
            action()

    monkeypatch.setattr(Trainer, "step", step_and_act)


def test_a_model_a_png_and_an_empty_file_are_replaced():
    Path("model").touch()
    Image.new("L", (1, 1)).save("preview.png")
    for seed in "12":
        before = Path("model").read_bytes()
        assert (
            main(
                ["fit", "photo.png", *QUICK, "--seed", seed, "-o", "model", "--preview=preview.png"]
            )
            == 0
        )
        assert Path("model").read_bytes() != before
    assert Image.open("preview.png").size == (60, 40)


def test_ctrl_c_saves_beside_a_finished_model(monkeypatch, capsys):
    fit = ["fit", "photo.png", *QUICK, "--device=cpu", "-o", "m.safetensors", "--preview=p.png"]
    assert main(fit) == 0
    finished = {name: Path(name).read_bytes() for name in ("m.safetensors", "p.png")}
    during_step(monkeypatch, 1, lambda: signal.raise_signal(signal.SIGINT))

    for mark in ("partial", "partial-2"):
        assert main(fit) == 130
        assert f"the model so far is in 'm.{mark}.safetensors'" in capsys.readouterr().err
        assert Field.load(f"m.{mark}.safetensors").metadata["image_size"] == [60, 40]
        assert Image.open(f"p.{mark}.png").size == (60, 40)

    assert {name: Path(name).read_bytes() for name in finished} == finished


def test_a_file_that_appears_during_the_training_is_kept(monkeypatch, capsys):
    during_step(monkeypatch, 1, lambda: Path("model").write_text("notes"))
    assert main(["fit", "photo.png", *QUICK, "-o", "model"]) == 0
    assert "keeping 'model'; writing 'model.new'" in capsys.readouterr().err
    assert Path("model").read_text() == "notes"
    assert Field.load("model.new").metadata["image_size"] == [60, 40]


def test_info_says_why_there_is_no_gpu():
    result = subprocess.run(
        [sys.executable, "-m", "pixvox", "info"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=True,
    )
    assert re.search(r"memory +[\d.]+ GiB total", result.stdout)
    assert re.search(r"No GPU: .*(driver|CUDA_VISIBLE_DEVICES)", result.stdout)
    assert re.search(r"NVRTC +1[23]\.\d+, /.*cuDNN .*PyTorch +2\.", result.stdout, re.S)
    assert "The fastest path is not in use" in result.stdout


def test_info_describes_a_model(tmp_path, capsys):
    field = Field(3, 2, encoding=OneBlob(n_bins=16), network=MLP(n_neurons=16), device="cpu")
    field.metadata["note"] = "\x1b[2J"
    field.save(tmp_path / "model")

    assert main(["info", str(tmp_path / "model")]) == 0

    shown = capsys.readouterr().out
    assert re.search(r"inputs +3\n +outputs +2\n.*OneBlob.*\n.*\"n_neurons\": 16", shown)
    assert re.search(rf"parameters +{field.n_params:,} ", shown)
    assert r'{"note": "\u001b[2J"}' in shown
    assert main(["info", __file__]) != 0
    assert "not a whole pixvox model" in capsys.readouterr().err


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_has_left_gets_no_traceback(unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run(
        [sys.executable, "-m", "pixvox", "info"],
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        stdout=writing,
        stderr=subprocess.PIPE,
    )
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")


def test_info_describes_the_gpu(cuda, capsys):
    assert main(["info"]) == 0
    shown = capsys.readouterr().out
    assert re.search(rf"{cuda}: .*shared memory per block +[\d.]+ KiB", shown, re.S)
    assert ("The fastest path is in use" in shown) == ("PIXVOX_PLAN_AS" not in os.environ)
