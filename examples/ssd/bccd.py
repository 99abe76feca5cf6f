"""The BCCD blood smears: loading, augmenting on the device, scoring and drawing."""

import contextlib
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor, nn
from torch.nn import functional

from pixvox import detect
from pixvox.torch import RandomFlip

from .model import INPUT_CHANNELS

SIZE = 300
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
COLOURS = "red", "blue", "green"


class Split(nn.Module):
    """All of a split's images and boxes. Boxes of no area pad each image's to the same number."""

    def __init__(self, folder: Path, name: str, limit: int | None = None) -> None:
        super().__init__()
        self.truth = json.loads((folder / "bccd_gt.json").read_bytes())
        self.records = [image for image in self.truth["images"] if image["split"] == name][:limit]
        with tarfile.open(folder / "bccd_images.tar") as archive:
            files = [archive.extractfile(record["file_name"]) for record in self.records]
            self.pictures = [Image.open(file).convert("RGB") for file in files]
        notes = [
            [note for note in self.truth["annotations"] if note["image_id"] == record["id"]]
            for record in self.records
        ]
        boxes = torch.zeros(len(notes), max(map(len, notes)), 4)
        labels = torch.zeros(boxes.shape[:2], dtype=torch.int64)
        for image, picture in enumerate(self.pictures):
            for row, note in enumerate(notes[image]):
                boxes[image, row] = torch.tensor(note["bbox"]) / torch.tensor(picture.size * 2)
                labels[image, row] = note["category_id"]
        boxes[..., 2:] += boxes[..., :2]
        pixels = np.stack([picture.resize((SIZE, SIZE)) for picture in self.pictures])
        standardize = np.diag([*1 / DEVIATION, 1])
        standardize[:3, 3] = -MEAN / DEVIATION
        self.register_buffer("pixels", torch.tensor(pixels) / 255)
        self.register_buffer("standardize", torch.tensor(standardize).float())
        self.register_buffer("boxes", boxes)
        self.register_buffer("labels", labels)

    def inputs(self, pixels: Tensor, matrix: Tensor, dtype: torch.dtype) -> Tensor:
        images = detect.transform_colors(pixels, matrix, dtype=dtype, channels=INPUT_CHANNELS)
        return images.permute(0, 3, 1, 2)

    def draw_batch(self, count: int, flip: RandomFlip, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """Return augmented images, boxes, labels and offsets, without waiting for the device."""
        device = self.pixels.device
        chosen = torch.randint(len(self.pixels), (count,), device=device)
        offsets = torch.arange(count + 1, device=device) * self.boxes.shape[1]
        images, boxes = random_crop(self.pixels[chosen].permute(0, 3, 1, 2), self.boxes[chosen])
        images, boxes = flip(images, boxes.flatten(0, 1), offsets)
        spread = 2 * torch.rand(4, count, device=device) - 1
        jitter = detect.color_matrix(
            1 + spread[0] / 8, 1 + spread[1] / 2, 1 + spread[2] / 2, 18 * spread[3]
        )
        matrices = (self.standardize[:, :, None] * jitter[:, None]).sum(2)
        images = self.inputs(images.permute(0, 2, 3, 1).contiguous(), matrices, dtype)
        return images, boxes, self.labels[chosen].flatten(), offsets

    def score(self, found: detect.Detections[Tensor]) -> tuple[float, float]:
        """Return COCO's mAP over IoUs from 0.5 to 0.95, and at 0.5."""
        results = [
            {
                "image_id": record["id"],
                "category_id": label,
                "score": score,
                "bbox": [x, y, right - x, bottom - y],
            }
            for image, record in enumerate(self.records)
            for (x, y, right, bottom), score, label in self.in_pixels(found, image)
        ]
        if not results:
            return 0.0, 0.0
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO()
            truth.dataset = self.truth
            truth.createIndex()
            scorer = COCOeval(truth, truth.loadRes(results), "bbox")
            scorer.params.imgIds = [record["id"] for record in self.records]
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
        return scorer.stats[0], scorer.stats[1]

    def draw(self, found: detect.Detections[Tensor], image: int) -> Image.Image:
        picture = self.pictures[image].copy()
        pen = ImageDraw.Draw(picture)
        names = {category["id"]: category["name"] for category in self.truth["categories"]}
        for box, score, label in self.in_pixels(found, image):
            if score > 0.5:
                pen.rectangle(box, outline=COLOURS[label - 1], width=2)
                pen.text(
                    (box[0] + 4, box[1] + 2), f"{names[label]} {score:.2f}", COLOURS[label - 1]
                )
        return picture

    def in_pixels(
        self, found: detect.Detections[Tensor], image: int
    ) -> list[tuple[list[float], float, int]]:
        boxes = found.boxes[image].cpu() * torch.tensor(self.pictures[image].size * 2)
        parts = boxes, found.scores[image], found.labels[image]
        return list(zip(*[part[: found.counts[image]].tolist() for part in parts], strict=True))


def random_crop(images: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Enlarge a part of each image. A box whose centre is left out loses its area."""
    size = 0.6 + 0.4 * torch.rand(len(images), 1, 2, device=images.device)
    corner = (1 - size) * torch.rand_like(size)
    centres = ((torch.arange(SIZE, device=images.device) + 0.5) / SIZE)[:, None]
    x, y = (2 * (corner + size * centres) - 1).unbind(2)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), 3)
    images = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    boxes = (boxes - corner.repeat(1, 1, 2)) / size.repeat(1, 1, 2)
    is_inside = ((boxes[..., :2] + boxes[..., 2:] - 1).abs() < 1).all(2, keepdim=True)
    return images, boxes.clamp(0, 1) * is_inside
