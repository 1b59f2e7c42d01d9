"""After a booking, ranks the other topics of its place above the substitutes for the booked item."""

import numpy as np

from model.artifacts.feature_schema import IS_SUBSTITUTE
from model.context.catalogue import PLACE, ItemTables
from model.context.workspace import Workspace
from model.kernels.jit import jit_function

PROMOTED_COMPLEMENT_COUNT = 5
MARGIN = 0.01


@jit_function
def promote_complements(candidate_count: int, items: ItemTables, workspace: Workspace) -> None:
    """Raise the scores of a booked place's other items equally, until the best few exceed every substitute's."""
    scores, places, is_substitute = workspace.scores, workspace.labels[PLACE], workspace.features[IS_SUBSTITUTE]
    for booked_item in workspace.recent_bookings:
        if booked_item < 0:
            break
        place = items.labels[booked_item, PLACE]
        best_substitute_score, threshold = -np.inf, np.inf
        for slot in range(candidate_count):
            if places[slot] == place and is_substitute[slot]:
                best_substitute_score = max(best_substitute_score, scores[slot])
        for _ in range(PROMOTED_COMPLEMENT_COUNT if best_substitute_score > -np.inf else 0):
            next_score = -np.inf
            for slot in range(candidate_count):
                if places[slot] == place and not is_substitute[slot] and scores[slot] < threshold:
                    next_score = max(next_score, scores[slot])
            threshold = next_score if next_score > -np.inf else threshold
        if threshold <= best_substitute_score:
            for slot in range(candidate_count):
                if places[slot] == place and not is_substitute[slot]:
                    scores[slot] += best_substitute_score - threshold + MARGIN
