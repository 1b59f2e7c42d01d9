"""Sets of indices as arrays of int64 words, which NumPy's bitwise operators combine."""

import numpy as np

from model.kernels.jit import jit_inline

WORD_BITS = 64


def count_words(index_count: int) -> int:
    return index_count // WORD_BITS + 1


@jit_inline
def has_bit(words: np.ndarray, index: int) -> bool:
    return words[np.uint32(index >> 6)] >> (index & 63) & 1 != 0
