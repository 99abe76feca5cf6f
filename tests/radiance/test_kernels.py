"""Drawing, densities and the training step's gradient, against float64 autograd."""

import dataclasses

import numpy as np
import pytest
import torch

import oracle_radiance
from pixvox import radiance
from pixvox.radiance import _layout, _trainer
from radiance_support import RAY, ball_scene, camera_at, enliven, rays_of
from support import assert_close, poisoned

LENSES = {
    "pinhole": {},
    "opencv": {"distortion": (0.2, -0.1, 0.01, 0.02)},
    "fisheye": {"lens": "fisheye", "distortion": (0.05,), "fx": 9.0, "fy": 10.0},
}


def tolerance(device):
    return 1e-4 if device == "cpu" else 1e-2


def lively_trainer(device, rng, levels, batch_size=8192, **options):
    scene = ball_scene(levels=levels, **options)
    trainer = radiance.Trainer(scene, steps=1, batch_size=batch_size, device=device)
    enliven(trainer.field, rng, occupied=0.5 if levels == 1 else 0.2)
    return scene, trainer


def last_rays(trainer):
    count = trainer._native.read_progress()["n_rays"]
    return trainer._native.rays.numpy().view(RAY)[:count, 0]


@pytest.mark.parametrize("levels", [1, 4])
@pytest.mark.parametrize("lens", LENSES)
def test_a_picture_is_the_integral_along_each_ray(device, rng, levels, lens):
    field = lively_trainer(device, rng, levels, centre=(5, -2, 1), scale=3.0)[1].field
    camera = camera_at(40, (5, -2, 1), 3.0 if lens == "pinhole" else 0.8, (23, 19), **LENSES[lens])
    out = poisoned(device, (19, 23, 4))

    assert field.render(camera, out=out) is out

    got = out.numpy().reshape(-1, 4).copy()
    got[:, :3] *= got[:, 3:]
    want = oracle_radiance.Model(field).render(*rays_of(camera))
    # Only the scene of several levels has opaque pictures, and so a backdrop.
    assert (want[:, 3].min() < 0.9) == (levels == 1)
    # Rounding may put a step on the other side of a cell's face.
    assert np.mean(np.abs(got - want).max(axis=1) < tolerance(device)) > 0.99


@pytest.mark.parametrize("levels", [1, 3])
@pytest.mark.parametrize("n", [0, 1, 33, 5000])
def test_densities_are_in_the_scenes_units_and_zero_where_rays_meet_nothing(device, rng, levels, n):
    field = lively_trainer(device, rng, levels, centre=(1e6, 0, 0), scale=0.25)[1].field
    inner = torch.tensor(rng.uniform(-1.1, 1.1, (n, 3)) * 2 ** (levels - 1))
    model = oracle_radiance.Model(field)

    got = field.density(0.25 * inner.numpy() + (1e6, 0, 0))

    want = model.evaluate(inner, inner)[0].detach() * model.is_occupied(inner) / 0.25
    np.testing.assert_allclose(got, want, rtol=5 * tolerance(device))


def test_points_that_are_not_finite_have_no_density(device, rng):
    field = lively_trainer(device, rng, 3)[1].field
    points = [[np.nan, 0, 0], [0, np.inf, 0], [0, 0, -1e300], [0, np.nan, 0]]

    assert field.density(points).tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("levels", [1, 4])
