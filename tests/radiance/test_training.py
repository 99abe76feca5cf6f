import dataclasses
import functools
import math

import numpy as np
import pytest

import pixvox as pv
from pixvox.radiance import Bounds, Scene, Trainer, View, fit
from radiance_support import BALL_RADIUS, ball_scene, camera_at, enliven, view_of_ball

QUICK = {"steps": 200, "batch_size": 4096}
# An untrained field scores about 10 dB, and an empty one 14.
LEARNT = 24
CENTRE, SCALE = np.array([5.0, -3.0, 40.0]), 2.0


@functools.cache
def fitted_ball(device):
    return fit(ball_scene(CENTRE, SCALE), **QUICK, device=device)


def state_of(field):
    saved = field._saved()
    return saved.params.tobytes(), saved.occupancy.tobytes()


def with_views(scene, change):
    return Scene(map(change, scene.views), scene.held_out, scene.bounds)


def test_it_learns_views_that_it_has_not_seen(device):
    field, held_out = fitted_ball(device), ball_scene(CENTRE, SCALE).held_out

    assert field.device == device
    assert field.psnr(held_out) > LEARNT
    for view in held_out:
        assert np.abs(field.render(view.camera)[..., 3] - view.pixels[..., 3] / 255).mean() < 0.04


def test_the_origin_and_the_scale_do_not_matter(device):
    def score(centre, scale):
        given = ball_scene(centre, scale)
        with_derived_bounds = Scene(given.views)
        return fit(with_derived_bounds, **QUICK, device=device).psnr(given.held_out)

    usual = score((0, 0, 0), 1)
    assert usual > LEARNT - 2
    for scale in 1e-3, 1e3:
        assert score((1e6, -1e6, 1e6), scale) == pytest.approx(usual, abs=2.5)


def test_an_unbounded_scene_learns_its_sky(device):
    scene = ball_scene(levels=4, n_views=64)

    field = fit(scene, steps=300, batch_size=4096, device=device)

    # An untrained field scores about 14 dB.
    assert field.psnr(scene.held_out) > 19
    assert field.render(scene.held_out[0].camera)[..., 3].mean() > 0.9


def test_masked_pixels_do_not_count(device):
    def spoiled(view):
        mask = np.ones(view.pixels.shape[:2], bool)
        mask[:, :12] = False
        pixels = np.where(mask[..., None], view.pixels, np.uint8([255, 0, 255, 255]))
        return View(view.camera, pixels, mask)

    scene = ball_scene()

    field = fit(with_views(scene, spoiled), **QUICK, device=device)

    assert field.psnr(scene.held_out) > LEARNT - 2
    assert field.psnr(map(spoiled, scene.held_out)) > LEARNT - 2


def test_psnr_is_the_mean_over_views_of_pictures_over_white(device):
    field, views = fitted_ball(device), ball_scene(CENTRE, SCALE).held_out

    def on_white(rgba):
        return rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:]

    errors = [on_white(field.render(view.camera)) - on_white(view.pixels / 255) for view in views]
    expected = np.mean([-10 * np.log10(np.mean(each**2)) for each in errors])
    assert field.psnr(views) == pytest.approx(expected, abs=1e-3)


