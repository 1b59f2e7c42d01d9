"""Kafka's default partitioner (murmur2), compiled so that partitioning a whole batch of keys is cheap."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from model.kernels.jit import jit_kernel


def compute_partitions(keys: Sequence[bytes], partition_count: int) -> NDArray[np.int64]:
    """Return the partition that a Java producer would choose for each of `keys`."""
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    hashes = np.empty(len(keys), np.int64)
    _compute_murmur2(np.frombuffer(b"".join(keys), np.uint8), lengths, hashes)
    return hashes % partition_count


def compute_partition(user_id: str, partition_count: int) -> int:
    return int(compute_partitions([user_id.encode()], partition_count)[0])


@jit_kernel
def _compute_murmur2(data: NDArray[np.uint8], lengths: NDArray[np.int64], hashes: NDArray[np.int64]) -> None:
    """Fill `hashes` with the non-negative hashes of the keys concatenated in `data`."""
    multiplier, mask = 0x5BD1E995, 0xFFFFFFFF
    key_offset = 0
    for key_index, length in enumerate(lengths):
        state = 0x9747B28C ^ length
        for start in range(0, length, 4):
            width = min(4, length - start)
            word = 0
            for byte_index in range(width):
                word |= int(data[key_offset + start + byte_index]) << (8 * byte_index)
            if width == 4:
                word = word * multiplier & mask
                word = (word ^ word >> 24) * multiplier & mask
                state = (state * multiplier & mask) ^ word
            else:
                state = (state ^ word) * multiplier & mask
        state = (state ^ state >> 13) * multiplier & mask
        hashes[key_index] = (state ^ state >> 15) & 0x7FFFFFFF
        key_offset += length
