"""The base model, which is everything except the scorer weights, fitted on one prefix of the event log.

This module only connects tasks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.algorithms.glohorec.inference import GloHoRec
from model.algorithms.lhrm import UserGroups
from model.artifacts.bundle import Bundle
from model.profiles.entry_format import TIME_MASK
from model.records.record_types import Item, Review
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.execution.results import InMemory, Result, ResultSequence
from offline.settings import TrainingSettings
from offline.training import budget, stages
from offline.training.assembly import LogDescription, assemble_bundle
from offline.training.embeddings import categories, tokenization, user_groups
from offline.training.embeddings.graph import GraphChoice, fit_graph_embeddings
from offline.training.embeddings.skipgram import train_skip_gram
from offline.training.embeddings.tokenization import TokenTable
from offline.training.holdout import CaseSample, TokenizedCases, tokenize_cases
from offline.training.lhrm.examples import count_trainable_vectors, sample_examples
from offline.training.lhrm.item_inputs import FOLD_COUNT, build_item_inputs, find_item_groups
from offline.training.lhrm.ray_training import fit_lhrm_on_ray
from offline.training.lhrm.trainer import fit_lhrm
from offline.training.statistics import counts, item_order, lifts, segments
from offline.training.statistics.interactions import Interactions
from offline.training.statistics.item_order import ItemColumns
from offline.training.statistics.segments import SegmentChoice
from offline.training.statistics.travellers import TravellerGroups, describe_travellers

# Lifts are computed for one block of tokens at a time, which holds about as much as this many shards.
SHARDS_PER_TOKEN_BLOCK = 6


class Hyperparameters(NamedTuple):
    """Selected with the first validation model, and reused by the others. None selects by early stopping."""

    epoch_count: int | None
    graph: GraphChoice = GraphChoice()
    segments: SegmentChoice = SegmentChoice()


class CountedItems(NamedTuple):
    items: Result[list[Item]]
    columns: Result[ItemColumns]
    statistics: Result[counts.ItemStatistics]
    interactions: Result[Interactions]
    shard_counts: ResultSequence[counts.ShardCounts]


class BaseModelTasks:
    """Call the `start_` methods in order. Each returns while its longest task runs, so two models can be interleaved.

    Nothing is fitted on data outside `log`.
    """

    def __init__(self, log: ShardedLog, settings: TrainingSettings) -> None:
        self._log, self._runner, self._settings = log, log.runner, settings

    def start_embeddings(self) -> None:
        log, runner, settings, summary = self._log, self._runner, self._settings, self._log.summary
        catalogue_columns = runner.reduce(stages.VOCABULARY, ItemColumns.from_items, log.catalogue)
        self._tokens = fit_token_table(log, catalogue_columns)
        self._groups = _fit_user_groups(log, self._tokens, settings)
        self._items, self._columns, self._statistics, self._interactions, shard_counts = count_items(
            log, catalogue_columns
        )
        trip_share = budget.ITEM_SKIP_GRAM.compute_affordable_share(settings, len(summary.travel_times))
        trips = shard_counts.select_field("trips")[: math.ceil(trip_share * len(log.shards))]
        item_count = len(runner.load(self._columns).keys)
        self._item_embeddings = runner.submit(stages.ITEM_SKIP_GRAM, train_skip_gram, trips, item_count, settings)
        self._hotel_model = None
        if len(summary.review_times):
            reviews = log.collect_reviews()
            self._hotel_model = runner.submit(stages.HOTELS, _fit_hotel_model, reviews, log.catalogue, settings.seed)

    def start_examples(self) -> None:
        runner, settings, shards = self._runner, self._settings, self._log.shards
        profile_inputs = self._columns, self._tokens.select_field("vocabulary"), self._groups
        self._traveller_shards = runner.map(stages.TRAVELLERS, describe_travellers, shards, *profile_inputs)
        event_count = len(self._log.summary.travel_times)
        event_share = budget.LHRM_TRAINING.compute_affordable_share(settings, event_count)
        vector_count = count_trainable_vectors(int(event_count * event_share))
        examples = runner.map(
            stages.EXAMPLES, sample_examples, shards, *profile_inputs, event_share, vector_count, settings
        )
        shard_groups, members = self._traveller_shards.select_field("groups"), self._groups.select_field("members")
        self._travellers = runner.reduce(stages.TRAVELLERS, TravellerGroups.from_shards, shard_groups)
        group_inputs = self._interactions, self._travellers, members
        item_groups = runner.map(stages.ITEM_GROUPS, find_item_groups, range(FOLD_COUNT), *group_inputs, settings)
        self._cluster_lifts = runner.reduce(
            stages.ITEM_GROUPS, lifts.compute_cluster_lifts, *group_inputs, self._statistics
        )
        item_arguments = self._items, self._statistics, self._item_embeddings, item_groups, vector_count
        item_inputs = runner.reduce(stages.ITEM_GROUPS, build_item_inputs, *item_arguments)
        popularity = self._statistics.select_field("popularity")
        self._lhrm_inputs = examples, item_inputs, members, popularity, self._cluster_lifts

    def start_fitting(self, hyperparameters: Hyperparameters, validation: Sequence[Result[CaseSample]] = ()) -> None:
        """With `validation`, the graph and segment choices are selected on it."""
        log, runner, settings = self._log, self._runner, self._settings
        graph_choice: GraphChoice | Result[TokenizedCases] = hyperparameters.graph
        self._segment_choice: Result[SegmentChoice] = InMemory(hyperparameters.segments)
        segment_inputs = self._travellers, self._interactions, self._columns, self._tokens
        if validation:
            vocabulary = self._tokens.select_field("vocabulary")
            graph_choice = cases = runner.reduce(stages.HOLDOUT, tokenize_cases, vocabulary, self._items, *validation)
            self._segment_choice = runner.submit(
                stages.SEGMENT_PRIORS, segments.select_segment_choice, *segment_inputs, self._statistics, cases
            )
        lhrm_inputs = *self._lhrm_inputs, hyperparameters.epoch_count
        if not runner.ray_train_workers:
            self._lhrm = runner.submit(stages.LHRM, fit_lhrm, *lhrm_inputs, settings)
        graph_share = budget.JOINT_GRAPH.compute_affordable_share(settings, log.summary.entry_count)
        graph_inputs = log.shards, self._tokens, self._columns, self._statistics, graph_choice
        self._graph = runner.submit(stages.GRAPH, fit_graph_embeddings, *graph_inputs, graph_share, settings.seed)

        block_count = math.ceil(len(log.shards) / SHARDS_PER_TOKEN_BLOCK)
        blocks, indicators = (range(block_count), block_count), self._traveller_shards.select_field("token_indicator")
        lift_inputs = indicators, self._interactions, self._statistics, self._columns, self._tokens
        self._lift_blocks = runner.map(stages.TOKEN_LIFTS, lifts.compute_token_lifts, *blocks, *lift_inputs)
        self._segment_blocks = runner.map(
            stages.SEGMENT_LIFTS, segments.fit_segment_lifts, *blocks, *segment_inputs, self._segment_choice
        )
        if runner.ray_train_workers:  # this blocks the driver, so it follows the tasks that can run meanwhile
            runner.wait_for(*lhrm_inputs)
            ray_arguments = lhrm_inputs, settings, runner.ray_train_workers, runner.create_writer()
            self._lhrm = runner.run_in_driver(stages.LHRM, fit_lhrm_on_ray, *ray_arguments)

    def get_hyperparameters(self) -> Hyperparameters:
        load = self._runner.load
        return Hyperparameters(load(self._lhrm).epoch_count, load(self._graph).choice, load(self._segment_choice))

    def start_assembly(self) -> Result[Bundle]:
        """The bundle has the default scorer weights."""
        log, runner, summary = self._log, self._runner, self._log.summary
        token_lifts = runner.reduce(stages.TOKEN_LIFTS, lifts.TokenLifts.from_blocks, self._lift_blocks)
        segment_lifts = runner.reduce(stages.SEGMENT_LIFTS, segments.merge_segment_lifts, self._segment_blocks)
        description = LogDescription(
            summary.user_count, summary.entry_count, len(summary.travel_times), len(summary.review_times), log.watermark
        )
        return runner.submit(
            stages.INDEX,
            assemble_bundle,
            *(description, log.shards.results[0], log.item_log.select_field("category_name_by_hash")),
            *(self._items, self._columns, self._tokens, self._groups, self._statistics, self._travellers),
            *(token_lifts, self._cluster_lifts, self._graph, segment_lifts, self._segment_choice),
            *(self._lhrm, self._hotel_model, self._settings),
        )


def fit_base_model(log: ShardedLog, hyperparameters: Hyperparameters, settings: TrainingSettings) -> Result[Bundle]:
    tasks = BaseModelTasks(log, settings)
    tasks.start_embeddings()
    tasks.start_examples()
    tasks.start_fitting(hyperparameters)
    return tasks.start_assembly()


def fit_token_table(log: ShardedLog, catalogue_columns: Result[ItemColumns]) -> Result[TokenTable]:
    runner, travel_categories = log.runner, None
    payload_counts = runner.map(stages.VOCABULARY, tokenization.count_payloads, log.shards)
    all_categories = runner.load(runner.reduce(stages.VOCABULARY, _list_learnable_categories, log.item_log))
    if all_categories is not None:
        shard_counts = ResultSequence(
            runner.reduce(stages.VOCABULARY, categories.count_categories, shard, catalogue_columns, all_categories)
            for shard in log.shards.results
        )
        travel_categories = runner.reduce(
            stages.VOCABULARY, categories.find_travel_categories, shard_counts, all_categories
        )
    return runner.reduce(
        stages.VOCABULARY, tokenization.build_token_table, payload_counts, travel_categories, all_categories is None
    )


def count_items(log: ShardedLog, catalogue_columns: Result[ItemColumns]) -> CountedItems:
    runner, travel_times = log.runner, log.summary.travel_times
    interaction_counts = ResultSequence(
        runner.reduce(stages.ITEM_COUNTS, item_order.count_interactions, shard, catalogue_columns)
        for shard in log.shards.results
    )
    items = runner.reduce(stages.ITEM_COUNTS, item_order.sort_items, log.catalogue, interaction_counts)
    columns = runner.reduce(stages.ITEM_COUNTS, ItemColumns.from_items, items)
    # An event with a future timestamp must not increase the age of the others.
    reference_ts = int(travel_times[travel_times <= (log.watermark or TIME_MASK)].max(initial=0))
    shard_counts = runner.map(stages.ITEM_COUNTS, counts.count_travel_events, log.shards, columns, reference_ts)
    statistics = runner.reduce(
        stages.ITEM_COUNTS, counts.compute_item_statistics, shard_counts.select_field("sums"), columns
    )
    interactions = runner.reduce(
        stages.ITEM_COUNTS, Interactions.from_shards, shard_counts.select_field("interactions")
    )
    return CountedItems(items, columns, statistics, interactions, shard_counts)


def _list_learnable_categories(item_log: EventLog) -> np.ndarray | None:
    """None if the setting `categories` names the travel-related ones."""
    return None if item_log.categories else np.array(sorted(item_log.category_name_by_hash), np.int64)


def _fit_user_groups(log: ShardedLog, tokens: Result[TokenTable], settings: TrainingSettings) -> Result[UserGroups]:
    user_share = budget.TOKEN_SKIP_GRAM.compute_affordable_share(settings, log.summary.entry_count)
    shard_count, share_of_shard = budget.split_user_share(user_share, len(log.shards))
    arguments = tokens, share_of_shard, shard_count, settings
    shards = log.runner.map(stages.SENTENCES, user_groups.build_user_sentences, log.shards[:shard_count], *arguments)
    return log.runner.submit(
        stages.SKIP_GRAM, user_groups.fit_user_groups, shards.select_field("sentences"), shards, tokens, settings
    )


def _fit_hotel_model(reviews: list[Review], catalogue: list[Item], seed: int) -> GloHoRec:
    from offline.training.glohorec.fitting import fit_glohorec  # tomotopy is slow to import

    return fit_glohorec(reviews, catalogue, seed)
