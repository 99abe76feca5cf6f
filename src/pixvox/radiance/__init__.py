"""Radiance fields from posed photographs."""

from pixvox.radiance._bounds import Bounds
from pixvox.radiance._camera import Camera
from pixvox.radiance._field import RadianceField
from pixvox.radiance._scene import Scene, load_cameras, load_scene
from pixvox.radiance._trainer import Trainer, fit
from pixvox.radiance._view import View

__all__ = [
    "Bounds",
    "Camera",
    "RadianceField",
    "Scene",
    "Trainer",
    "View",
    "fit",
    "load_cameras",
    "load_scene",
]
