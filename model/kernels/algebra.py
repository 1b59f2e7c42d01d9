"""Vector arithmetic for kernels. Unlike with BLAS, a user's results do not depend on the rest of the batch."""

import numpy as np

from model.kernels.jit import jit_inline
from model.kernels.simd import (
    SIMD_WIDTH,
    broadcast_scalar,
    find_lane,
    load_vector,
    multiply_add,
    reduce_max,
    reduce_sum,
    select_maximum,
    store_vector,
)


@jit_inline
def dot(left: np.ndarray, right: np.ndarray) -> float:
    sums, start = broadcast_scalar(0), 0
    while start + SIMD_WIDTH <= len(left):
        sums = multiply_add(load_vector(left, start), load_vector(right, start), sums)
        start += SIMD_WIDTH
    total = reduce_sum(sums)
    for index in range(start, len(left)):
        total += left[index] * right[index]
    return total


@jit_inline
def add_scaled(total: np.ndarray, scale: float, vector: np.ndarray) -> None:
    start = 0
    while start + SIMD_WIDTH <= len(total):
        store_vector(
            total, start, multiply_add(broadcast_scalar(scale), load_vector(vector, start), load_vector(total, start))
        )
        start += SIMD_WIDTH
    for index in range(start, len(total)):
        total[index] += np.float32(scale) * vector[index]


@jit_inline
def find_maximum(values: np.ndarray) -> int:
    """The index of the first maximum of `values`, whose length is a multiple of SIMD_WIDTH. It ignores NaN."""
    maxima = broadcast_scalar(-np.inf)
    for start in range(0, len(values), SIMD_WIDTH):
        maxima = select_maximum(load_vector(values, start), maxima)
    maximum = reduce_max(maxima)
    for start in range(0, len(values) if maximum > -np.inf else 0, SIMD_WIDTH):
        lane = find_lane(load_vector(values, start), maximum)
        if lane < SIMD_WIDTH:
            return start + lane
    return 0


def encode_bfloat16(vectors: np.ndarray) -> np.ndarray:
    """The upper halves of float32 `vectors`, rounded, which halve the cache misses of a large table.

    `dot` and `add_scaled` read such a row if its length is a multiple of SIMD_WIDTH.
    """
    return ((np.ascontiguousarray(vectors, np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def decode_bfloat16(vectors: np.ndarray) -> np.ndarray:
    return (vectors.astype(np.uint32) << 16).view(np.float32)
