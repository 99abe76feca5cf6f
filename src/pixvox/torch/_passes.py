"""A model's passes on tensors, with no autograd."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pixvox import _core
from pixvox.fields._checkpoint import with_grid_options
from pixvox.fields._config import as_component
from pixvox.fields._encodings import Encoding
from pixvox.fields._index_rule import rules_differ
from pixvox.fields._native import build_model
from pixvox.fields._networks import MLP
from pixvox.torch._precision import dtype_name

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
# Our own cast costs the host less than PyTorch's, and the GPU more.
_MAX_PARAMS_TO_ROUND = 1 << 18


def describe(
    n_input_dims: int,
    encoding: Encoding,
    network: MLP | None,
    n_output_dims: int,
    precision: torch.dtype,
    output_dtype: torch.dtype,
    jit_fusion: bool | None = None,
) -> str:
    """Return the text that `passes_of` takes. As text, a model can be an operator's argument."""
    model = build_model(n_input_dims, encoding, network, n_output_dims)
    model.jit_fusion = jit_fusion
    return json.dumps(
        {
            "dims": [model.n_input_dims, model.n_output_dims],
            "encoding": encoding.to_json(),
            "network": network and network.to_json(),
            "dtypes": [dtype_name(precision), dtype_name(output_dtype)],
            "jit_fusion": model.jit_fusion,
        }
    )


def with_index_rule(description: str, rule: str) -> str:
    encoding = with_grid_options(passes_of(description).encoding, index_rule=rule)
    return json.dumps(json.loads(description) | {"encoding": encoding.to_json()})


class Passes:
    """Runs a model's kernels without recording autograd. An unwanted gradient is None."""

    def __init__(self, description: dict[str, Any]) -> None:
        n_inputs, n_outputs = description["dims"]
        network = description["network"] and as_component("network", description["network"])
        self.encoding: Encoding = as_component("encoding", description["encoding"])
        self.model: _core.Model = build_model(n_inputs, self.encoding, network, n_outputs)
        self.rules_differ = rules_differ(n_inputs, self.encoding)
        self.model.jit_fusion = description["jit_fusion"]
        self.precision, self.output_dtype = (getattr(torch, n) for n in description["dtypes"])
        self._precision_name, self._output_name = description["dtypes"]
        self._is_large = self.model.n_params > _MAX_PARAMS_TO_ROUND

    def working(self, params: Tensor) -> Tensor:
        return params.to(dtype=self.precision if params.is_cuda else torch.float32)

    def infer(self, x: Tensor, params: Tensor, max_level: Tensor | None) -> Tensor:
        if self._is_large or params.dtype is not torch.float32:
            params = self.working(params)
        return self.model.forward(
            x, params, True, self._output_name, max_level, False, self._precision_name
        )[0]

    def forward(
        self, x: Tensor, working: Tensor, max_level: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the values, and a context for `backward`."""
        return self.model.forward(x, working, True, self._output_name, max_level, True)

    def backward(
        self,
        x: Tensor,
        working: Tensor,
        max_level: Tensor | None,
        gradient: Tensor,
        wants_x: bool,
        wants_params: bool,
        context: Tensor | None = None,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the gradients of x and of the parameters."""
        of_params, of_x = self.model.backward(
            x,
            working,
            gradient,
            wants_params,
            wants_x,
            max_level,
            context,
            torch.are_deterministic_algorithms_enabled(),
        )
        return of_x, of_params

    def second_order(
        self,
        x: Tensor,
        working: Tensor,
        max_level: Tensor | None,
        gradient: Tensor,
        direction: Tensor,
        extra: Tensor | None,
        wants_x: bool,
        wants_params: bool,
        wants_gradient: bool,
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """Return the gradients of x, of the parameters and of `gradient`."""
        of_gradient, of_params, of_x = self.model.second_order(
            x,
            working,
            gradient,
            direction,
            extra,
            wants_gradient,
            wants_params,
            wants_x,
            max_level,
            torch.are_deterministic_algorithms_enabled(),
        )
        return of_x, of_params, of_gradient

    def higher_order(
        self,
        x: Tensor,
        working: Tensor,
        max_level: Tensor | None,
        gradient: Tensor,
        directions: Sequence[Tensor | None],
        wants_x: bool,
        wants_params: bool,
        wants_gradient: bool,
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """Like `second_order`, along one or two directions: each x's part, then the parameters'."""
        of_gradient, of_params, of_x = self.model.higher_order(
            x,
            working,
            gradient,
            list(zip(directions[::2], directions[1::2], strict=True)),
            wants_gradient,
            wants_params,
            wants_x,
            max_level,
            torch.are_deterministic_algorithms_enabled(),
        )
        return of_x, of_params, of_gradient

    def one_hot(self, x: Tensor, output: int) -> Tensor:
        gradient = x.new_zeros((*x.shape[:-1], self.model.n_output_dims), dtype=torch.float32)
        gradient[..., output] = 1
        return gradient


@functools.lru_cache(maxsize=256)
def passes_of(description: str) -> Passes:
    return Passes(json.loads(description))
