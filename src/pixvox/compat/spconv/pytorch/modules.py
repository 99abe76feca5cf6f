"""The marker of sparse modules, the sequence, and the small layers."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from pixvox.compat.spconv.pytorch.core import SparseConvTensor
from pixvox.errors import ArgumentError
from pixvox.torch.layer_tools import is_plain_eager, is_plain_layer, is_unhooked, normalize_rows


class SparseModule(nn.Module):
    """A module that `SparseSequential` gives the sparse tensor itself, not just its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


class _OnEitherTensor(nn.Module):
    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnEitherTensor, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`, for sparse and plain tensors."""

    def forward(self, input: Any) -> Any:
        if type(self) is SparseBatchNorm and is_plain_eager():
            is_sparse = isinstance(input, SparseConvTensor)
            features = normalize_rows(self, input.features if is_sparse else input, False)
            if features is not None:
                return input.replace_feature(features) if is_sparse else features
        return super().forward(input)


class SparseReLU(_OnEitherTensor, nn.ReLU):
    """`torch.nn.ReLU`, for sparse and plain tensors."""


class SparseIdentity(_OnEitherTensor, nn.Identity):
    """`torch.nn.Identity`, for sparse and plain tensors."""


_SPARSE_MODULES = SparseModule, SparseBatchNorm, SparseReLU


def is_spconv_module(module: object) -> bool:
    """Tell whether a module takes the sparse tensor itself."""
    return isinstance(module, _SPARSE_MODULES)


def _is_plain(module: Any, kind: type[nn.Module], sparse_kind: type[nn.Module]) -> bool:
    return is_unhooked(module) if type(module) is sparse_kind else is_plain_layer(module, kind)


class SparseSequential(SparseModule):
    """Runs modules in turn: those given, one `OrderedDict` of them, or keywords.

    A plain PyTorch module is applied to the features of a sparse tensor.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if is_named else enumerate(args):
            self.add_module(str(name), module)
        for name, module in kwargs.items():
            self.add(module, name)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, idx: int) -> Any:
        if not -len(self) <= idx < len(self):
            raise IndexError(f"the index is {idx}; expected one of {len(self)} modules")
        return [*self][idx]

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Append a module, by default under its position."""
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ArgumentError(f"the name {name!r} is taken; expected a new one")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        # PyTorch 2.11 cannot trace the unpacking of a module.
        modules: list[Any] = list(self._modules.values())
        was_fused = False
        for module, following in zip(modules, [*modules[1:], None], strict=False):
            if was_fused:
                was_fused = False
                continue
            is_sparse = isinstance(input, SparseConvTensor)
            if (
                is_sparse
                and isinstance(module, nn.BatchNorm1d)
                and is_plain_eager()
                and _is_plain(module, nn.BatchNorm1d, SparseBatchNorm)
            ):
                # Without hooks, nobody can see what passes from the norm to a ReLU.
                rectifies = _is_plain(following, nn.ReLU, SparseReLU)
                features = normalize_rows(module, input.features, rectifies)
                if features is not None:
                    input, was_fused = input.replace_feature(features), rectifies
                    continue
            if is_sparse and not isinstance(module, _SPARSE_MODULES):
                input = input.replace_feature(module(input.features))
            else:
                input = module(input)
        return input


class ToDense(SparseModule):
    """Gives ``(batch, channels, axes...)``."""

    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    """Clears a tensor's `grid`."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x
