"""Pictures of coloured points, for the examples."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw


def view(
    points: NDArray[np.floating],
    colours: NDArray[np.floating],
    low: float,
    high: float,
    size: int,
    dot: int,
    title: str,
) -> Image.Image:
    """Look down the third axis at the square from `low` to `high`. Colours are RGB from 0 to 1."""
    picture = Image.new("RGB", (size, size), "white")
    pen = ImageDraw.Draw(picture)
    order = np.argsort(points[:, 2], kind="stable")
    pixels = ((points[order, :2] - low) / (high - low) * size).astype(int)
    for (x, y), colour in zip(
        pixels.tolist(), (255 * colours[order]).astype(int).tolist(), strict=True
    ):
        pen.rectangle((x, size - y - dot, x + dot - 1, size - y - 1), tuple(colour))
    pen.text((8, 6), title, "black", font_size=18)
    return picture


def save_side_by_side(pictures: list[Image.Image], path: str) -> None:
    Image.fromarray(np.hstack(pictures)).save(path)
    print(f"wrote {path}")
