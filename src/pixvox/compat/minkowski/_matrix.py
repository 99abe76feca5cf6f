"""Sums, means and maxima along lists of row numbers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pixvox import sparse
from pixvox._arguments import integer
from pixvox.compat.minkowski._errors import ArgumentError, ArgumentTypeError, asserting, wrong_type
from pixvox.sparse import maps


def _require_matrix(matrix: Tensor, name: str) -> None:
    if not isinstance(matrix, Tensor):
        raise wrong_type(name, matrix, "a torch.Tensor")
    if matrix.dim() != 2:
        raise ArgumentError(f"{name} has shape {tuple(matrix.shape)}; expected (rows, channels)")


def _row_numbers(lists: dict[str, Tensor], counts: Sequence[int], device: torch.device) -> Tensor:
    """Check two lists of one length, each below its count, and return them as int64 ``(2, n)``."""
    for name, numbers in lists.items():
        if not isinstance(numbers, Tensor):
            raise wrong_type(name, numbers, "a torch.Tensor")
        if numbers.device != device:
            raise ArgumentError(f"{name} is on {numbers.device}; expected {device}")
    first, second = lists.values()
    if first.dim() != 1 or first.shape != second.shape:
        raise ArgumentError(
            f"{' and '.join(lists)} have shapes {tuple(first.shape)} and {tuple(second.shape)}; "
            "expected lists of one length"
        )
    both = torch.stack([first.long(), second.long()])
    if both.numel():
        ranges = zip(*torch.stack(both.aminmax(dim=1)).tolist(), strict=True)
        for name, count, (least, most) in zip(lists, counts, ranges, strict=True):
            if least < 0 or most >= count:
                raise ArgumentError(
                    f"{name} runs from {least} to {most}, outside the size; "
                    f"expected 0 to {count - 1}"
                )
    return both


def _entries(rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor) -> Tensor:
    _require_matrix(mat, "mat")
    if len(size) != 2 or size[0] < 0 or size[1] != mat.shape[0]:
        raise ArgumentError(
            f"size is {tuple(size)}; expected (rows, {mat.shape[0]}), "
            f"as mat has shape {tuple(mat.shape)}"
        )
    return _row_numbers({"rows": rows, "cols": cols}, size, mat.device)


def _widened(mat: Tensor) -> Tensor:
    """A 16-bit sum would stop growing after a few hundred terms."""
    return mat.float() if mat.dtype in (torch.float16, torch.bfloat16) else mat


def _product(entries: Tensor, vals: Tensor, count: int, mat: Tensor) -> Tensor:
    rows, cols = entries.unbind()
    wide = _widened(mat)
    sums, factors = wide.new_zeros(count, mat.shape[1]), vals.to(wide.dtype).reshape(-1, 1)
    # Each device gets the pair of operations whose sums, forward and backward, repeat exactly.
    if mat.is_cuda:
        return sums.index_put_((rows,), wide[cols] * factors, accumulate=True).to(mat.dtype)
    return sums.index_add_(0, rows, wide.index_select(0, cols) * factors).to(mat.dtype)


def spmm(
    rows: Tensor,
    cols: Tensor,
    vals: Tensor,
    size: Sequence[int],
    mat: Tensor,
    is_sorted: bool = False,
    cuda_spmm_alg: int = 1,
) -> Tensor:
    """Return the COO matrix of `size` times `mat`. Repeated entries add up."""
    entries = _entries(rows, cols, size, mat)
    if not isinstance(vals, Tensor):
        raise wrong_type("vals", vals, "a torch.Tensor")
    count = entries.shape[1]
    if vals.shape not in ((count,), (count, 1)) or vals.device != mat.device:
        raise ArgumentError(
            f"vals has shape {tuple(vals.shape)} on {vals.device}; "
            f"expected ({count},) on {mat.device}"
        )
    if not torch.can_cast(vals.dtype, mat.dtype):
        raise ArgumentTypeError(f"vals is {vals.dtype}; expected {mat.dtype}, as mat")
    return _product(entries, vals, size[0], mat)


def spmm_average(
    rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """Average the rows of `mat` that each row of a COO matrix lists, or give 0 for none.

    Returns the means, and the entries ``(2, n)`` and values of the matrix that gives them.
    """
    entries = _entries(rows, cols, size, mat)
    if not mat.is_floating_point():
        raise ArgumentTypeError(f"mat is {mat.dtype}; expected a floating-point dtype")
    wide = _widened(mat)
    shares = torch.bincount(entries[0])[entries[0]].to(wide.dtype).reciprocal()
    return _product(entries, shares, size[0], wide).to(mat.dtype), entries, shares.to(mat.dtype)


class MinkowskiSPMMFunction:
    @staticmethod
    def apply(
        rows: Tensor,
        cols: Tensor,
        vals: Tensor,
        size: Sequence[int],
        mat: Tensor,
        cuda_spmm_alg: int = 1,
    ) -> Tensor:
        """`spmm`, except that only `mat` gets a gradient, as in the original."""
        return spmm(rows, cols, vals.detach() if isinstance(vals, Tensor) else vals, size, mat)


class MinkowskiSPMMAverageFunction:
    @staticmethod
    def apply(
        rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1
    ) -> Tensor:
        return spmm_average(rows, cols, size, mat)[0]


def _links_to(numbers: Tensor, count: int) -> maps.RowMap:
    """Link each entry of `numbers` to that row among `count`, by placing the rows on a line."""

    def on_a_line(positions: Tensor) -> maps.Sites:
        return maps.Sites.from_coordinates(torch.nn.functional.pad(positions[:, None], (1, 0)))

    every_row = on_a_line(torch.arange(count, dtype=torch.int32, device=numbers.device))
    key = maps.insert_sites(sparse.CoordinateManager(1), every_row)[0]
    return maps.sites_of(key).find(on_a_line(numbers.int()))


class MinkowskiDirectMaxPoolingFunction:
    @staticmethod
    @asserting
    def apply(
        in_map: Tensor, out_map: Tensor, in_feat: Tensor, out_nrows: int, is_sorted: bool = False
    ) -> Tensor:
        """Give row ``out_map[i]`` the maximum of its ``in_feat[in_map[i]]``, or 0 of none."""
        _require_matrix(in_feat, "in_feat")
        count = out_nrows.item() if isinstance(out_nrows, Tensor) else out_nrows
        counts = len(in_feat), integer(count, "out_nrows")
        lists = _row_numbers({"in_map": in_map, "out_map": out_map}, counts, in_feat.device)
        candidates = maps.gather(in_feat, _links_to(lists[0], counts[0]))
        return maps.reduce(candidates, _links_to(lists[1], counts[1]).reversed(), "max")
