"""Poses and scene files, made without pixvox."""

import json

import numpy as np
from PIL import Image


def pose_towards(eye, target=(0, 0, 0)):
    back = np.subtract(eye, target) / np.linalg.norm(np.subtract(eye, target))
    right = np.cross([0, 0, 1], back) / np.hypot(*back[:2])
    return np.vstack([np.column_stack([right, np.cross(back, right), back, eye]), [0, 0, 0, 1]])


def dome(n, distance=4.0):
    turns, heights = 2.4 * np.arange(n), np.linspace(0.05, 0.9, n)
    rings = np.sqrt(1 - heights**2)
    eyes = distance * np.column_stack([rings * np.cos(turns), rings * np.sin(turns), heights])
    return [pose_towards(eye) for eye in eyes]


def write_images(folder, names, size=(16, 12)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (10, 20, 30)).save(folder / name)


def write_transforms(path, names, poses=None, frame=None, **members):
    """`frame` holds further members for the last frame."""
    frames = [
        {"file_path": name, "transform_matrix": pose.tolist()}
        for name, pose in zip(names, poses or dome(len(names)), strict=True)
    ]
    frames[-1] |= frame or {}
    path.write_text(json.dumps(members | {"frames": frames}))
    return path


def names_of(views):
    return [view.camera.name for view in views]
