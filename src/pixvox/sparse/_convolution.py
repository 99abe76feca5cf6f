"""Convolutions, and the kernel maps they run on."""

from typing import Any, Generic, Literal, TypeAlias, TypeVar, get_args

from typing_extensions import NamedTuple

from pixvox._arguments import choice_of
from pixvox._core import CoordinateKey
from pixvox._ops import apply, inspected, sized_by_data
from pixvox._typing import AnyArray, ArrayT
from pixvox.errors import ArgumentError
from pixvox.sparse._maps import kernel_links, result_key
from pixvox.sparse._operations import Activate, Convolve, lists_pairs_for
from pixvox.sparse._tensor import SparseTensor, require_tensor, target_of
from pixvox.sparse._tracing import on_known_sites
from pixvox.sparse._window import PerAxis, Region, Window, make_window

Activation: TypeAlias = Literal[
    "relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh", "softplus"
]
ACTIVATIONS = get_args(Activation)
_OR_NONE = *ACTIVATIONS, "none"
# These need no pass of their own after a convolution.
_RECTIFIERS = "relu", "leaky_relu"
Onto: TypeAlias = SparseTensor[Any] | CoordinateKey | AnyArray | None
TensorT = TypeVar("TensorT", bound=SparseTensor[Any])


class Geometry(NamedTuple):
    """A window, and how the sites of its result follow from those of its input."""

    window: Window
    is_transposed: bool = False
    expands: bool = False
    # MinkowskiEngine finds maps by tensor stride alone, and expands along its offsets.
    follows_minkowski: bool = False


def checked_activation(activation: str | None) -> Any:
    """A field's "None" is no activation either."""
    name = "none" if activation is None else choice_of(activation, "activation", _OR_NONE)
    return None if name == "none" else name


def convolve(
    x: TensorT,
    weight: Any,
    bias: Any,
    geometry: Geometry,
    onto: Onto = None,
    is_channelwise: bool = False,
    activation: str | None = None,
    allows_tf32: bool = False,
    out: Any = None,
) -> TensorT:
    """A channel-wise weight has two axes, and takes no `activation`."""
    window, is_transposed, expands, follows_minkowski = geometry
    target = None if onto is None else target_of(x, onto)
    key = result_key(x.manager, x.key, window, is_transposed, expands, follows_minkowski, target)
    links = kernel_links(x.key, key, window, is_transposed)
    rectifier = activation if activation in _RECTIFIERS else "none"
    operation = Convolve(links, is_channelwise, rectifier, allows_tf32, lists_pairs_for(weight))
    if activation is None or activation == rectifier:
        return x._like(apply(operation, x.features, weight, bias, out=out)[0], key)
    sums = apply(operation, x.features, weight, bias)[0]
    return x._like(apply(Activate(activation), sums, out=out)[0], key)


def _window_for(
    x: SparseTensor[Any],
    weight: AnyArray,
    axes: tuple[str, ...],
    size: PerAxis,
    stride: PerAxis,
    dilation: PerAxis,
    region: Region,
) -> Window:
    require_tensor(x)
    window = make_window(x.dimension, size, stride, dilation, region)
    shape = inspected(weight, "weight").shape
    if len(shape) != 1 + len(axes) or shape[0] != window.volume:
        raise ArgumentError(
            f"weight has shape {shape}; expected ({window.volume}, {', '.join(axes)})"
        )
    return window