def test_the_seed_decides_the_result_on_the_cpu():
    first, again, other = (
        state_of(fit(ball_scene(), steps=30, batch_size=4096, seed=seed, device="cpu"))
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_training_in_pieces_equals_one_go_on_the_cpu():
    scene, options = ball_scene(), {"steps": 40, "batch_size": 4096, "device": "cpu"}
    trainer = Trainer(scene, **options)

    for steps in 1, 0, 17:
        trainer.train(steps)
        trainer.read_loss()
        trainer.field.render(trainer.field.camera)
    assert trainer.n_steps == 18
    trainer.train()

    assert trainer.n_steps == trainer.planned_steps == 40
    assert state_of(trainer.field) == state_of(fit(scene, **options))


def test_the_loss_falls(device):
    trainer = Trainer(ball_scene(), steps=100, batch_size=4096, device=device)
    trainer.train(1)
    first = trainer.read_loss()
    trainer.train()
    assert 0 < trainer.read_loss() < first / 3


def test_zero_steps_give_a_field_that_draws(device):
    trainer = Trainer(ball_scene(), steps=0, batch_size=4096, device=device)
    trainer.train()

    picture = trainer.field.render(trainer.field.camera)
    assert (trainer.n_steps, trainer.read_loss(), picture.shape) == (0, 0, (28, 32, 4))
    assert 0 <= picture.min() <= picture.max() <= 1


def test_a_wholly_transparent_scene_gives_an_empty_field(device):
    scene = with_views(ball_scene(), lambda view: View(view.camera, 0 * view.pixels))
    field = fit(scene, steps=100, batch_size=4096, device=device)

    assert field.render(field.camera)[..., 3].max() < 0.02
    pytest.importorskip("skimage")
    with pytest.raises(pv.ArgumentError, match="there is no surface"):
        field.mesh(16)


def test_a_wholly_masked_scene_has_no_loss_and_no_score(device):
    nowhere = np.zeros((28, 32), bool)
    scene = with_views(ball_scene(), lambda view: dataclasses.replace(view, mask=nowhere))
    trainer = Trainer(scene, steps=20, batch_size=4096, device=device)
    trainer.train()

    assert trainer.read_loss() == 0
    assert np.isfinite(trainer.field.render(trainer.field.camera)).all()
    with pytest.raises(pv.ArgumentError, match="no pixel to score"):
        trainer.field.psnr(scene.views)


def test_density_is_in_the_scenes_own_units(device):
    """Along the middle ray of a picture, it sums to the optical depth that the picture shows."""
    field = fit(ball_scene(CENTRE, 1e3), steps=0, batch_size=4096, device=device)
    camera = camera_at(0, CENTRE, 1e3, size=(1, 1))
    distances, spacing = np.linspace(0, 6e3, 2000, retstep=True)

    densities = field.density(camera.pose[:, 3] - distances[:, None] * camera.pose[:, 2])

    assert (densities[0], densities[-1]) == (0, 0)
    alpha = field.render(camera)[0, 0, 3]
    assert -math.expm1(-densities.sum() * spacing) == pytest.approx(alpha, rel=0.1)


def test_the_mesh_of_the_ball_has_its_centre_and_radius(device):
    pytest.importorskip("skimage")

    vertices, triangles = fitted_ball(device).mesh(48)

    corners = (vertices[triangles] - CENTRE) / (SCALE * BALL_RADIUS)
    volumes = np.linalg.det(corners) / 6
    assert np.median(np.linalg.norm(corners, axis=2)) == pytest.approx(1, abs=0.08)
    assert volumes.sum() == pytest.approx(4 / 3 * math.pi, rel=0.25)
    assert np.linalg.norm(volumes @ corners.sum(axis=1) / 4 / volumes.sum()) < 0.08


@pytest.mark.parametrize(("levels", "radius", "reach"), [(1, None, 1), (4, None, 2), (4, 0.5, 0.5)])
def test_the_mesh_keeps_to_its_cube(device, rng, levels, radius, reach):
    pytest.importorskip("skimage")
    scene = ball_scene(CENTRE, SCALE, levels)
    field = fit(scene, steps=0, batch_size=4096, device=device)
    enliven(field, rng)

    vertices, _ = field.mesh(16, density=1e-6, radius=radius and radius * SCALE)

    assert np.abs(vertices - CENTRE).max() == pytest.approx(reach * SCALE)


def bearings(cameras):
    x, y, _ = np.transpose([camera.pose[:, 3] - CENTRE for camera in cameras])
    return np.unwrap(np.arctan2(y, x))


def test_an_orbit_goes_round_and_keeps_the_subject_in_view(device):
    field = fitted_ball(device)

    cameras = field.orbit(8)

    np.testing.assert_allclose(cameras[0].pose, field.camera.pose, atol=1e-12)
    np.testing.assert_allclose(np.diff(bearings(cameras)), math.pi / 4)
    for camera in cameras:
        assert camera.pose[2, 3] == pytest.approx(field.camera.pose[2, 3])
        alpha = field.render(camera)[..., 3]
        assert alpha[14, 16] > 0.9 > 0.1 > alpha[0, 0]


def test_an_orbit_keeps_to_the_side_that_was_photographed(device):
    scene = ball_scene(CENTRE, SCALE, n_views=60)
    views = [view for view in scene.views if abs(bearings([view.camera])[0]) < 0.8]
    field = fit(Scene(views, bounds=scene.bounds), steps=0, batch_size=4096, device=device)

    swing = bearings(field.orbit(20))

    assert -0.8 < swing.min() < -0.2 < 0.2 < swing.max() < 0.8


def test_a_picture_is_drawn_into_a_given_array(device):
    field = fitted_ball(device)
    out = pv.asarray(np.full((28, 32, 4), np.nan, np.float32), device)
    assert field.render(field.camera, out=out) is out
    np.testing.assert_array_equal(out.numpy(), field.render(field.camera))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scene": "lego"}, "scene is"),
        ({"steps": -1}, "steps is -1"),
        ({"steps": 1.5}, "steps is 1.5"),
        ({"batch_size": 64}, "batch_size is 64"),
        ({"batch_size": 2**30}, "batch_size is 1073741824"),
        ({"seed": -1}, "seed is -1"),
        ({"device": "tpu"}, "device is 'tpu'"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(pv.PixvoxError, match=message):
        fit(**{"scene": ball_scene(n_views=2)} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda field: type(field)(), "make a RadianceField with"),
        (lambda field: field.render(np.eye(4)), "camera is"),
        (
            lambda field: field.render(field.camera, out=pv.empty((2, 2, 4), device=field.device)),
            "out has shape",
        ),
        (lambda field: field.psnr([]), "no pixel to score"),
        (lambda field: field.psnr([field.camera]), r"views\[0\] is"),
        (lambda field: field.psnr(ball_scene(n_views=1).views[0]), "views is one View"),
        (lambda field: field.density([1, 2]), r"points has shape \(2,\)"),
        (lambda field: field.density("here"), "points is no array"),
        (lambda field: field.orbit(0), "n_frames is 0"),
        (lambda field: field.mesh(density=0), "density is 0"),
        (lambda field: field.mesh(radius=-1), "radius is -1"),
    ],
)
def test_a_bad_argument_is_named(device, call, message):
    with pytest.raises(pv.PixvoxError, match=message):
        call(fitted_ball(device))