@pytest.mark.parametrize("batch_size", [4096, 32768 + 64])
def test_a_step_differentiates_its_loss(device, rng, monkeypatch, levels, batch_size):
    original, recipes = _trainer._recipe, []

    def with_strong_terms(*arguments):
        changes = {
            "distortion_weight": 0.1,
            "full_gradient_distance": 3,
            "min_gradient_depth": 0.02,
        }
        recipes.append(
            original(*arguments) | changes | {"first_coarseness": 1, "distortion_steps": 1}
        )
        return recipes[0]

    monkeypatch.setattr(_trainer, "_recipe", with_strong_terms)
    trainer = lively_trainer(device, rng, levels, batch_size)[1]
    model = oracle_radiance.Model(trainer.field)

    trainer._native.backward()

    loss, squared_error = model.losses(last_rays(trainer), recipes[0])
    want = torch.autograd.grad(loss, model.params)[0].numpy()
    got = trainer._native.gradient.numpy()
    assert trainer.read_loss() == pytest.approx(squared_error.item(), rel=10 * tolerance(device))
    ends = np.cumsum([rows * columns for rows, columns in oracle_radiance.SHAPES])
    for got_part, want_part in zip(np.split(got, ends), np.split(want, ends), strict=True):
        # Rounding puts some ReLUs on the other side of their kink, and each is worth about 1e-3.
        assert_close(got_part, want_part, 5e-3 if device == "cpu" else 5e-2)


def test_rays_pass_through_the_pixels_whose_colours_they_carry(device):
    # Each pixel's colour names its view and its place.
    views = []
    for index, lens in enumerate(LENSES.values()):
        camera = camera_at(index, size=(20 + index, 15 - index), **lens)
        rows, columns = np.indices((camera.height, camera.width), np.uint8)
        views.append(radiance.View(camera, np.dstack([rows * 0 + index, rows, columns])))
    scene = radiance.Scene(views, bounds=radiance.Bounds((0, 0, 0), 1.0, 3))
    trainer = radiance.Trainer(scene, batch_size=16384, device=device)

    trainer._native.backward()

    drawn = last_rays(trainer)
    assert set(drawn["pixel"][:, 0]) == {0, 1, 2}
    tables = [np.hstack(rays_of(view.camera)).reshape(*view.pixels.shape[:2], 6) for view in views]
    want = np.array([tables[view][row, column] for view, row, column, _ in drawn["pixel"]])
    origins = drawn["closest"] + drawn["camera"] * drawn["direction"]
    np.testing.assert_allclose(np.c_[origins, drawn["direction"]], want, atol=1e-5)
    enter = oracle_radiance.Model(trainer.field).course(*torch.tensor(want).split(3, dim=1))[2]
    jitter = (drawn["first"] - enter.numpy()) / drawn["spacing"]
    assert -1e-4 < jitter.min() < 0.05 < 0.95 < jitter.max() < 1 + 1e-4


def test_rays_that_do_not_fit_are_dropped_and_the_next_step_has_fewer(device, rng):
    trainer = lively_trainer(device, rng, 1, 4096)[1]
    occupancy = trainer.field._model.occupancy
    occupancy.copy_from(np.zeros(occupancy.shape, np.uint8))
    for _ in range(8):
        trainer._native.backward()
    assert len(last_rays(trainer)) == 2048
    assert not trainer._native.gradient.numpy().any()

    occupancy.copy_from(np.full(occupancy.shape, 255, np.uint8))
    trainer._native.backward()
    assert 0 < np.abs(trainer._native.gradient.numpy()).max() < np.inf
    trainer._native.backward()

    assert len(last_rays(trainer)) < 1024
    assert 0.8 * 4096 < trainer._native.read_progress()["n_samples"] < 1.2 * 4096


@pytest.mark.parametrize("lens", LENSES)
def test_only_cells_that_a_camera_sees_can_fill(device, lens):
    camera = camera_at(0, scale=0.5, size=(40, 16), **LENSES[lens])
    # Poses need not be rotations.
    camera = dataclasses.replace(camera, pose=camera.pose * [1e-3, 1e-3, 1e-3, 1])
    view = radiance.View(camera, np.zeros((16, 40, 3), np.uint8))
    scene = radiance.Scene([view], bounds=radiance.Bounds((0, 0, 0), 1.0, 3))
    origins, directions = rays_of(camera)

    field = radiance.Trainer(scene, device=device).field

    for distance in (0.1, 1.0, 2.4):
        assert field.density(origins + distance * directions).all()
    assert not field.density(origins[0] + 2 * camera.pose[:, 2] / 1e-3)
    assert _layout.packed_cameras([camera], scene.bounds).shape == (1, 152)
