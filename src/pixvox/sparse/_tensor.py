"""Features on the sites of a coordinate map."""

from typing import Any, Generic, Literal, TypeAlias, TypeVar, cast, get_args

from typing_extensions import Self

from pixvox._arguments import choice_of, wrong_type
from pixvox._core import (
    CoordinateKey,
    CoordinateManager,
    RowMap,
    Sites,
    asarray,
    copy_beside,
)
from pixvox._ops import apply, detached, inspected, is_compiling, sized_by_data
from pixvox._typing import AnyArray, ArrayT
from pixvox.errors import ArgumentError
from pixvox.sparse._maps import same_site_links
from pixvox.sparse._operations import Combine, Gather, Reduce
from pixvox.sparse._tracing import on_known_sites
from pixvox.sparse._window import PerAxis

Merge: TypeAlias = Literal["first", "mean", "sum", "max", "never"]
_MERGES = get_args(Merge)
_Copied = TypeVar("_Copied")


def require_rows(features: Any, sites: Sites, name: str = "features") -> None:
    """Refuse features that are not ``(len(sites), channels)`` on the device of `sites`."""
    array = inspected(features, name)
    if len(array.shape) != 2 or array.shape[0] != len(sites):
        raise ArgumentError(f"{name} has shape {array.shape}; expected ({len(sites)}, channels)")
    if array.device not in (sites.device, None):
        raise ArgumentError(
            f"{name} is on {array.device}; expected {sites.device}, as the coordinates"
        )


def checked_merge(merge: str) -> Any:
    return choice_of(merge, "merge", _MERGES)


def merged(features: Any, kept: RowMap | None, owners: RowMap | None, merge: str) -> Any:
    if kept is None or owners is None:
        return features
    operation = Gather(kept) if merge == "first" else Reduce(owners.reversed(), merge)
    return apply(operation, features)[0]


def manager_for(sites: Sites, manager: CoordinateManager | None) -> CoordinateManager:
    if manager is None:
        if sites.columns == 1:
            raise ArgumentError("coordinates has 1 column; expected a batch index and 1 to 7 axes")
        return CoordinateManager(sites.columns - 1)
    if not isinstance(manager, CoordinateManager):
        raise wrong_type("manager", manager, "a CoordinateManager")
    return manager


def shallow_copy(original: _Copied) -> _Copied:
    twin = object.__new__(type(original))
    vars(twin).update(vars(original))
    return twin


