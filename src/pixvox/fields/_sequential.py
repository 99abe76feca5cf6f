"""The passes of a network whose layers may differ in width, bias and activation."""

import functools
from typing import TypeAlias

from pixvox import _core, _jit
from pixvox._ops import Arrays, Flags, Input, Operation, Results, Shapes, Spec, apply
from pixvox._ops.operation import like

# Its inputs, its outputs, whether it has a bias, and its activation, whose constant is apart.
Layer: TypeAlias = tuple[int, int, bool, str]


def _wanted_results(arrays: Shapes, wanted: Flags) -> Results:
    pairs = zip(arrays, wanted, strict=True)
    return tuple([like(array) if is_wanted else None for array, is_wanted in pairs])


class SequentialForward(Operation):
    """From x and the parameters to the outputs."""

    layers: tuple[Layer, ...]
    constants: tuple[float, ...]
    precision: str
    dtype: str

    inputs = (Input("arrays", differentiable=True, repeats=True),)

    def results(self, x: Spec, *_: Spec) -> Results:
        return (((*x.shape[:-1], self.layers[-1][1]), self.dtype),)

    def forward(self, frame: _core.Frame) -> None:
        _core.sequential_pass(frame, self.layers, self.constants, self.precision, 0)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        x, *parameters = saved
        operation = SequentialBackward(self.layers, self.constants, self.precision, tuple(wanted))
        return apply(operation, x, gradients[0], *parameters)


class SequentialBackward(Operation):
    """From x, the outputs' gradient and the parameters to the gradients of x and the parameters."""

    layers: tuple[Layer, ...]
    constants: tuple[float, ...]
    precision: str
    wanted: tuple[bool, ...]

    inputs = (Input("arrays", repeats=True),)

    def results(self, x: Spec, _: Spec, *parameters: Spec) -> Results:
        return _wanted_results((x, *parameters), self.wanted)

    def forward(self, frame: _core.Frame) -> None:
        _core.sequential_pass(frame, self.layers, self.constants, self.precision, 1)


class SequentialSecondOrder(Operation):
    """With a direction as its third input, the gradients of dot(direction, the gradient of x).

    They are those of x, of the outputs' gradient and of the parameters.
    """

    layers: tuple[Layer, ...]
    constants: tuple[float, ...]
    precision: str
    wanted: tuple[bool, ...]

    inputs = (Input("arrays", repeats=True),)

    def results(self, x: Spec, gradient: Spec, _: Spec, *parameters: Spec) -> Results:
        return _wanted_results((x, gradient, *parameters), self.wanted)

    def forward(self, frame: _core.Frame) -> None:
        _core.sequential_pass(frame, self.layers, self.constants, self.precision, 2)


@functools.lru_cache(maxsize=256)
def fits_gpu(layers: tuple[Layer, ...], precision: str, index: int) -> bool:
    """Tell whether kernels can be compiled there, even for the pass that needs the most room."""
    device = f"cuda:{index}"
    if not _jit.supports_jit_fusion(device):
        return False
    gpu = _core.gpu_properties(device)
    target = gpu["shared_memory_per_block"], gpu["compute_capability"]
    return bool(_core.sequential_source(layers, precision, 2, ("float32", "float32"), *target))
