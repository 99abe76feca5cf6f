"""tiny-cuda-nn's PyTorch modules."""

import gc
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pixvox.compat.tinycudann import _C
from pixvox.compat.tinycudann._C import rtc_set_cache_dir, supports_jit_fusion
from pixvox.errors import ArgumentError, PixvoxError
from pixvox.fields import _checkpoint as checkpoints
from pixvox.torch._modules import evaluate

__all__ = [
    "_C",
    "Encoding",
    "Module",
    "Network",
    "NetworkWithInputEncoding",
    "_module_function",
    "_torch_precision",
    "free_temporary_memory",
    "rtc_set_cache_dir",
    "supports_jit_fusion",
]

_HOW_TO_SWITCH_RULE = "Set PIXVOX_INDEX_RULE to legacy for 1.x, or to current for 2.0."
_RULE_KEY = "pixvox_index_rule"

_torch_precision = _C.torch_precision


def free_temporary_memory() -> None:
    gc.collect()
    _C.free_temporary_memory()


def _evaluate(description: str, x: Tensor, params: Tensor) -> Tensor:
    if isinstance(x, Tensor) and x.device != params.device:
        warnings.warn(f"the input is on {x.device}, and is moved to {params.device}", stacklevel=2)
        x = x.to(params.device)
    try:
        return evaluate(description, x, params, is_strict=False)
    except PixvoxError as error:
        raise _C.NativeError(str(error)) from None


class _module_function:
    @staticmethod
    def apply(
        native_tcnn_module: _C.Module, input: Tensor, params: Tensor, loss_scale: float
    ) -> Tensor:
        """Return the padded outputs. No gradient here needs the loss scale."""
        return _evaluate(native_tcnn_module._padded, input, params)


class Module(torch.nn.Module):
    n_input_dims: int
    n_output_dims: int

    def __init__(self, seed: int = 1337) -> None:
        super().__init__()
        self.native_tcnn_module = self._native_tcnn_module()
        self.dtype = _torch_precision(self.native_tcnn_module.param_precision())
        self.seed = seed
        self.params = torch.nn.Parameter(self.native_tcnn_module.initial_params(seed))
        self.loss_scale = _C.default_loss_scale(self.native_tcnn_module.param_precision())

    def _native_tcnn_module(self) -> _C.Module:
        raise NotImplementedError

    @property
    def jit_fusion(self) -> bool:
        """Kept for those who set it. Every call takes the fastest path anyway."""
        return self.native_tcnn_module.jit_fusion

    @jit_fusion.setter
    def jit_fusion(self, wanted: bool) -> None:
        self.native_tcnn_module.jit_fusion = bool(wanted)

    def forward(self, x: Tensor) -> Tensor:
        return _evaluate(self.native_tcnn_module._unpadded, x, self.params)

    def extra_repr(self) -> str:
        return (
            f"n_input_dims={self.n_input_dims}, n_output_dims={self.n_output_dims}, "
            f"seed={self.seed}, dtype={self.dtype}, "
            f"hyperparams={self.native_tcnn_module.hyperparams()}"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key != "native_tcnn_module"}
        return state | {_RULE_KEY: checkpoints.index_rule_of(self.native_tcnn_module._encoding)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != _RULE_KEY})  # type: ignore[no-untyped-call]
        self.native_tcnn_module = self._native_tcnn_module()
        with _C.native_errors():
            self.params.data = self._fitted("params", self.params.data, state.get(_RULE_KEY))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # Beside the state's keys, where tiny-cuda-nn does not look.
        own_metadata = getattr(destination, "_metadata", {}).get(prefix[:-1], {})
        own_metadata[_RULE_KEY] = checkpoints.index_rule_of(self.native_tcnn_module._encoding)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *others: Any
    ) -> None:
        key = f"{prefix}params"
        if isinstance(state_dict.get(key), Tensor) and state_dict[key].ndim == 1:
            try:
                state_dict[key] = self._fitted(key, state_dict[key], local_metadata.get(_RULE_KEY))
            except ArgumentError as error:
                error_messages = others[-1]
                error_messages.append(f"size mismatch: {error}")
                return
            if state_dict[key].shape != self.params.shape:
                self.params.data = self.params.new_empty(state_dict[key].shape)
                self.params.grad = None
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *others)

    def _fitted(self, name: str, stored: Tensor, rule: str | None) -> Tensor:
        """Take on the layout and rule of stored parameters, and return them as this needs them."""
        native = self.native_tcnn_module
        layout = checkpoints.layout_of(
            len(stored),
            name,
            self.n_input_dims,
            native._encoding,
            native._network,
            self.n_output_dims,
        )
        checkpoints.tell_of_resolutions(layout, native._encoding)
        if rule is None:
            checkpoints.tell_of_index_rule(self.n_input_dims, layout.encoding, _HOW_TO_SWITCH_RULE)
        native._encoding = layout.encoding
        native._set_grid_options(**{"index_rule": rule} if rule else {})
        if len(stored) == native.n_params():
            return stored
        return torch.from_numpy(layout.widened(stored.detach().float().cpu().numpy())).to(
            stored.device
        )


class NetworkWithInputEncoding(Module):
    """An encoding joined to a network: ``[B, n_input_dims]`` to float16 ``[B, n_output_dims]``."""

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        encoding_config: Mapping[str, Any],
        network_config: Mapping[str, Any],
        seed: int = 1337,
    ) -> None:
        self.n_input_dims, self.n_output_dims = n_input_dims, n_output_dims
        self.encoding_config, self.network_config = encoding_config, network_config
        super().__init__(seed)

    def _native_tcnn_module(self) -> _C.Module:
        return _C.create_network_with_input_encoding(
            self.n_input_dims, self.n_output_dims, self.encoding_config, self.network_config
        )


class Network(Module):
    """A network: ``[B, n_input_dims]`` to float16 ``[B, n_output_dims]``."""

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        network_config: Mapping[str, Any],
        seed: int = 1337,
    ) -> None:
        self.n_input_dims, self.n_output_dims = n_input_dims, n_output_dims
        self.network_config = network_config
        super().__init__(seed)

    def _native_tcnn_module(self) -> _C.Module:
        return _C.create_network(self.n_input_dims, self.n_output_dims, self.network_config)


class Encoding(Module):
    """An encoding: ``[B, n_input_dims]`` to ``[B, n_output_dims]`` in `dtype`, float16 for None."""

    def __init__(
        self,
        n_input_dims: int,
        encoding_config: Mapping[str, Any],
        seed: int = 1337,
        dtype: torch.dtype | None = None,
    ) -> None:
        if dtype not in (None, torch.float16, torch.float32):
            raise ArgumentError(
                f"dtype is {dtype!r}; expected None, torch.float16 or torch.float32"
            )
        self.n_input_dims, self.encoding_config = n_input_dims, encoding_config
        self.precision = _C.Precision.Fp32 if dtype == torch.float32 else _C.Precision.Fp16
        super().__init__(seed)
        self.n_output_dims = self.native_tcnn_module.n_output_dims()

    def _native_tcnn_module(self) -> _C.Module:
        return _C.create_encoding(self.n_input_dims, self.encoding_config, self.precision)
