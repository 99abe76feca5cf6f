import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import pixvox as pv
from pixvox.fields import Field
from pixvox.radiance import Bounds, RadianceField, fit
from radiance_support import ball_scene
from support import small_field

# A released version wrote it. It must always load, so it is never written anew.
STORED = Path(__file__).with_name("stored") / "radiance_v1.safetensors"


def picture_of(field):
    """Colours are times alpha, since they mean little where it is small."""
    rgba = field.render(field.camera)
    return np.dstack([rgba[..., :3] * rgba[..., 3:], rgba[..., 3]])


def assert_alike(got, want):
    """A GPU computes in float16, and a sample on the edge of a cell may fall either way."""
    errors = np.abs(got - want)
    assert errors.mean() < 0.002
    assert np.quantile(errors, 0.99) < 0.02


def trained(device):
    scene = ball_scene((1e6, 0.1, -7), 1e-3, levels=2, lens="fisheye", distortion=(0.01,))
    field = fit(scene, steps=20, batch_size=4096, device=device)
    field.metadata["note"] = ["\u5199", 1]
    return field


def test_a_model_of_format_version_1_draws_its_stored_picture(device):
    field = RadianceField.load(STORED, device=device)

    expected = np.array(field.metadata["picture"]) / 255
    assert field.bounds == Bounds((10, -20, 30), 1.0, 2)
    assert 0.2 < expected[..., 3].mean() < 0.5
    assert_alike(picture_of(field), expected)


def test_a_model_comes_back_on_either_device(device, tmp_path):
    field = trained(device)
    field.save(tmp_path / "model")

    same = RadianceField.load(tmp_path / "model", device=device)
    on_cpu = RadianceField.load(str(tmp_path / "model"), device="cpu")
    on_cpu.save(tmp_path / "again")
    back = RadianceField.load(tmp_path / "again", device=device)

    assert (same.device, on_cpu.device) == (device, "cpu")
    assert_alike(picture_of(on_cpu), picture_of(field))
    for loaded in same, back:
        assert (loaded.bounds, loaded.metadata) == (field.bounds, field.metadata)
        np.testing.assert_array_equal(picture_of(loaded), picture_of(field))
        np.testing.assert_array_equal(loaded.orbit(3)[1].pose, field.orbit(3)[1].pose)


@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda field: pickle.loads(pickle.dumps(field))],
    ids=["copy", "pickle"],
)
def test_a_field_is_pickled_whole(device, clone):
    field = trained(device)

    other = clone(field)

    assert (other.device, other.bounds, other.metadata) == (device, field.bounds, field.metadata)
    assert other.metadata is not field.metadata
    np.testing.assert_array_equal(picture_of(other), picture_of(field))


def described(part, **members):
    def change(header, tensors):
        description = json.loads(header["description"])
        (description[part] if part else description).update(members)
        header["description"] = json.dumps(description)

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda header, _: header.update(format_version="2"), "version 2.*upgrade pixvox"),
        (lambda header, _: header.update(format_version="new"), "not a whole pixvox model"),
        (lambda header, _: header.pop("format"), "not a pixvox model"),
        (lambda header, _: header.pop("description"), "lacks 'description'"),
        (lambda header, _: header.update(description="{"), "not a whole pixvox model"),
        (lambda header, _: header.update(description="[]"), "description is damaged"),
        (lambda header, _: header.update(metadata="[]"), "metadata is not a JSON object"),
        (lambda _, tensors: tensors.pop("occupancy"), "occupancy"),
        (lambda _, tensors: tensors.update(params=tensors["params"][1:]), "params is F32"),
        (lambda _, tensors: tensors.update(params=np.float16(tensors["params"])), "params is F16"),
        (lambda _, tensors: tensors.update(params=np.nan * tensors["params"]), "NaN"),
        (lambda _, tensors: tensors.update(occupancy=tensors["occupancy"][1:]), "occupancy is U8"),
        (described("layout", cells=30), "cells is 30"),
        (described("layout", step=0), "step is 0"),
        (described("layout", density_unit=0), "density_unit is 0"),
        (described("layout", log2_entries=24), "params is F32"),
        (described("layout", novelty=1), "description is damaged"),
        (described("bounds", radius=-1), "radius is -1"),
        (described("bounds", levels="many"), "levels is 'many'"),
        (described("view", pose=[[0] * 4] * 3), "pose is singular"),
        (described(None, span=7), "span is 7"),
    ],
)
def test_a_damaged_or_newer_file_is_named_with_its_fault(tmp_path, damage, message):
    with safetensors.safe_open(STORED, "numpy") as file:
        header = file.metadata()
    tensors = safetensors.numpy.load_file(STORED)
    damage(header, tensors)
    safetensors.numpy.save_file(tensors, tmp_path / "bad", header)

    with pytest.raises(pv.FileError, match=f"bad'.*{message}"):
        RadianceField.load(tmp_path / "bad")


@pytest.mark.parametrize("length", [0, 7, 100, -1])
def test_a_file_cut_short_is_refused(tmp_path, length):
    (tmp_path / "cut").write_bytes(STORED.read_bytes()[:length])
    with pytest.raises(pv.FileError, match="cut' is not a whole pixvox model"):
        RadianceField.load(tmp_path / "cut")


def test_the_other_kind_of_model_names_the_class_that_opens_it(tmp_path):
    small_field("cpu").save(tmp_path / "field")
    with pytest.raises(pv.FileError, match=r"open it with pixvox\.fields\.Field\.load"):
        RadianceField.load(tmp_path / "field")
    with pytest.raises(pv.FileError, match=r"open it with pixvox\.radiance\.RadianceField\.load"):
        Field.load(STORED)


def test_a_save_that_fails_keeps_the_earlier_file(device, tmp_path):
    path, field = tmp_path / "model", RadianceField.load(STORED, device=device)
    path.write_text("earlier")

    field.metadata["set"] = {1}
    with pytest.raises(pv.ArgumentError, match="metadata cannot be stored"):
        field.save(path)
    field.metadata.clear()
    field._model.params.copy_from(np.full(field.n_params, np.nan, np.float32))
    with pytest.raises(pv.PrecisionError, match="diverged"):
        field.save(path)

    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]
