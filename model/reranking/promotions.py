"""Applies boosts to the candidates' scores, and marks the boosted ones."""

import numpy as np

from model.context.queries import Queries
from model.context.workspace import Workspace
from model.kernels.bitset import has_bit
from model.kernels.jit import jit_function


@jit_function
def apply_boosts(candidate_count: int, query: np.record, queries: Queries, workspace: Workspace) -> None:
    workspace.is_promoted[:candidate_count] = False
    for index in range(query.first_promotion, query.end_promotion):
        promotion = queries.promotions[index]
        mask = queries.masks[promotion.mask]
        for slot in range(workspace.first_buried[0] if promotion.weight else 0):
            if has_bit(mask, workspace.item_by_slot[slot]):
                workspace.scores[slot] += promotion.weight
                workspace.is_promoted[slot] = True
