"""The points of a field."""

import itertools
import weakref
from typing import Any

import torch
from torch import Tensor

from pixvox.sparse import CoordinateKey
from pixvox.sparse.maps import Points, RowMap, per_axis

_serials = itertools.count(1)


class FieldPoints(Points):
    """Fields have no map, so their key is only a name."""

    # The drop-in's manager, which refers to its fields weakly.
    manager: Any = None

    def __init__(self, points: Tensor, tensor_stride: Any, name: str = "") -> None:
        super().__init__(points, "coordinates")
        strides = per_axis(tensor_stride, "tensor_stride", max(self.sites.columns - 1, 1))
        self.key = CoordinateKey(strides, name or f"field-{next(_serials)}")
        # The living maps that were linked to these points, and whether each was made from them.
        self.linked: dict[weakref.ref[CoordinateKey], bool] = {}

    def join(self, manager: Any) -> None:
        self.manager, fields = manager, manager._fields
        fields.append(weakref.ref(self, fields.remove))

    def note_link(self, key: CoordinateKey, is_made_here: bool) -> None:
        self.linked.setdefault(weakref.ref(key, self.linked.pop), is_made_here)

    def linked_maps(self) -> dict[CoordinateKey, bool]:
        found = [(ref(), is_made_here) for ref, is_made_here in self.linked.copy().items()]
        return {key: is_made_here for key, is_made_here in found if key is not None}

    def __getstate__(self) -> dict[str, Any]:
        # Only default maps are sure to be in the copy of the manager.
        defaults = {key: made for key, made in self.linked_maps().items() if not key.name}
        return super().__getstate__() | {"linked": defaults}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"linked": {}})
        if self.manager is not None:
            self.join(self.manager)
        for key, is_made_here in state.get("linked", {}).items():
            self.note_link(self.manager._resolve(key.tensor_stride), is_made_here)


def weighted_pairs(corner_links: RowMap, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the site's row, the point's row and the weight, in `like`'s dtype, of each link."""
    sites, points, starts = corner_links.pairs(like)
    corners = torch.repeat_interleave(points.new_tensor(starts).diff())
    return sites, points, corner_links.weights(like)[corners, points].to(like.dtype)
