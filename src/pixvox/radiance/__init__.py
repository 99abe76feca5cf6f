"""Radiance fields from posed photographs."""

from pixvox.radiance._bounds import Bounds
from pixvox.radiance._camera import Camera
from pixvox.radiance._scene import Scene, load_cameras, load_scene
from pixvox.radiance._view import View

__all__ = [
    "Bounds",
    "Camera",
    "Scene",
    "View",
    "load_cameras",
    "load_scene",
]
