import weakref
from dataclasses import dataclass
from typing import Any, Generic, Self

from pixvox import _core
from pixvox._device import resolve_device
from pixvox._typing import AnyArray, ArrayT, FilePath
from pixvox.fields import _model_file
from pixvox.fields import _rules as rules
from pixvox.fields._encodings import Encoding
from pixvox.fields._native import field_module
from pixvox.fields._networks import MLP

check_seed = rules.whole(0, 2**32 - 1)


@dataclass(frozen=True, kw_only=True)
class Gradients(Generic[ArrayT]):
    """What `Field.backward` returns: float32 ``(n_params,)`` and ``(n, n_input_dims)``."""

    params: ArrayT
    inputs: ArrayT


class Field:
    """A function from positions to values: an encoding, a network and their parameters.

    Args:
        n_input_dims: The length of a position. Encodings expect [0, 1] on each axis.
        n_output_dims: The length of a value.
        encoding: What turns a position into the network's input.
        network: The network.
        device: "cpu", "cuda" or "cuda:N". By default a GPU if there is one.
        seed: Picks the initial parameters, which are those of tiny-cuda-nn's Trainer.

    Attributes:
        metadata: Anything that JSON can hold, saved and loaded with the field.
    """

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        *,
        encoding: Encoding,
        network: MLP,
        device: str | None = None,
        seed: int = 1337,
    ) -> None:
        self._module = field_module(n_input_dims, n_output_dims, encoding, network)
        self._n_input_dims = int(n_input_dims)
        self._encoding = encoding
        self._network = network
        self._trainers: weakref.WeakSet[_core.Trainer] = weakref.WeakSet()
        self.metadata: dict[str, Any] = {}

        generator_seed = _core.trainer_generator_seed(check_seed("seed", seed))
        self._weights = self._module.initial_params(generator_seed, resolve_device(device))
        self._working_weights = self._weights
        if self.device != "cpu":
            self._working_weights = _core.empty(self.n_params, "float16", self.device)
        self._update_working_weights()

    @property
    def n_input_dims(self) -> int:
        return self._n_input_dims

    @property
    def n_output_dims(self) -> int:
        return self._module.n_output_dims

    @property
    def n_params(self) -> int:
        return self._module.n_params

    @property
    def encoding(self) -> Encoding:
        return self._encoding

    @property
    def network(self) -> MLP:
        return self._network

    @property
    def device(self) -> str:
        return self._weights.device

    def __call__(self, inputs: ArrayT, *, out: ArrayT | None = None) -> ArrayT:
        """Evaluate the field.

        Args:
            inputs: Positions, float32 ``(n, n_input_dims)``, on the field's device.
            out: Where to write; allocated beside ``inputs``, in its array type, if omitted.

        Returns:
            Values, float32 ``(n, n_output_dims)``.
        """
        return self._module.inference(inputs, self._working_weights, out)

    def backward(self, inputs: ArrayT, output_gradient: AnyArray) -> Gradients[ArrayT]:
        """Return the gradients of a loss, given its gradient with respect to ``field(inputs)``.

        Args:
            inputs: Positions, float32 ``(n, n_input_dims)``, on the field's device.
            output_gradient: float32 ``(n, n_output_dims)``, of any magnitude.
        """
        of_params, of_inputs = self._module.backward(inputs, self._working_weights, output_gradient)
        return Gradients(params=of_params, inputs=of_inputs)

    def get_params(self) -> _core.Array:
        """Return a copy of the parameters, float32 ``(n_params,)``: network, then encoding."""
        return self._weights.copy()

    def set_params(self, params: AnyArray) -> None:
        """Overwrite the parameters with float32 ``(n_params,)`` from any device."""
        _core.overwrite(self._weights, params, "params")
        self._update_working_weights()
        for trainer in self._trainers:
            trainer.adopt_model()

    def save(self, path: FilePath) -> None:
        """Write a safetensors file. Whatever was at `path` stays until the new file is whole."""
        saved = _model_file.SavedField(
            n_input_dims=self.n_input_dims,
            n_output_dims=self.n_output_dims,
            encoding=self.encoding,
            network=self.network,
            params=self._weights.numpy(),
            metadata=dict(self.metadata),
        )
        _model_file.write(path, saved)

    @classmethod
    def load(cls, path: FilePath, *, device: str | None = None) -> Self:
        """Read what `save` wrote, onto any device. Nothing in the file is run."""
        saved = _model_file.read(path)
        field = cls(
            saved.n_input_dims,
            saved.n_output_dims,
            encoding=saved.encoding,
            network=saved.network,
            device=device,
        )
        field.set_params(saved.params)
        field.metadata = saved.metadata
        return field

    def __repr__(self) -> str:
        return (
            f"Field({self.n_input_dims}, {self.n_output_dims}, encoding={self.encoding}, "
            f"network={self.network}, device={self.device!r})"
        )

    def _update_working_weights(self) -> None:
        if self._working_weights is not self._weights:
            _core.trim_and_cast(self._weights, self._working_weights)
