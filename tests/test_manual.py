"""Every code block and link of the manual holds."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import tomli
from PIL import Image

from pixvox._cli.subjects import Picture
from pixvox.fields import Config
from scene_support import write_images, write_transforms
from support import ROOT, run_python

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [
        ROOT / "README.md",
        ROOT / "CONTRIBUTING.md",
        *sorted((ROOT / "docs").glob("*.md")),
    ]
}
BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
EXCERPTS = ["cpp excerpt", "cython excerpt", "python excerpt"]


def blocks(page, *kinds):
    return [text for kind, text in BLOCK.findall(PAGES[page]) if kind in kinds]


def pages_with(*kinds):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, *kinds)])


def commands(page, program):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    split = [shlex.split(line, comments=True) for line in lines]
    return [words[1:] for words in split if words[0] == program]


def test_no_kind_of_block_goes_unchecked():
    kinds = {kind for text in PAGES.values() for kind, _ in BLOCK.findall(text)}
    assert kinds == {"python", "python gpu", "sh", "json", *EXCERPTS}


@pages_with("python")
def test_python_runs(page, tmp_path):
    result = run_python("\n".join(blocks(page, "python")), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pages_with("python gpu")
def test_python_for_a_gpu_runs(page, cuda, tmp_path):
    result = run_python("\n".join(blocks(page, "python gpu")), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_pixvox_commands_run(tmp_path):
    trimesh = pytest.importorskip("trimesh")
    pytest.importorskip("igl")
    trimesh.creation.box().export(tmp_path / "bunny.obj")
    Image.fromarray(np.full((30, 40, 3), 99, np.uint8)).save(tmp_path / "photo.jpg")
    names = [f"{index}.png" for index in range(8)]
    write_images(tmp_path / "scene", names)
    write_transforms(tmp_path / "scene/transforms.json", names, x_fov=40)

    for words in (words for page in PAGES for words in commands(page, "pixvox")):
        briefly = ["--steps", "10"] if words[0] == "fit" else []
        subprocess.run([sys.executable, "-m", "pixvox", *words, *briefly], cwd=tmp_path, check=True)

    assert {path.name for path in tmp_path.glob("*.png")} == {
        "fitted.png",
        "large.png",
        "bunny.png",
    }
    assert Image.open(tmp_path / "orbit.webp").size == (16, 12)


@pages_with("sh")
def test_the_commands_that_build_and_install_name_what_exists(page):
    """To run them would be to build pixvox, and to run these tests, from within these tests."""
    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    subprocess.run(["bash", "-n"], input="".join(blocks(page, "sh")), text=True, check=True)
    for words in commands(page, "make"):
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
    for target in (target for words in commands(page, "pip") for target in words[1:]):
        folder, *extras = re.findall(r"[^][,]+", target)
        assert (ROOT / folder / "pyproject.toml").exists()
        assert set(extras) <= project["optional-dependencies"].keys()


def test_the_json_is_the_default_for_pictures():
    (text,) = (text for page in PAGES for text in blocks(page, "json"))
    assert Config.from_json(json.loads(text)) == Picture.default_config(None, 1000)


@pages_with(*EXCERPTS)
def test_excerpts_stand_in_the_source(page):
    folders = ["include", "cuda", "pyx", "src/pixvox/detect", "tests/calls"]
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.*")]
    sources = [path.read_bytes() for path in paths]
    for text in blocks(page, *EXCERPTS):
        assert any(text.encode() in source for source in sources), text


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", PAGES[page])
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs


def test_the_tabletop_example_learns_and_draws(tmp_path):
    small = ["--size", "32", "--views", "16", "--steps", "100"]
    command = [sys.executable, ROOT / "examples/tabletop.py", *small]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)

    assert float(re.search(r"held-out views: (\S+) dB", printed)[1]) > 18
    photograph, drawn, _ = np.hsplit(np.asarray(Image.open(tmp_path / "tabletop.png"), float), 3)
    assert np.abs(drawn - photograph)[30:].mean() < 0.5 * (255 - photograph)[30:].mean()
    assert Image.open(tmp_path / "tabletop.webp").n_frames == 60


def test_the_readmes_picture_can_be_made_again(tmp_path):
    script = ROOT / "examples/learn_knot.py"
    subprocess.run([sys.executable, script, "--steps", "70"], cwd=tmp_path, check=True)
    is_knot = np.asarray(Image.open(tmp_path / "knot.png"))[30:, :, 2] < 200
    assert 0.15 < is_knot.mean() < 0.4
