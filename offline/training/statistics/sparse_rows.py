"""Row-wise operations on CSR matrices."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from model.kernels.jit import jit_kernel

type CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # row starts, columns, values


def get_row_indices(matrix: sparse.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def get_values(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[rows, columns] if len(rows) else np.zeros(0, matrix.dtype)  # SciPy returns a sparse array for none


def narrow_indices(matrix: sparse.csr_array) -> sparse.csr_array:
    """`matrix` with 32-bit indices."""
    return sparse.csr_array((matrix.data, *sparse.safely_cast_index_arrays(matrix)), shape=matrix.shape)


def select_top_per_row(matrix: sparse.csr_array, limit: np.ndarray | int) -> sparse.csr_array:
    """The `limit` largest values of each row, in descending order. Ties go to the more popular item."""
    matrix.eliminate_zeros()
    matrix.sort_indices()
    lengths = np.diff(matrix.indptr)
    rows = get_row_indices(matrix)
    # The bit pattern of a positive float32 sorts like its value, so one integer sort orders rows and values together.
    order = np.argsort(rows << 32 | 0x7FFFFFFF - matrix.data.astype(np.float32).view(np.int32), kind="stable")
    top_lengths = np.minimum(lengths, limit)
    top_indices = order[np.arange(len(rows)) - matrix.indptr[rows] < top_lengths[rows]]
    starts = np.concatenate([[0], np.cumsum(top_lengths)])
    return sparse.csr_array((matrix.data[top_indices], matrix.indices[top_indices], starts), shape=matrix.shape)


def merge_disjoint_rows(matrices: Iterable[CsrArrays]) -> CsrArrays:
    """One matrix from several of the same shape, of which only one has entries in any row."""
    starts, columns, values = zip(*matrices, strict=True)
    rows = np.concatenate([np.repeat(np.arange(len(part) - 1), np.diff(part)) for part in starts])
    order = np.argsort(rows, kind="stable")
    return np.sum(starts, axis=0), np.concatenate(columns)[order], np.concatenate(values)[order]


class TopProducts(NamedTuple):
    """The largest entries of each row of a matrix product, in the order of `select_top_per_row`."""

    columns: np.ndarray  # [rows, limit], padded with -1
    values: np.ndarray
    term_counts: np.ndarray  # the number of terms in each value's sum
    row_totals: np.ndarray  # [rows]: the sum of the whole row


def find_top_products(
    left: sparse.csr_array, right: sparse.csr_array, limit: int, excluded_columns: np.ndarray | None = None
) -> TopProducts:
    """Of `left @ right`, whose entries are positive, without each row's excluded column.

    The product has up to a thousand entries per user, so it is never stored.
    """
    row_count, column_count = left.shape[0], right.shape[1]
    shape = row_count, limit
    top = TopProducts(np.full(shape, -1, np.int32), np.zeros(shape), np.zeros(shape, np.int32), np.zeros(row_count))
    _find_top_products(
        *(left.indptr.astype(np.int64), left.indices.astype(np.int32, copy=False), left.data.astype(float, copy=False)),
        *(right.indptr.astype(np.int64), right.indices.astype(np.int32, copy=False), right.data),
        np.full(row_count, -1) if excluded_columns is None else excluded_columns,
        top,
        np.zeros((column_count, 2)),
        np.zeros(column_count, np.int32),
    )
    return top


@jit_kernel
def _find_top_products(
    left_starts: np.ndarray,
    left_columns: np.ndarray,
    left_values: np.ndarray,
    right_starts: np.ndarray,
    right_columns: np.ndarray,
    right_values: np.ndarray,
    excluded_columns: np.ndarray,
    top: TopProducts,
    sums: np.ndarray,
    touched_columns: np.ndarray,
) -> None:
    """`sums` holds each column's sum and term count, and is zero between rows."""
    limit = top.columns.shape[1]
    for row in range(len(left_starts) - 1):
        touched_count = top_count = 0
        for left_index in range(left_starts[row], left_starts[row + 1]):
            inner, weight = left_columns[left_index], left_values[left_index]
            for right_index in range(right_starts[inner], right_starts[inner + 1]):
                column = right_columns[right_index]
                if not sums[column, 1]:
                    touched_columns[touched_count] = column
                    touched_count += 1
                sums[column, 0] += weight * right_values[right_index]
                sums[column, 1] += 1
        for touched_index in range(touched_count):
            column = touched_columns[touched_index]
            value, term_count = sums[column, 0], sums[column, 1]
            sums[column, 0] = sums[column, 1] = 0
            if column == excluded_columns[row]:
                continue
            top.row_totals[row] += value
            rank = top_count
            while rank > 0:  # insertion sort
                rounded, previous = np.float32(value), np.float32(top.values[row, rank - 1])
                if previous > rounded or (previous == rounded and top.columns[row, rank - 1] < column):
                    break
                if rank < limit:
                    top.columns[row, rank], top.values[row, rank] = (
                        top.columns[row, rank - 1],
                        top.values[row, rank - 1],
                    )
                    top.term_counts[row, rank] = top.term_counts[row, rank - 1]
                rank -= 1
            if rank < limit:
                top.columns[row, rank], top.values[row, rank], top.term_counts[row, rank] = column, value, term_count
                top_count = min(top_count + 1, limit)
