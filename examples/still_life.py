"""Ray-trace a still life, and write it as a scene of posed pictures, for tabletop.py."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Vectors and colours are (3, n), so that each component is contiguous. Colours are linear light.
Floats = NDArray[np.float32]

FIELD_OF_VIEW, CAMERA_DISTANCE = 0.69, 4.0
BOARD_RADIUS, BOARD_TOP, BOARD_BOTTOM = 1.25, -0.3, -0.42
FAR = np.float32(1e9)


def column(*values: float) -> Floats:
    return np.array(values, np.float32)[:, None]


def dot(a: Floats, b: Floats) -> Floats:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def unit(vectors: Floats) -> Floats:
    return vectors / np.sqrt(dot(vectors, vectors))


def mix(a: Floats, b: Floats, share: Floats) -> Floats:
    return a + (b - a) * np.clip(share, 0, 1)


SUN = unit(column(0.55, -0.45, 0.75))
CREAM, NAVY, TEAL = column(0.9, 0.82, 0.66), column(0.01, 0.04, 0.2), column(0.0, 0.42, 0.42)
CORAL, GOLD, PLUM = column(0.85, 0.07, 0.04), column(0.95, 0.52, 0.02), column(0.28, 0.02, 0.36)
SKY, LIME, WALNUT = column(0.03, 0.3, 0.85), column(0.3, 0.62, 0.03), column(0.2, 0.07, 0.025)


def beach_ball(normal: Floats) -> Floats:
    axis, across = unit(column(0.5, -0.3, 0.8)), unit(column(0.3, 0.5, 0))
    turn = np.arctan2(dot(normal, across), dot(normal, np.cross(axis, across, axis=0)))
    panels = np.hstack([CORAL, CREAM, SKY, GOLD, TEAL, CREAM])
    colour = panels[:, np.floor(turn * 6 / np.pi).astype(int) % 6]
    return mix(colour, NAVY, (np.abs(dot(normal, axis)) - 0.965) * 400)


def marble(normal: Floats) -> Floats:
    x, y, z = normal
    swirl = np.sin(9 * z + 2.5 * np.sin(4 * x + 2 * np.sin(5 * y)) + np.sin(9 * y))
    return mix(mix(NAVY, TEAL, swirl + 0.9), CREAM, (swirl - 0.65) * 5)


def dotted(normal: Floats) -> Floats:
    golden = (1 + 5**0.5) / 2
    corners = [np.roll([0, a, golden], shift) for a in (-1, 1) for shift in range(3)]
    nearest = np.max([np.abs(dot(normal, unit(column(*each)))) for each in corners], axis=0)
    return mix(CORAL, CREAM, (nearest - 0.955) * 300)


def striped(first: Floats, second: Floats, count: int) -> Callable[[Floats], Floats]:
    return lambda normal: mix(first, second, 6 * np.sin(count * (normal[2] + 0.6 * normal[0])))


def plain(colour: Floats) -> Callable[[Floats], Floats]:
    return lambda normal: colour + 0 * normal


def inlay(points: Floats) -> Floats:
    """Spiral tiles within a wooden rim."""
    x, y, z = points
    radius, turn = np.hypot(x, y) + 1e-6, np.arctan2(y, x)
    twist = 9 * np.log(radius)
    checks = np.sin(10 * turn + twist) * np.sin(10 * turn - twist)
    tiles = mix(mix(SKY, TEAL, 1.6 * radius - 0.5), CREAM, 0.5 + 12 * checks)
    grain = np.sin(70 * (x + z) + 5 * np.sin(6 * y) + 2 * np.sin(17 * y + 9 * x))
    wood = WALNUT * (1.3 + 0.4 * grain)
    return mix(mix(tiles, GOLD, (radius - 1.07) * 200), wood, (radius - 1.11) * 200)


@dataclass
class Ball:
    centre: Floats
    radius: float
    paint: Callable[[Floats], Floats]
    gloss: float


def resting(x: float, y: float, radius: float, paint: Callable, gloss: float = 0.06) -> Ball:
    return Ball(column(x, y, BOARD_TOP + radius), radius, paint, gloss)


BALLS = [
    resting(-0.2, 0.22, 0.5, beach_ball),
    resting(0.6, 0.1, 0.3, marble, 0.1),
    resting(0.05, -0.58, 0.25, plain(GOLD), 0.45),
    resting(-0.62, -0.48, 0.22, dotted),
    resting(0.33, 0.78, 0.2, striped(PLUM, GOLD, 12)),
    resting(0.6, -0.55, 0.14, striped(LIME, CREAM, 9)),
    resting(-0.88, 0.22, 0.13, plain(PLUM), 0.15),
    resting(-0.42, 0.85, 0.11, plain(LIME), 0.15),
    resting(-0.28, -0.9, 0.09, plain(CORAL), 0.15),
]


def distance_to_ball(ball: Ball, origins: Floats, directions: Floats) -> Floats:
    offset = ball.centre - origins
    along = dot(offset, directions)
    square = ball.radius**2 - dot(offset, offset) + along**2
    entry = along - np.sqrt(np.abs(square))
    return np.where((square > 0) & (entry > 0), entry, FAR)


def distance_to_board(origins: Floats, directions: Floats) -> Floats:
    """The board is where a slab and an endless cylinder overlap."""
    (x, y, z), (dx, dy, dz) = origins, directions + np.float32(1e-12)
    top, bottom = (BOARD_TOP - z) / dz, (BOARD_BOTTOM - z) / dz
    flat, along = dx * dx + dy * dy, -(x * dx + y * dy)
    square = along**2 - flat * (x * x + y * y - BOARD_RADIUS**2)
    half = np.sqrt(np.abs(square))
    enters = np.maximum(np.minimum(top, bottom), (along - half) / flat)
    leaves = np.minimum(np.maximum(top, bottom), (along + half) / flat)
    return np.where((square > 0) & (enters > 0) & (enters < leaves), enters, FAR)


def light(points: Floats, normals: Floats, owners: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Return the shares of the sun and of the sky that the balls leave to each point."""
    sun, sky = np.ones((2, points.shape[1]), np.float32)
    for index, ball in enumerate(BALLS):
        offset = ball.centre - points
        square, along = dot(offset, offset), dot(offset, SUN)
        miss = np.sqrt(np.abs(square - along**2)) - ball.radius
        # The shadow's edge widens with its distance from the ball.
        soft = np.clip(0.5 + 3.5 * miss / np.maximum(along, 1e-4), 0, 1)
        sun *= np.where((along > 0) & (owners != index), soft * soft * (3 - 2 * soft), 1)
        sky *= 1 - np.maximum(dot(offset, normals), 0) * ball.radius**2 / square**1.5
    return sun, sky


