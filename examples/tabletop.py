"""Photograph a still life, fit a radiance field to the pictures, and draw it from new places.

python examples/tabletop.py --size 320 --output docs/tabletop.png
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import pixvox
from drawing import save_side_by_side
from pixvox import radiance
from still_life import write_scene


def to_picture(rgba: NDArray[np.float32]) -> Image.Image:
    return Image.fromarray(np.rint(255 * rgba).astype(np.uint8))


def panel(picture: Image.Image, side: int, title: str) -> Image.Image:
    over_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    titled = over_white.convert("RGB").resize((side, side))
    ImageDraw.Draw(titled).text((8, 6), title, "black", font_size=16)
    return titled


def main() -> None:
    has_gpu = pixvox.device_count() > 0
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=400 if has_gpu else 128, help="in pixels")
    parser.add_argument("--views", type=int, default=100 if has_gpu else 48, help="to train on")
    parser.add_argument("--steps", type=int, default=None if has_gpu else 1000)
    parser.add_argument("--scene", type=Path, help="keep the scene in this new or empty folder")
    parser.add_argument("--output", default="tabletop.png")
    parser.add_argument("--orbit", default="tabletop.webp")
    options = parser.parse_args()
    if options.scene and any(options.scene.glob("*")):
        parser.error(f"{options.scene} is not empty")

    print(f"ray-tracing {options.views} views of {options.size}x{options.size}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.scene or temporary
        write_scene(folder, size=options.size, n_views=options.views)
        scene = radiance.load_scene(folder)

    start = time.perf_counter()
    field = radiance.fit(scene, steps=options.steps)
    print(f"fitted in {time.perf_counter() - start:.1f} s on {field.device}")
    print(f"PSNR of the held-out views: {field.psnr(scene.held_out):.2f} dB")

    view, side = scene.held_out[0], max(options.size, 256)
    close_up = radiance.Camera.looking_at(
        (2.1, -1.7, 0.7), (0, 0, 0.1), up=(0, 0, 1), width=side, height=side, field_of_view=38
    )
    panels = [
        panel(Image.fromarray(view.pixels), side, "A held-out photograph"),
        panel(to_picture(field.render(view.camera)), side, "The field, from there"),
        panel(to_picture(field.render(close_up)), side, "Closer than any photograph"),
    ]
    save_side_by_side(panels, options.output)

    first, *others = (to_picture(field.render(camera)) for camera in field.orbit())
    first.save(options.orbit, save_all=True, append_images=others, duration=50, loop=0)
    print(f"wrote {options.orbit}")


if __name__ == "__main__":
    main()
