"""Compiles the kernels into their disk cache: in `make install`, or on another core while the demo trains.

Compiling depends only on the types of a bundle's arrays, so a bundle of zeros is sufficient.
"""

import numpy as np

from model.algorithms.graph import embed_domains
from model.algorithms.lhrm import Lhrm, PointSet, Tower, UserGroups
from model.artifacts.bundle import Bundle
from model.artifacts.feature_schema import FEATURE_COUNT, FIRST_ITEM_FEATURE
from model.artifacts.index import ItemIndex
from model.artifacts.manifest import Manifest
from model.artifacts.parameters import (
    MIN_CANDIDATE_LIMITS,
    BookingTransitions,
    GraphEmbeddings,
    InteractionStatistics,
    ItemLiftMatrix,
    LogLiftMatrix,
    RetrievalParameters,
    ScorerWeights,
    SegmentLifts,
)
from model.engine import Engine
from model.kernels import hash_table
from model.profiles.event_batch import EventBatch
from model.profiles.feedback import find_effective_trips
from model.profiles.vocabulary import Vocabulary
from model.records.record_types import Item
from model.settings import Rules
from streams.kafka.partitioner import compute_partition
from streams.kafka.record_batches import ProducerState, encode_record_batch

DIMENSION = 8


def build_zero_bundle() -> Bundle:
    def make_zeros(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    vectors, no_keys = make_zeros(2, DIMENSION), np.zeros(0, np.int64)
    tower = Tower(
        make_zeros(DIMENSION, 2 * DIMENSION),
        make_zeros(DIMENSION),
        make_zeros(DIMENSION, 3 * DIMENSION),
        make_zeros(DIMENSION),
    )
    lift_matrix = ItemLiftMatrix(np.zeros(3, np.int64), np.zeros(0, np.int32), make_zeros(0))
    log_lift_matrix = LogLiftMatrix.from_row_count(2)
    graph_vectors = np.zeros((2, 64), np.uint16)
    return Bundle(
        manifest=Manifest(created=0, trained_until=None),
        items=[Item("a"), Item("b")],
        category_names={},
        index=ItemIndex.from_vectors(vectors, seed=0),
        hotel_model=None,
        vocabulary=Vocabulary(hash_table.build_table(no_keys), False),
        user_groups=UserGroups(vectors, PointSet.from_vectors(vectors), make_zeros(2, 2, DIMENSION)),
        lhrm=Lhrm(make_zeros(DIMENSION, DIMENSION), vectors, tower, tower, no_keys, make_zeros(0, DIMENSION)),
        statistics=InteractionStatistics(
            lift_matrix, lift_matrix, make_zeros(0, DIMENSION), make_zeros(2), make_zeros(0, 0)
        ),
        graph=GraphEmbeddings(graph_vectors, graph_vectors, make_zeros(2, 64), np.zeros((2, 1), np.int32)),
        segment_lifts=SegmentLifts(log_lift_matrix, make_zeros(2), log_lift_matrix),
        booking_transitions=BookingTransitions(log_lift_matrix, np.zeros(2, np.bool_)),
        scorer_weights=ScorerWeights.from_linear_weights({}),
        retrieval=RetrievalParameters(vectors, MIN_CANDIDATE_LIMITS, 1, vectors),
        item_vectors=vectors,
        item_features=make_zeros(2, FEATURE_COUNT - FIRST_ITEM_FEATURE),
        empty_user_vector=make_zeros(DIMENSION),
        interacted_item_count=0,
        popular_item_count=0,
    )


def compile_kernels() -> None:
    engine = Engine(build_zero_bundle(), Rules())
    engine.warm_up()
    # Producers' kernels.
    compute_partition("", 1)
    encode_record_batch([(b"", b"")], 0, ProducerState())
    # Training's kernels, and its argument types for others.
    find_effective_trips(np.zeros((0, 2), np.int64), np.zeros(1, np.int64))
    embed_domains(engine.update_profiles(EventBatch(), [], 0).profiles.tokens, np.zeros((2, 64), np.float32))


if __name__ == "__main__":
    compile_kernels()