@on_known_sites
def conv(
    x: SparseTensor[ArrayT],
    weight: ArrayT,
    kernel_size: PerAxis = 3,
    *,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    region: Region = "cube",
    bias: ArrayT | None = None,
    activation: Activation | None = None,
    onto: Onto = None,
    expand: bool = False,
    tf32: bool = False,
    out: ArrayT | None = None,
) -> SparseTensor[ArrayT]:
    """Return ``activation(bias + sum over j of x[q + offset j] @ weight[j])`` at each site q.

    Args:
        x: Features of any floating-point dtype. Sums are in f32, or f64 for f64.
        weight: ``(volume, inputs, outputs)`` of the same dtype, or f32 beside 16 bits, which it
            is rounded to; see `kernel_offsets`.
        kernel_size: For each axis, or one for all; likewise `stride` and `dilation`.
        stride: The sites become the corners of the occupied cells, this many times as far apart.
        region: "cube", "cross", or offsets ``(volume, dimension)``, which override `kernel_size`.
        bias: ``(outputs,)``, in the weight's dtype.
        activation: "relu" and "leaky_relu" cost nothing; the others take a second pass.
        onto: The sites of the result: a tensor, a key, or coordinates to insert.
        expand: Grow the sites to all those whose kernel meets a site of `x`.
        tf32: Let a GPU round f32 operands to 11 bits, which is faster.

    Returns:
        A tensor whose features are ``(sites, outputs)``, in the dtype of those of `x`.

    Example:
        >>> x = sparse.SparseTensor(np.float32([[1], [2]]), np.int32([[0, 4], [0, 5]]))
        >>> weight = np.float32([10, 1, 100]).reshape(3, 1, 1)  # offsets -1, 0 and 1
        >>> sparse.conv(x, weight).features.tolist()
        [[201.0], [12.0]]
    """
    window = _window_for(x, weight, ("inputs", "outputs"), kernel_size, stride, dilation, region)
    geometry, activation = Geometry(window, False, expand), checked_activation(activation)
    return convolve(x, weight, bias, geometry, onto, False, activation, bool(tf32), out)


@on_known_sites
def conv_transpose(
    x: SparseTensor[ArrayT],
    weight: ArrayT,
    kernel_size: PerAxis = 2,
    *,
    stride: PerAxis = 2,
    dilation: PerAxis = 1,
    region: Region = "cube",
    bias: ArrayT | None = None,
    activation: Activation | None = None,
    onto: Onto = None,
    expand: bool = False,
    tf32: bool = False,
    out: ArrayT | None = None,
) -> SparseTensor[ArrayT]:
    """Send ``x[p] @ weight[j]`` to the site ``p + offset j``, at a finer tensor stride.

    The sites are those that `x` was strided from, which is how a decoder returns to its encoder's,
    or else those of the default map at that stride. If there are none, or with `expand` (a
    generative convolution), they are all that an offset leads to. The other arguments are as for
    `conv`.

    Returns:
        A tensor at the finer tensor stride, whose features are ``(sites, outputs)``.
    """
    window = _window_for(x, weight, ("inputs", "outputs"), kernel_size, stride, dilation, region)
    geometry, activation = Geometry(window, True, expand), checked_activation(activation)
    return convolve(x, weight, bias, geometry, onto, False, activation, bool(tf32), out)


@on_known_sites
def channelwise_conv(
    x: SparseTensor[ArrayT],
    weight: ArrayT,
    kernel_size: PerAxis = 3,
    *,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    region: Region = "cube",
    bias: ArrayT | None = None,
    onto: Onto = None,
    out: ArrayT | None = None,
) -> SparseTensor[ArrayT]:
    """As `conv`, with each channel on its own: `weight` is ``(volume, channels)``.

    Returns:
        A tensor whose features are ``(sites, channels)``.
    """
    window = _window_for(x, weight, ("channels",), kernel_size, stride, dilation, region)
    return convolve(x, weight, bias, Geometry(window), onto, is_channelwise=True, out=out)


class KernelMap(NamedTuple, Generic[ArrayT]):
    """The pairs of offset j are entries ``starts[j]:starts[j + 1]`` of the two lists."""

    input_rows: ArrayT
    output_rows: ArrayT
    starts: list[int]


@sized_by_data("kernel_map")
def kernel_map(
    x: SparseTensor[ArrayT],
    y: SparseTensor[ArrayT],
    kernel_size: PerAxis = 3,
    *,
    dilation: PerAxis = 1,
    region: Region = "cube",
    transposed: bool = False,
) -> KernelMap[ArrayT]:
    """Return the pairs of rows that a convolution of `x` onto `y` multiplies.

    Returns:
        Two int32 arrays ``(pairs,)``, and where each offset's pairs start: ``volume + 1`` numbers.
    """
    require_tensor(y, "y")
    target_of(x, y)
    window = make_window(x.dimension, kernel_size, 1, dilation, region)
    inputs, outputs, starts = kernel_links(x.key, y.key, window, transposed).pairs(x.manager._like)
    return KernelMap(x._beside_features(inputs), x._beside_features(outputs), starts)