def test_a_small_thing_in_clear_pictures_is_not_lost(device):
    cameras = [camera_at(index, size=(96, 96)) for index in range(24)]
    views = [view_of_ball(camera, radius=0.05) for camera in cameras]
    scene = Scene(views, bounds=Bounds((0, 0, 0), 1.0))

    field = fit(scene, steps=300, batch_size=16384, device=device)

    alpha = field.render(cameras[0])[..., 3]
    assert alpha[47:49, 47:49].min() > 0.5 > 0.05 > alpha[:40].max()


def test_a_thing_of_a_few_pixels_is_not_lost(device):
    cameras = [camera_at(index, size=(256, 256)) for index in range(26)]
    views = [view_of_ball(camera, centre=(0.5, 0, 0), radius=0.025) for camera in cameras]

    field = fit(Scene(views[2:]), device=device)

    for view in views[:2]:
        alpha, is_ball = field.render(view.camera)[..., 3], view.pixels[..., 3] > 0
        assert alpha[is_ball].mean() > 0.5
        assert alpha[~is_ball].sum() < is_ball.sum()


@pytest.mark.parametrize(("grey", "noise"), [(255, 0), (0, 0), (240, 3)])
def test_a_small_thing_before_a_white_or_black_backdrop_is_not_lost(device, rng, grey, noise):
    def over_backdrop(view):
        backdrop = rng.normal(grey, noise, (64, 64, 3)).clip(0, 255).astype(np.uint8)
        return View(view.camera, np.where(view.pixels[..., 3:], view.pixels[..., :3], backdrop))

    cameras = [camera_at(index, size=(64, 64)) for index in range(28)]
    clear = [view_of_ball(camera, centre=(0.5, 0, 0), radius=0.12) for camera in cameras]
    scene = Scene(map(over_backdrop, clear[4:]), bounds=Bounds((0, 0, 0), 1.25, 5))

    field = fit(scene, steps=600, batch_size=8192, device=device)

    pixels = np.array([view.pixels for view in clear[:4]]) / 255
    drawn = np.array([field.render(camera) for camera in cameras[:4]])
    is_ball = pixels[..., 3] > 0
    want, got = pixels[is_ball][:, :3], drawn[is_ball][:, :3]
    assert np.square(got - want).sum() < 0.5 * np.square(grey / 255 - want).sum()


def test_a_plain_backdrop_is_drawn_without_being_painted_into_space(device):
    def over_green(view):
        return View(view.camera, np.where(view.pixels[..., 3:], view.pixels[..., :3], green))

    green, clear = np.uint8([10, 200, 30]), ball_scene()
    bounds = Bounds((0, 0, 0), 1.0, 3)
    scene = Scene(map(over_green, clear.views), map(over_green, clear.held_out), bounds)

    field = fit(scene, steps=300, batch_size=8192, device=device)

    assert field.psnr(scene.held_out) > 22
    away = dataclasses.replace(field.camera, pose=field.camera.pose * [-1, 1, -1, 100])
    np.testing.assert_allclose(field.render(away)[0, 0], [*green / 255, 1], atol=1e-6)


def test_a_long_training_stays_finite(cuda):
    scene = ball_scene(levels=3)

    field = fit(scene, steps=10_000, batch_size=4096, device=cuda)

    assert field.psnr(scene.views) > 30