def trace(
    origins: Floats, directions: Floats, bounces: int = 1
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the light along each ray, and whether the ray met anything."""
    distances = [distance_to_ball(ball, origins, directions) for ball in BALLS]
    distances = np.stack([*distances, distance_to_board(origins, directions)])
    nearest = distances.min(axis=0)
    is_hit = nearest < FAR
    colours = mix(column(0.25, 0.22, 0.2), column(0.8, 0.9, 1.0), 0.4 + directions[2])

    owners, directions = distances[:, is_hit].argmin(axis=0), directions[:, is_hit]
    points = origins[:, is_hit] + nearest[is_hit] * directions
    is_top = points[2] > BOARD_TOP - 1e-4
    normals = np.where(is_top, column(0, 0, 1), points * column(1, 1, 0) / BOARD_RADIUS)
    paints, gloss = inlay(points), np.full(len(owners), 0.05, np.float32)
    for index, ball in enumerate(BALLS):
        own = np.flatnonzero(owners == index)
        normals[:, own] = unit(points[:, own] - ball.centre)
        paints[:, own], gloss[own] = ball.paint(normals[:, own]), ball.gloss

    sun, sky = light(points, normals, owners)
    sunlight = column(0.8, 0.72, 0.6) * sun * np.maximum(dot(normals, SUN), 0)
    shaded = paints * (sunlight + column(0.4, 0.44, 0.52) * sky * (0.8 + 0.2 * normals[2]))
    facing = -dot(directions, normals)
    mirrored = directions + 2 * facing * normals
    if bounces:
        reflection = trace(points + 1e-3 * normals, mirrored, bounces - 1)[0]
        # Strong gloss is a metal's, which tints what it reflects.
        tint = mix(column(1, 1, 1), paints, 3 * gloss - 0.4)
        shaded = mix(shaded, tint * reflection, gloss + 0.25 * (1 - facing) ** 5)
    highlight = np.maximum(dot(mirrored, SUN), 0.5) ** 50
    colours[:, is_hit] = shaded + sun * highlight * np.minimum(6 * gloss, 0.8)
    return colours, is_hit


def photograph(pose: NDArray[np.float64], size: int) -> Image.Image:
    """Average a square of rays for each pixel. A small picture needs more, as it has more edges."""
    rays_across = 2 if size > 128 else 3
    n = size * rays_across
    steps = ((np.arange(n) + 0.5) / n * 2 - 1) * np.tan(FIELD_OF_VIEW / 2)
    x, y = np.meshgrid(steps, -steps)
    local = np.stack([x.ravel(), y.ravel(), -np.ones(n * n)])
    directions = unit(np.einsum("ij,jn->in", pose[:3, :3], local).astype(np.float32))
    samples = []
    # Pieces of this size stay in the cache.
    for piece in np.array_split(directions, max(1, n * n // 30_000), axis=1):
        colours, is_hit = trace(np.broadcast_to(column(*pose[:3, 3]), piece.shape), piece)
        linear = np.clip(colours, 0, 1)
        srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
        samples.append(np.vstack([srgb * is_hit, is_hit]))
    pixels = np.hstack(samples).reshape(4, size, rays_across, size, rays_across).mean(axis=(2, 4))
    pixels[:3] /= np.maximum(pixels[3], 1e-6)
    return Image.fromarray(np.rint(255 * pixels).astype(np.uint8).transpose(1, 2, 0))


def pose_at(azimuth: float, elevation: float) -> NDArray[np.float64]:
    """Return camera to world, for a camera that looks at the origin with z up."""
    level = np.cos(elevation)
    back = np.array([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)])
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    axes = np.column_stack([right, np.cross(back, right), back, CAMERA_DISTANCE * back])
    return np.vstack([axes, [0, 0, 0, 1]])


def write_scene(folder: str | Path, *, size: int = 400, n_views: int = 100) -> None:
    """Write `n_views` training pictures of `size` x `size` pixels, and an eighth more to test."""
    # Turning by the golden angle while rising spreads the cameras evenly over a dome.
    heights = np.linspace(0.08, 0.95, n_views)
    turns = np.linspace(-1, 2 * np.pi - 1, max(1, n_views // 8), endpoint=False)
    splits = {
        "train": [pose_at(2.39996 * i, np.arcsin(height)) for i, height in enumerate(heights)],
        "test": [pose_at(turn, 0.55) for turn in turns],
    }
    for split, poses in splits.items():
        Path(folder, split).mkdir(parents=True, exist_ok=True)
        frames = []
        with ThreadPoolExecutor(4) as pool:
            pictures = pool.map(photograph, poses, [size] * len(poses))
            for index, (pose, picture) in enumerate(zip(poses, pictures, strict=True)):
                name = f"{split}/r_{index}"
                picture.save(Path(folder, f"{name}.png"))
                frames.append({"file_path": name, "transform_matrix": pose.tolist()})
        described = {"camera_angle_x": FIELD_OF_VIEW, "frames": frames}
        Path(folder, f"transforms_{split}.json").write_text(json.dumps(described, indent=1))
