"""The long-term tiers of a merge: which entries a row keeps beyond the recent window of their kind.

`tier_keys` is scratch space with one row per tier: the count of groups seen so far, then their keys. Entries are
offered newest first, so the result depends only on the set of entries.
"""

import numpy as np

from model.kernels.jit import jit_inline
from model.profiles.entry_format import (
    BY_CATEGORY,
    BY_DAY,
    DAY_MS,
    ENTRY_KINDS,
    LongTermTier,
    get_category_hash,
    get_detail,
    get_kind,
    get_timestamp,
)

_TIER_COUNT = max(len(kind.tiers) for kind in ENTRY_KINDS)
# [kinds, tiers, fields of LongTermTier], padded with tiers of limit 0
_TIERS = np.array([[*kind.tiers, *[LongTermTier(0, 0)] * (_TIER_COUNT - len(kind.tiers))] for kind in ENTRY_KINDS])
_LIMIT, _GROUPING, _MIN_DETAIL = range(3)
_MAX_LIMIT = _TIERS[..., _LIMIT].max()


def allocate_tier_keys() -> np.ndarray:
    return np.empty((_TIER_COUNT, 1 + _MAX_LIMIT), np.int64)


@jit_inline
def reset_tiers(tier_keys: np.ndarray) -> None:
    for tier in range(_TIER_COUNT):
        tier_keys[tier, 0] = 0


@jit_inline
def has_capacity(tier_keys: np.ndarray, kind: int) -> bool:
    is_full = True
    for tier in range(_TIER_COUNT):
        is_full &= tier_keys[tier, 0] == _TIERS[kind, tier, _LIMIT]
    return not is_full


@jit_inline
def _get_group_key(grouping: int, head: int, payload: int) -> int:
    if grouping == BY_DAY:
        return get_timestamp(head) // DAY_MS
    return -get_category_hash(payload) if grouping == BY_CATEGORY and get_category_hash(payload) else payload


@jit_inline
def offer_entry(tier_keys: np.ndarray, head: int, payload: int) -> bool:
    """Add the entry to each tier that has capacity and lacks its group. Returns whether any tier took it."""
    kind, is_taken = get_kind(head), False
    for tier in range(_TIER_COUNT):
        count = tier_keys[tier, 0]
        if count < _TIERS[kind, tier, _LIMIT] and get_detail(head) >= _TIERS[kind, tier, _MIN_DETAIL]:
            key, index = _get_group_key(_TIERS[kind, tier, _GROUPING], head, payload), count
            while index and tier_keys[tier, index] != key:
                index -= 1
            if not index:
                tier_keys[tier, 0], tier_keys[tier, count + 1], is_taken = count + 1, key, True
    return is_taken
