"""Merges the results of shards, one at a time, so that memory does not grow with their number."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np


class Histogram(NamedTuple):
    values: np.ndarray  # distinct and sorted
    counts: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, counts: np.ndarray | None = None) -> Histogram:
        """`values` may repeat. With `counts`, each stands for that many."""
        if counts is None:
            return cls(*np.unique(values, return_counts=True))
        distinct, indices = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(indices, counts, len(distinct)).astype(np.int64))


def sum_results[Result](results: Iterable[Result]) -> Result:
    """The sum of numbers, of arrays, of histograms, or of each field of named tuples of those."""
    return reduce(_add_results, results)


def _add_results(first: Any, second: Any) -> Any:
    if isinstance(first, Histogram):
        return Histogram.from_values(*map(np.concatenate, zip(first, second, strict=True)))
    if isinstance(first, tuple):
        return type(first)(*map(_add_results, first, second, strict=True))
    return first + second