class SparseTensor(Generic[ArrayT]):
    """Rows of features, each at an int32 site ``(batch index, x, y, ...)``.

    Args:
        features: ``(n, channels)``, of any dtype.
        coordinates: Integers ``(n, 1 + dimension)`` on the same device. Sites keep the order in
            which they first occur.
        tensor_stride: The spacing of the sites, which kernel offsets are multiples of.
        merge: What a site with several rows gets: the first, their mean, sum or maximum.
            With "never", such a site is an error.
        key: Instead of coordinates, a map of `manager`.
        manager: Tensors combine only if they share one. A new one is made if it is omitted.
    """

    features: ArrayT
    key: CoordinateKey
    manager: CoordinateManager
    _kept: RowMap | None = None
    _owners: RowMap | None = None

    def __init__(
        self,
        features: ArrayT,
        coordinates: AnyArray | None = None,
        *,
        tensor_stride: PerAxis = 1,
        merge: Merge = "first",
        key: CoordinateKey | None = None,
        manager: CoordinateManager | None = None,
    ) -> None:
        if coordinates is not None and key is None:
            self._insert_coordinates(features, coordinates, tensor_stride, merge, manager)
        elif coordinates is None and key is not None and isinstance(manager, CoordinateManager):
            # While compiling, the first operation on it checks both.
            self.features, self.key, self.manager = features, key, manager
            if not is_compiling():
                self.key = manager._resolve(key)
                require_rows(features, self.key._sites)
        else:
            raise ArgumentError("expected either coordinates, or a key with its manager")

    @sized_by_data("SparseTensor", "make it beforehand, and use its with_features")
    def _insert_coordinates(self, features: Any, coordinates: AnyArray, *others: Any) -> None:
        self._insert(features, Sites.from_coordinates(detached(coordinates)), *others)

    def _insert(
        self,
        features: Any,
        sites: Sites,
        tensor_stride: PerAxis,
        merge: str,
        manager: CoordinateManager | None,
    ) -> Self:
        merge = checked_merge(merge)
        require_rows(features, sites)
        self.manager = manager_for(sites, manager)
        self.key, self._kept, self._owners = self.manager._insert(
            sites, tensor_stride, "", merge != "never"
        )
        self.features = merged(features, self._kept, self._owners, merge)
        return self

    def _like(self, features: Any, key: CoordinateKey) -> Self:
        other = object.__new__(type(self))
        other.features, other.key, other.manager = features, key, self.manager
        return other

    @on_known_sites
    def with_features(self, features: ArrayT) -> Self:
        """Return a tensor of other features on the same sites."""
        require_rows(features, self.key._sites)
        return self._like(features, self.key)

    @property
    def coordinates(self) -> ArrayT:
        """A copy of the sites, int32 ``(n, 1 + dimension)``."""
        return self._beside_features(self.key._sites.coordinates())

    @property
    def tensor_stride(self) -> tuple[int, ...]:
        return self.key.tensor_stride

    @property
    def dimension(self) -> int:
        return self.manager.dimension

    @property
    def unique_index(self) -> ArrayT:
        """For a tensor made from coordinates or points: each site's first row there."""
        return self._beside_features(self.key._sites.row_numbers(self._kept, self.manager._like))

    @property
    def inverse_mapping(self) -> ArrayT:
        """For a tensor made from coordinates or points: each of their rows' site."""
        return self._beside_features(self.key._sites.row_numbers(self._owners, self.manager._like))

    def _beside_features(self, array: Any) -> ArrayT:
        features = detached(self.features)
        if isinstance(features, type(array)) or inspected(features, "features").device is None:
            return cast(ArrayT, array)
        return copy_beside(array, cast(ArrayT, features))

    def __copy__(self) -> Self:
        return shallow_copy(self)

    def __getstate__(self) -> dict[str, Any]:
        """Tensors that are pickled together share their manager and their maps afterwards too."""
        state = vars(self) | {"key": self.manager._record_of(self.key), "_kept": None}
        if self._owners is not None:
            state["_owners"] = asarray(self._owners.table(self.manager._like)).numpy()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.key = self.manager._restore(state["key"])
        if self._owners is not None:
            # Rows merge again as they did if each stands at the number of its site.
            numbers = copy_beside(state["_owners"][:, None], self.manager._like)
            _, self._kept, self._owners = Sites.from_coordinates(numbers).distinct()

    def __len__(self) -> int:
        return inspected(self.features, "").shape[0] if is_compiling() else len(self.key._sites)

    def __repr__(self) -> str:
        array = inspected(self.features, "features")
        return (
            f"SparseTensor(shape={array.shape}, dtype={array.dtype!r}, "
            f"device={array.device!r}, key={self.key})"
        )

    @on_known_sites
    def _combined(self, operator: str, other: "SparseTensor[ArrayT]") -> Self:
        require_same_manager(self, other)
        if other.key is self.key:
            return self._like(apply(Combine(operator), self.features, other.features)[0], self.key)
        key = self.manager.union([self.key, other.key])
        rows = same_site_links(self.key, key), same_site_links(other.key, key)
        return self._like(apply(Combine(operator, *rows), self.features, other.features)[0], key)

    # On different maps the result lies on their union, where an absent site counts as 0.
    def __add__(self, other: "SparseTensor[ArrayT]") -> Self:
        return self._combined("add", other)

    def __sub__(self, other: "SparseTensor[ArrayT]") -> Self:
        return self._combined("subtract", other)

    def __mul__(self, other: "SparseTensor[ArrayT]") -> Self:
        return self._combined("multiply", other)

    def __truediv__(self, other: "SparseTensor[ArrayT]") -> Self:
        return self._combined("divide", other)


def require_tensor(x: object, name: str = "x") -> None:
    if not isinstance(x, SparseTensor):
        raise wrong_type(name, x, "a SparseTensor")


def require_same_manager(*tensors: SparseTensor[Any]) -> None:
    for tensor in tensors:
        require_tensor(tensor, "an operand")
        if tensor.manager is not tensors[0].manager:
            raise ArgumentError("the tensors have different managers; expected the same one")


def target_of(x: SparseTensor[Any], onto: object) -> object:
    """A tensor stands for its key."""
    require_tensor(x)
    if not isinstance(onto, SparseTensor):
        return onto
    require_same_manager(x, onto)
    return onto.key
