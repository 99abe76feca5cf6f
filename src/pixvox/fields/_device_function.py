"""A model as a CUDA function, for use inside someone else's kernel."""

import re

from pixvox import _core, _jit
from pixvox.errors import ArgumentError, ConfigError

_TEMPLATE = """#include "cuda/fields/device_function.cuh"
namespace pixvox::fields::{name}_model {{
{model}}}

// All 32 lanes of a warp must call this together, each with its own sample, and blockDim.x must be
// a multiple of 32. `params` are f16, and aligned to 4 bytes.
__device__ inline void {name}(const void* params, const float (&inputs)[{n_inputs}],
    float (&outputs)[{n_outputs}]) {{
  pixvox::fields::evaluate_in_warp<pixvox::fields::{name}_model::Model>(params, inputs, outputs);
}}
"""


def device_function(model: _core.Model, name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise ArgumentError(f"name is {name!r}; expected a C identifier of at most 64 characters")
    source = model.device_function_source()
    if not source:
        raise ConfigError(
            "a device function needs a fused network: 16, 32, 64, 128 or 256 neurons, a hidden "
            "layer, no bias, the default sharpness and at most 256 outputs"
        )
    dims = {"n_inputs": model.n_input_dims, "n_outputs": model.n_output_dims}
    return _jit.with_headers(_TEMPLATE.format(name=name, model=source, **dims), marks_lines=False)
