"""Small scenes whose pictures are known exactly, and fields with parameters that matter."""

import dataclasses

import numpy as np

from pixvox import radiance, rays

BALL_RADIUS = 0.7
# C++'s radiance::Ray.
RAY = np.dtype(
    [
        ("harmonics", "f4", 16),
        *((name, "f4", 3) for name in ("closest", "direction")),
        *((name, "f4", (1,)) for name in ("reach", "camera", "first", "spacing")),
        ("n_steps", "i4"),
        *((name, "u1", 4) for name in ("pixel", "background")),
        ("padding", "u1", 12),
    ]
)


def rays_of(camera):
    """Return float64 origins and directions of every pixel, row by row."""
    columns, rows = np.meshgrid(np.arange(camera.width), np.arange(camera.height))
    _, directions = rays.camera_rays(
        np.float32(np.stack([columns, rows], axis=2).reshape(-1, 2) + 0.5),
        np.float32([[camera.fx, camera.fy, camera.cx, camera.cy]]),
        np.float32(camera.pose[None]),
        distortion=np.float32(camera.distortion or [0]),
        lens=camera.lens,
    )
    return np.tile(camera.pose[:, 3], (len(directions), 1)), directions.astype(np.float64)


def view_of_ball(camera, centre=(0, 0, 0), scale=1.0, has_sky=False, radius=BALL_RADIUS):
    """The ball's colour follows its normal. The sky is far away, and a colour of the direction."""
    origins, directions = rays_of(camera)
    origins = (origins - centre) / scale
    along = -(origins * directions).sum(axis=1)
    room = radius**2 - (origins**2).sum(axis=1) + along**2
    hits = (room > 0) & (along > 0)
    normals = (origins + (along - np.sqrt(np.abs(room)))[:, None] * directions) / radius
    colours = np.where(hits[:, None], 0.5 + 0.4 * normals, 0.5 - 0.3 * directions)
    pixels = np.rint(255 * np.c_[colours, hits | has_sky]).astype(np.uint8)
    return radiance.View(camera, pixels.reshape(camera.height, camera.width, 4))


def camera_at(index, centre=(0, 0, 0), scale=1.0, size=(32, 28), **lens):
    turn, height = 2.39996 * index, 0.8 * np.sin(1.7 * index)
    eye = 3 * np.array([np.cos(turn), np.sin(turn), height]) / np.hypot(1, height)
    camera = radiance.Camera.looking_at(
        centre + scale * eye, centre, up=(0, 0, 1), width=size[0], height=size[1], field_of_view=45
    )
    return dataclasses.replace(camera, **lens)


def ball_scene(centre=(0, 0, 0), scale=1.0, levels=1, n_views=24, **options):
    views = [
        view_of_ball(camera_at(index, centre, scale, **options), centre, scale, levels > 1)
        for index in range(n_views + 2)
    ]
    return radiance.Scene(views[2:], views[:2], radiance.Bounds(centre, scale, levels))


def enliven(field, rng, occupied=0.5):
    """Give it strong random features, so that it has clear and dense places, and random cells."""
    params = field._model.params.numpy().copy()
    params[:10240] *= 1.5
    params[10240:] = rng.uniform(-3, 3, len(params) - 10240)
    field._model.params.copy_from(params)
    field._model.round_params()
    cells = rng.random(8 * field._model.occupancy.shape[0]) < occupied
    field._model.occupancy.copy_from(np.packbits(cells))
