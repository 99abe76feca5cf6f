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
from pixvox.fields._optimizers import (
    EMA,
    SGD,
    Adam,
    Average,
    Batched,
    CompositeOptimizer,
    ExponentialDecay,
    Lookahead,
    Novograd,
    Optimizer,
    Share,
)
from pixvox.fields._trainer import Trainer

from pixvox._core import Context, Module
from pixvox._jit import rtc_set_cache_dir, rtc_set_include_dir, supports_jit_fusion
from pixvox.fields._custom import CustomEncoding, CustomLoss
from pixvox.fields._formula import Term
from pixvox.fields._instant_ngp import InstantNgp, load_instant_ngp
from pixvox.fields._module import batch_size_granularity, create_encoding, create_network, create_network_with_input_encoding, default_loss_scale, has_networks, preferred_precision
from pixvox.fields._networks import Precision
from pixvox.fields._optimizer_state import OptimizerState
from pixvox.fields._optimizers import Shampoo
from pixvox.fields._registry import otypes, register_encoding, register_loss

__all__ = [
    "EMA",
    "L1",
    "L2",
    "MLP",
    "NRC",
    "SGD",
    "Adam",
    "Average",
    "Batched",
    "Composite",
    "CompositeOptimizer",
    "Config",
    "CrossEntropy",
    "DenseGrid",
    "Empty",
    "Encoding",
    "ExponentialDecay",
    "Field",
    "Frequency",
    "Gradients",
    "HashGrid",
    "Identity",
    "Lookahead",
    "Loss",
    "Mape",
    "Novograd",
    "OneBlob",
    "Optimizer",
    "Part",
    "RelativeL1",
    "RelativeL2",
    "RelativeL2Luminance",
    "Share",
    "Smape",
    "SphericalHarmonics",
    "TiledGrid",
    "Trainer",
    "TriangleWave",
    "Variance",
"Context","Module","rtc_set_cache_dir","rtc_set_include_dir","supports_jit_fusion","CustomEncoding","CustomLoss","Term","InstantNgp","load_instant_ngp","batch_size_granularity","create_encoding","create_network","create_network_with_input_encoding","default_loss_scale","has_networks","preferred_precision","Precision","OptimizerState","Shampoo","otypes","register_encoding","register_loss",]
