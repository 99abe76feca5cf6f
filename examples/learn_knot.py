"""Learn a knot's signed distance, and draw the field as it learns. This makes the README's picture.

python examples/learn_knot.py --output docs/knot.png
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from drawing import save_side_by_side
from pixvox.fields import EMA, L1, MLP, Adam, ExponentialDecay, Field, HashGrid, Trainer

Floats = NDArray[np.float32]
BATCH = 8192
THICKNESS = 0.045


def knot(angle: NDArray[np.float64]) -> NDArray[np.float64]:
    """A curve that goes twice round a torus, and five times through it."""
    radius = 0.29 + 0.11 * np.cos(5 * angle)
    axes = radius * np.cos(2 * angle), radius * np.sin(2 * angle), 0.11 * np.sin(5 * angle)
    return 0.5 + np.stack(axes, axis=1)


def batch(rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Half the points are anywhere, and half near the knot."""
    near = knot(rng.uniform(0, 2 * np.pi, BATCH // 2)) + rng.normal(0, THICKNESS, (BATCH // 2, 3))
    points = np.vstack([near, rng.random(near.shape)]).astype(np.float32)
    curve = knot(np.linspace(0, 2 * np.pi, 1500)).astype(np.float32)
    nearest = curve[(np.square(curve).sum(1) / 2 - points @ curve.T).argmin(1)]
    return points, np.linalg.norm(points - nearest, axis=1, keepdims=True) - np.float32(THICKNESS)


def portrait(field: Field, title: str) -> Image.Image:
    with tempfile.TemporaryDirectory() as folder:
        model, drawn = Path(folder, "knot.safetensors"), Path(folder, "knot.png")
        field.save(model)
        render = [sys.executable, "-m", "pixvox", "render", model, "-o", drawn, "--size", "720x720"]
        subprocess.run(render, check=True, stdout=subprocess.DEVNULL)
        picture = Image.open(drawn).crop((70, 60, 650, 660)).reduce(2)
    ImageDraw.Draw(picture).text((8, 6), title, "black", font_size=16)
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, nargs="+", default=[42, 50, 600], help="to draw at")
    parser.add_argument("--output", default="knot.png")
    options = parser.parse_args()

    grid = HashGrid(n_levels=5, base_resolution=6, per_level_scale=1.6, log2_hashmap_size=16)
    field = Field(
        3, 1, encoding=grid, network=MLP(n_neurons=64, n_hidden_layers=2, activation="Squareplus")
    )
    adam = Adam(learning_rate=3e-3, beta2=0.99, epsilon=1e-15)
    decaying = ExponentialDecay(nested=adam, decay_start=200, decay_interval=100, decay_base=0.5)
    trainer = Trainer(field, loss=L1(), optimizer=EMA(nested=decaying, decay=0.9))
    rng, pictures = np.random.default_rng(0), []
    for step in range(1, max(options.steps) + 1):
        trainer.step(*batch(rng))
        if step in options.steps:
            pictures.append(portrait(field, f"{step:,} steps"))
    save_side_by_side(pictures, options.output)


if __name__ == "__main__":
    main()
