"""Neural fields: input encodings, fused networks, losses, an optimizer and a trainer."""

from pixvox.fields._components import (
    L2,
    MLP,
    Adam,
    DenseGrid,
    Encoding,
    HashGrid,
    Identity,
    Loss,
    Optimizer,
    RelativeL2,
    TiledGrid,
)
from pixvox.fields._config import Config
from pixvox.fields._field import Field, Gradients
from pixvox.fields._trainer import Trainer

__all__ = [
    "L2",
    "MLP",
    "Adam",
    "Config",
    "DenseGrid",
    "Encoding",
    "Field",
    "Gradients",
    "HashGrid",
    "Identity",
    "Loss",
    "Optimizer",
    "RelativeL2",
    "TiledGrid",
    "Trainer",
]
