"""An open-addressing hash table from non-zero int64 keys to indices, in a plain array that kernels can read."""

import numpy as np

from model.kernels.jit import jit_inline, jit_kernel
from model.kernels.prefetch import prefetch


@jit_inline
def hash_key(key: int) -> int:
    """31 well-mixed bits of a key."""
    return ((key ^ (key >> 29)) * -0x61C8864680B583EB >> 33) & 0x7FFFFFFF


@jit_inline
def _get_initial_slot(table: np.ndarray, key: int) -> int:
    return hash_key(key) & (len(table) - 1)


@jit_inline
def _find_slot(table: np.ndarray, key: int) -> int:
    slot = _get_initial_slot(table, key)
    while table[slot, 0] != key and table[slot, 0] != 0:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@jit_inline
def lookup_index(table: np.ndarray, key: int) -> int:
    """The index of `key`, or -1."""
    return table[_find_slot(table, key), 1] - 1


@jit_inline
def prefetch_key(table: np.ndarray, key: int) -> None:
    """Prefetch the initial slot of `key`, ahead of its lookup."""
    prefetch(table, 2 * _get_initial_slot(table, key))


find_index = jit_kernel(lookup_index)  # the entry point for Python callers


@jit_kernel
def insert_keys(table: np.ndarray, keys: np.ndarray, first_index: int) -> None:
    """Map `keys` to consecutive indices from `first_index`."""
    for offset in range(len(keys)):
        slot = _find_slot(table, keys[offset])
        table[slot, 0], table[slot, 1] = keys[offset], first_index + offset + 1


def build_table(keys: np.ndarray, capacity: int = 0) -> np.ndarray:
    """A table that maps each of `keys` to its index, sized for at least `capacity` keys."""
    table = np.zeros((2 << max(len(keys), capacity, 1).bit_length(), 2), np.int64)
    insert_keys(table, keys, 0)
    return table
