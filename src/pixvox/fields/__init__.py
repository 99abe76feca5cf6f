"""Neural fields: input encodings, fused networks, losses, optimizers and a trainer."""

from pixvox.fields._config import Config
from pixvox.fields._encodings import (
    NRC,
    Composite,
    DenseGrid,
    Empty,
    Encoding,
    Frequency,
    HashGrid,
    Identity,
    OneBlob,
    Part,
    SphericalHarmonics,
    TiledGrid,
    TriangleWave,
)
from pixvox.fields._field import Field, Gradients
from pixvox.fields._losses import (
    L1,
    L2,
    CrossEntropy,
    Loss,
    Mape,
    RelativeL1,
    RelativeL2,
    RelativeL2Luminance,
    Smape,
    Variance,
)
from pixvox.fields._networks import MLP
from pixvox.fields._optimizers import Adam, Optimizer
from pixvox.fields._trainer import Trainer

__all__ = [
    "L1",
    "L2",
    "MLP",
    "NRC",
    "Adam",
    "Composite",
    "Config",
    "CrossEntropy",
    "DenseGrid",
    "Empty",
    "Encoding",
    "Field",
    "Frequency",
    "Gradients",
    "HashGrid",
    "Identity",
    "Loss",
    "Mape",
    "OneBlob",
    "Optimizer",
    "Part",
    "RelativeL1",
    "RelativeL2",
    "RelativeL2Luminance",
    "Smape",
    "SphericalHarmonics",
    "TiledGrid",
    "Trainer",
    "TriangleWave",
    "Variance",
]
