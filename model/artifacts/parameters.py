"""The trained parameters that ranking reads: retrieval limits, interaction statistics and the scorer's weights."""

from typing import NamedTuple

import numpy as np

from model.artifacts.feature_schema import CONTEXT_FEATURE_COUNT, FEATURE_COUNT, FIRST_ITEM_FEATURE

# Retrain raises the candidate limits until lists match exhaustive scoring.
# "places" and "tokens" limit the number of places and tokens that are queried. The others limit the items from: global
# popularity, the ANN index, the user's cluster, the user's region, the latest place, each token and the graph
# shortlist. The order is stored in bundles.
CANDIDATE_LIMIT_NAMES = ("popular", "index", "cluster", "region", "per_place", "per_token", "places", "tokens", "graph")
POPULAR, INDEX, CLUSTER, REGION, PER_PLACE, PER_TOKEN, PLACES, TOKENS, GRAPH = range(len(CANDIDATE_LIMIT_NAMES))
MIN_CANDIDATE_LIMITS = np.array([20, 4, 3, 3, 4, 1, 2, 4, 8])
MAX_CANDIDATE_LIMITS = np.array([400, 400, 48, 48, 200, 16, 48, 256, 2000])
EXHAUSTIVE_LIMITS = np.array([2**40, *MIN_CANDIDATE_LIMITS[1:]])  # the popularity source returns every item
MIN_REASON_USERS = 5  # a reason that rested on fewer other users would be unreliable, and could disclose them
MIN_LIST_RECALL = 0.95  # a published model's minimum recall against exhaustive scoring


class RetrievalParameters(NamedTuple):
    prototypes: np.ndarray  # user vectors whose shortlists are shared; with none, each user queries the index
    candidate_limits: np.ndarray  # one per CANDIDATE_LIMIT_NAMES, for k up to 20
    search_k: int
    probes: np.ndarray  # user vectors on which the index's recall is measured at load


class ItemLiftMatrix(NamedTuple):
    """A CSR matrix of item lifts per token or cluster. Row `n` is `starts[n]:starts[n + 1]`, most probable first."""

    starts: np.ndarray
    items: np.ndarray
    lifts: np.ndarray  # P(item | row) / P(item); negated if fewer than MIN_REASON_USERS users are behind it


class LogLiftMatrix(NamedTuple):
    """A CSR matrix of log lifts. Row `n` is `starts[n]:starts[n + 1]`, most informative first."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def from_row_count(cls, row_count: int) -> LogLiftMatrix:
        return cls(np.zeros(row_count + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))


class SegmentLifts(NamedTuple):
    """How the travellers of a segment, which is a region or attribute token, differ from those of its parent.

    A region's parent is the enclosing region. That of an attribute or of the largest regions is everyone.
    """

    places: LogLiftMatrix  # [tokens, place codes], relative to `place_offsets`
    place_offsets: np.ndarray  # [tokens]: the log lift of a place that is not in the token's row
    items: LogLiftMatrix  # [tokens, items]: of the item's share of its place


class BookingTransitions(NamedTuple):
    """What follows a booking in the same place, by the booked item's topic code."""

    topics: LogLiftMatrix  # [topic codes, topic codes]
    is_exclusive: np.ndarray  # [topic codes]: whether users seldom book two such items in one place


class GraphEmbeddings(NamedTuple):
    """Vectors from the joint graph of shopping and travel. Their rank is 0 if they did not help in validation."""

    token_vectors: np.ndarray  # [tokens, rank], in bfloat16
    item_vectors: np.ndarray  # [items, rank], in bfloat16
    prototypes: np.ndarray  # [prototypes, rank]: user vectors
    shortlists: np.ndarray  # [prototypes, length]: the best items by graph score and trend

    @classmethod
    def from_shortlist(cls, token_count: int, item_count: int, shortlist: np.ndarray) -> GraphEmbeddings:
        """Vectors of rank 0, with one shortlist for all users."""
        tokens, items = np.zeros((token_count, 0), np.uint16), np.zeros((item_count, 0), np.uint16)
        return cls(tokens, items, np.zeros((1, 0), np.float32), shortlist[None])


class InteractionStatistics(NamedTuple):
    """Co-occurrence statistics from training, and LHRM's vectors of each user group's items."""

    by_token: ItemLiftMatrix
    by_cluster: ItemLiftMatrix
    group_vectors: np.ndarray  # aligned with by_cluster.items: s_i given that user group
    token_popularity_bias: np.ndarray  # per token: the popularity of its users' items, relative to the mean
    seasonality: np.ndarray  # [items, 2 x periods]: the mean cosine and sine of the phase of each item's events


HIDDEN_UNIT_COUNT = 16
# A head for queries without and with a `place`, then the same two for users who have never travelled.
HEAD_NAMES = ("open", "place", "never_open", "never_place")
GLOBAL_HEAD, PLACE_HEAD, NEVER_GLOBAL_HEAD, NEVER_PLACE_HEAD = range(HEAD_COUNT := len(HEAD_NAMES))
LOWER, UPPER = range(2)
ITEM_FEATURE_COUNT = FEATURE_COUNT - FIRST_ITEM_FEATURE


def create_unlimited_bounds() -> np.ndarray:
    """`ScorerWeights.bounds` that clip nothing. They are finite because a bundle must not contain infinity."""
    limits = np.finfo(np.float32)
    return np.tile(np.array([[limits.min], [limits.max]]), (HEAD_COUNT, 1, ITEM_FEATURE_COUNT))


class ScorerWeights(NamedTuple):
    """The first axis is the head; see HEAD_NAMES."""

    linear: np.ndarray  # [heads, features]
    hidden: np.ndarray  # [heads, hidden units, features]
    context: np.ndarray  # [heads, hidden units, context features]
    bias: np.ndarray  # [heads, hidden units]
    output: np.ndarray  # [heads, hidden units]
    bounds: np.ndarray  # [heads, 2, item features]: LOWER and UPPER of the range that the weights were trained on

    @classmethod
    def from_linear_weights(cls, weights: dict[int, float]) -> ScorerWeights:
        shapes = (
            (FEATURE_COUNT,),
            (HIDDEN_UNIT_COUNT, FEATURE_COUNT),
            (HIDDEN_UNIT_COUNT, CONTEXT_FEATURE_COUNT),
            (HIDDEN_UNIT_COUNT,),
            (HIDDEN_UNIT_COUNT,),
        )
        scorer_weights = cls._make(
            [*(np.zeros((HEAD_COUNT, *shape), np.float32) for shape in shapes), create_unlimited_bounds()]
        )
        scorer_weights.linear[:, list(weights)] = list(weights.values())
        return scorer_weights
