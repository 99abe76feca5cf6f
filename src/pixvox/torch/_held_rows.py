"""Features that no caller has seen yet, so that a batch norm of them can wait for what follows.

Work that waits is right only if its operands do not change meanwhile, and PyTorch does not report
every change. So a batch norm records its statistics at once, with a copy of its parameters, and
waits only on `HeldRows`, which finish all such work before they give their tensor to anyone.
"""

import contextlib
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from pixvox._core import RowMap
from pixvox.sparse._operations import Rectified
from pixvox.torch._compilation import is_compiling
from pixvox.torch._plain_calls import is_plain_eager
from pixvox.torch._row_norm import (
    Measured,
    measure_rows,
    normalize_measured,
    normalize_rows,
    rectified_again,
)
from pixvox.torch._sparse_convolution import convolve_rows

# Layers that once waited in vain. From then on they finish at once, which gives the same bits.
_impatient_norms: weakref.WeakSet[nn.Module] = weakref.WeakSet()
# Layers whose last result went straight to a ReLU. They compute that ahead, to the same bits.
_rectified_norms: weakref.WeakSet[nn.Module] = weakref.WeakSet()
# Making features again costs the host and the GPU a launch, so smaller ones are saved instead.
LEAST_BYTES_TO_RECOMPUTE = 8 << 20


def can_hold_rows() -> bool:
    """Whether `HeldRows` may be used now, while autograd records. Ask `is_plain_eager` first."""
    return torch.is_grad_enabled() and not torch.is_inference_mode_enabled()


def _stream_beside(features: Tensor) -> tuple[int, int, int] | None:
    """What `torch.cuda.current_stream` makes its result from, without the cost of that object."""
    internals: Any = torch._C
    return internals._cuda_getCurrentStream(features.get_device()) if features.is_cuda else None


class _Postponed:
    """Work on a batch norm's input, which `finish` does before anyone can change that."""

    __slots__ = "__weakref__", "norm", "stream"
    norm: nn.Module
    stream: tuple[int, int, int] | None

    def finish(self) -> None:
        raise NotImplementedError

    def run_late(self, work: Callable[[], Tensor], is_as_before: bool) -> Tensor:
        _impatient_norms.add(self.norm)

        def on_own_stream() -> Tensor:
            if self.stream is None:
                return work()
            number, index, kind = self.stream
            stream = torch.cuda.Stream(stream_id=number, device_index=index, device_type=kind)
            with torch.cuda.stream(stream):
                result = work()
            # Other streams that have waited for this one since the layer's call did not wait for
            # this work. It happens once for a layer, so the host can afford to.
            stream.synchronize()
            return result

        if is_as_before:
            return on_own_stream()
        # PyTorch keeps its modes and hooks for each thread, and a new one has the plain ones.
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(on_own_stream).result()


class _WaitingNorm(_Postponed):
    """A batch norm that has its statistics, and perhaps a residual, but no result yet."""

    __slots__ = "measured", "reader_lists", "residual", "result"

    def __init__(self, norm: nn.Module, measured: Measured, inputs_readers: list[Any]) -> None:
        self.norm, self.measured = norm, measured
        # The readers of each operand, for a `_Recipe` to join. Empty if one would not pay.
        is_large = measured.features.nbytes >= LEAST_BYTES_TO_RECOMPUTE
        self.reader_lists = [inputs_readers] if is_large else []
        self.stream = _stream_beside(measured.features)
        self.residual: Tensor | None = None
        self.result: Tensor | None = None

    def frozen_since(self) -> list[Tensor]:
        parameters = self.measured.weight, self.measured.bias
        return [each for each in parameters if each is not None and not each.requires_grad]

    def can_go_on(self) -> bool:
        """Whether what is asked now would be recorded and ordered just as the norm itself.

        Ask `is_plain_eager` first.
        """
        return (
            self.result is None
            and can_hold_rows()
            and self.stream == _stream_beside(self.measured.features)
            and not self.frozen_since()
        )

    def finish(self) -> None:
        if self.result is not None:
            return
        with contextlib.ExitStack() as cleanup:
            for parameter in self.frozen_since():
                cleanup.callback(parameter.requires_grad_(True).requires_grad_, False)
            self.result = self.run_late(
                lambda: normalize_measured(self.measured, self.residual, False),
                is_plain_eager() and can_hold_rows(),
            )


class _Recipe(_Postponed):
    """Makes a rectified batch norm's result again, from what the backward pass keeps anyway."""

    __slots__ = ("source",)

    def __init__(self, waiting: _WaitingNorm) -> None:
        self.norm, self.stream = waiting.norm, waiting.stream
        measured = waiting.measured
        self.source: Any = Rectified(measured.features, measured.statistics, waiting.residual)

    def make(self) -> Rectified | Tensor:
        source: Rectified | Tensor = self.source
        return source

    def finish(self) -> None:
        # This drops the operands. A change in place could make one descend from the node that
        # holds this recipe.
        if type(operands := self.source) is Rectified:
            self.source = self.run_late(lambda: rectified_again(*operands), is_plain_eager())


