"""Types that the signatures share."""

import os
from typing import Any, Protocol, TypeAlias, TypeVar


class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


class SupportsCudaArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


AnyArray: TypeAlias = SupportsDLPack | SupportsCudaArrayInterface
ArrayT = TypeVar("ArrayT", bound=AnyArray)
FilePath: TypeAlias = str | os.PathLike[str]
