"""Builds the index, and assembles the results of the training stages into a bundle."""

import time
from typing import NamedTuple

import numpy as np

from model.algorithms import lhrm
from model.algorithms.glohorec.inference import GloHoRec
from model.algorithms.lhrm import Lhrm, UserGroups
from model.artifacts.bundle import Bundle
from model.artifacts.feature_schema import FIRST_ITEM_FEATURE, LHRM_ITEM_BIAS, TRAVEL_DISTANCE
from model.artifacts.index import ItemIndex
from model.artifacts.manifest import Manifest
from model.artifacts.parameters import InteractionStatistics, ItemLiftMatrix, RetrievalParameters, SegmentLifts
from model.profiles.entry_format import TIME_MASK
from model.profiles.vocabulary import Vocabulary
from model.records.record_types import Item
from offline.data.event_log import EventLog
from offline.settings import TrainingSettings
from offline.training.calibration import calibrate_index
from offline.training.embeddings.graph import FittedGraph
from offline.training.embeddings.tokenization import TokenTable, generate_token_batches
from offline.training.embeddings.user_groups import fit_k_means
from offline.training.lhrm.trainer import FittedLhrm
from offline.training.ranking.scorer_training import DEFAULT_WEIGHTS
from offline.training.statistics.counts import ItemStatistics
from offline.training.statistics.item_order import ItemColumns
from offline.training.statistics.item_patterns import compute_travel_distances
from offline.training.statistics.lifts import TokenLifts
from offline.training.statistics.segments import SegmentChoice
from offline.training.statistics.travellers import TravellerGroups

PROTOTYPE_COUNT, PROTOTYPE_SAMPLE_SIZE, PROBE_COUNT = 256, 10_000, 16
# For the cases of a validation model, whose timed requests double most limits.
UNCALIBRATED_CANDIDATE_LIMITS = np.array([60, 36, 9, 9, 15, 2, 3, 12, 24])


class LogDescription(NamedTuple):
    user_count: int
    event_count: int
    travel_event_count: int
    review_count: int
    watermark: int | None


def assemble_bundle(
    description: LogDescription,
    shard: EventLog,
    category_names: dict[int, str],
    items: list[Item],
    columns: ItemColumns,
    tokens: TokenTable,
    user_groups: UserGroups,
    statistics: ItemStatistics,
    travellers: TravellerGroups,
    token_lifts: TokenLifts,
    cluster_lifts: ItemLiftMatrix,
    graph: FittedGraph,
    segment_lifts: SegmentLifts,
    segment_choice: SegmentChoice,
    fitted: FittedLhrm,
    hotel_model: GloHoRec | None,
    settings: TrainingSettings,
) -> Bundle:
    """The index is calibrated on users of `shard`."""
    sample_indices = np.random.default_rng(settings.seed).permutation(len(shard.user_ids))[:PROTOTYPE_SAMPLE_SIZE]
    empty_user_vector, *user_vectors = _compute_user_vectors(
        shard, tokens.vocabulary, user_groups, fitted.lhrm, np.append(-1, sample_indices)
    )
    user_vectors = user_vectors or [empty_user_vector]
    index = ItemIndex.from_vectors(fitted.item_vectors, settings.seed)
    recall = calibrate_index(index, np.array(user_vectors), fitted.item_vectors)
    prototypes = fit_k_means(np.array(user_vectors), PROTOTYPE_COUNT, settings.seed)
    item_features = statistics.item_features.copy()
    item_features[:, LHRM_ITEM_BIAS - FIRST_ITEM_FEATURE] = fitted.item_vectors @ empty_user_vector
    travel_distances = compute_travel_distances(travellers.distance_sums, columns.place_codes)
    item_features[:, TRAVEL_DISTANCE - FIRST_ITEM_FEATURE] = travel_distances

    sizes = {
        "users": description.user_count,
        "events": description.event_count,
        "travel_events": description.travel_event_count,
        "reviews": description.review_count,
        "items": len(items),
        "tokens": len(tokens.keys),
        "clusters": len(user_groups.members),
        "width": settings.width,
    }
    manifest = Manifest(
        created=int(time.time() * 1000),
        trained_until=description.watermark,
        sizes=sizes,
        validation={"index_recall": round(recall, 4)},
        choices={
            "epochs": fitted.epoch_count,
            "search_k": index.search_k,
            "graph": ", ".join(f"{name} {value}" for name, value in graph.choice._asdict().items()),
            "segments": ", ".join(f"{name} {value}" for name, value in segment_choice._asdict().items()),
        },
    )
    probes = np.array(user_vectors[:PROBE_COUNT])
    return Bundle(
        manifest=manifest,
        items=items,
        category_names=category_names,
        index=index,
        hotel_model=hotel_model,
        vocabulary=tokens.vocabulary,
        user_groups=user_groups,
        lhrm=fitted.lhrm,
        statistics=InteractionStatistics(
            token_lifts.lifts, cluster_lifts, fitted.group_vectors, token_lifts.popularity_bias, statistics.seasonality
        ),
        graph=graph.embeddings,
        segment_lifts=segment_lifts,
        booking_transitions=statistics.booking_transitions,
        scorer_weights=DEFAULT_WEIGHTS,
        retrieval=RetrievalParameters(prototypes, UNCALIBRATED_CANDIDATE_LIMITS, index.search_k, probes),
        item_vectors=fitted.item_vectors,
        item_features=item_features,
        empty_user_vector=empty_user_vector,
        interacted_item_count=statistics.interacted_item_count,
        popular_item_count=statistics.popular_item_count,
    )


def _compute_user_vectors(
    log: EventLog, vocabulary: Vocabulary, user_groups: UserGroups, model: Lhrm, user_indices: np.ndarray
) -> np.ndarray:
    batches = []
    for tokens in generate_token_batches(log, vocabulary, user_indices, TIME_MASK):
        embeddings = lhrm.embed_users(tokens, user_groups.token_vectors)
        clusters = lhrm.find_nearest_points(user_groups.centroids, embeddings)
        batches.append(lhrm.compute_user_vectors(model, user_groups, tokens, embeddings, clusters))
    return np.concatenate(batches)