class HeldRows:
    """A layer's features, ``(rows, channels)``, until somebody asks for the tensor itself.

    A drop-in keeps one in place of a result's features, while `can_hold_rows`. Only `hand_out` may
    be used once `is_handed_out`. Every method gives the bits and the gradients that
    `normalize_rows`, ``+=`` and an in-place ReLU would have given one after another.
    """

    __slots__ = "_features", "_is_saved", "_readers", "_recipe", "_waiting", "is_handed_out"

    def __init__(self, features: Tensor | None) -> None:
        # None while `_waiting` is set.
        self._features: Any = features
        self._waiting: _WaitingNorm | None = None
        self._recipe: _Recipe | None = None
        # Weak, so that a result that nobody can read any more is never computed.
        self._readers: list[weakref.ref[_Postponed]] = []
        self._is_saved = self.is_handed_out = False

    def read(self) -> Tensor:
        """Return the features to a layer that neither changes them nor passes them on."""
        if self._waiting is not None:
            self._waiting.finish()
            self._features, self._waiting = self._waiting.result, None
        features: Tensor = self._features
        return features

    def _prepare_for_change(self) -> None:
        if is_compiling():
            from pixvox.torch import _graph

            reason = "a drop-in's tensors cannot be traced"
            _graph.outside_graph(HeldRows._prepare_for_change, (self,), {}, reason)
            return
        self.read()
        for reference in self._readers:
            if (reader := reference()) is not None:
                reader.finish()
        self._readers.clear()

    def hand_out(self) -> Tensor:
        """Return the features for any use."""
        if self._waiting is not None or self._readers:
            self._prepare_for_change()
        self.is_handed_out, self._recipe = True, None
        features: Tensor = self._features
        return features

    def normalized(self, norm: nn.BatchNorm1d) -> "HeldRows | None":
        """As `normalize_rows`, but in training only the statistics are computed yet."""
        features = self.read()
        is_captured = features.is_cuda and torch.cuda.is_current_stream_capturing()
        if not norm.training or norm in _impatient_norms or is_captured:
            y = normalize_rows(norm, features, False)
            return None if y is None else HeldRows(y)
        measured = measure_rows(norm, features, norm in _rectified_norms)
        if measured is None:
            return None
        result = HeldRows(None)
        result._waiting = _WaitingNorm(norm, measured, self._readers)
        self._readers.append(weakref.ref(result._waiting))
        return result

    def add(self, residual: "HeldRows | Tensor") -> bool:
        """Add in place, if that can be part of a batch norm, and tell whether it was."""
        if self._waiting is None or not is_plain_eager():
            return False
        added = residual.read() if isinstance(residual, HeldRows) else residual
        waiting = self._waiting
        if waiting is None or waiting.residual is not None or not waiting.can_go_on():
            return False
        features = waiting.measured.features
        if not (
            type(added) is Tensor
            and added.shape == features.shape
            and added.dtype is features.dtype
            and added.device == features.device
            and added.layout is torch.strided
        ):
            return False
        if waiting.measured.rectified is not None:
            _rectified_norms.discard(waiting.norm)
        if isinstance(residual, HeldRows):
            waiting.residual = added
            residual._readers.append(weakref.ref(waiting))
            if residual._is_saved and waiting.reader_lists:
                waiting.reader_lists.append(residual._readers)
            else:
                waiting.reader_lists.clear()
        else:
            # Its owner may change it at any time, so this cannot wait for a ReLU.
            self._features, self._waiting = normalize_measured(waiting.measured, added, False), None
        return True

    def rectify(self) -> None:
        """Apply a ReLU in place. Ask `is_plain_eager` first."""
        waiting = self._waiting
        if waiting is None or not waiting.can_go_on():
            self._prepare_for_change()
            torch.relu_(self._features)
            return
        if waiting.residual is None and waiting.measured.rectified is None:
            _rectified_norms.add(waiting.norm)
        self._features = normalize_measured(waiting.measured, waiting.residual, True)
        self._waiting = None
        if waiting.reader_lists:
            self._recipe = _Recipe(waiting)
            for readers in waiting.reader_lists:
                readers.append(weakref.ref(self._recipe))

    def convolved(self, weight: Tensor, bias: Tensor | None, links: RowMap) -> Tensor:
        """As `convolve_rows`, whose backward pass makes these features again if that pays."""
        features, recipe = self.read(), self._recipe
        y = convolve_rows(features, weight, bias, links, None if recipe is None else recipe.make)
        # Autocast may have saved a rounded copy instead.
        self._is_saved |= recipe is None and y.dtype is features.dtype
        return y
