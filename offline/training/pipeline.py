"""The steps of training, in order."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from model.artifacts.bundle import Bundle
from model.artifacts.parameters import CANDIDATE_LIMIT_NAMES, HEAD_NAMES, ScorerWeights
from model.errors import UserError
from model.profiles import entry_format
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.execution.results import Result, ResultSequence
from offline.settings import TrainingSettings
from offline.training import stages
from offline.training.base import BaseModelTasks, Hyperparameters, fit_base_model
from offline.training.calibration import calibrate_retrieval
from offline.training.device import parse_device
from offline.training.holdout import CaseSample, hold_out_cases
from offline.training.ranking.dataset import RankingDataset, build_ranking_dataset
from offline.training.ranking.scorer_training import INPUT_WEIGHTS, HeadSelection, select_head

# Rolling-origin validation: at each of these quantiles of the travel events' times, a base model is trained and then
# evaluated on the following period. In a large log one origin gives enough cases, and a short period keeps them recent.
ORIGIN_QUANTILES, LARGE_LOG_ORIGIN_QUANTILES = (0.45, 0.65, 0.82), (0.85, 0.98)
LARGE_LOG_EVENT_COUNT, TARGET_VALIDATION_EVENTS = 100_000, 30_000
MIN_EVENTS_FOR_VALIDATION = 200


class _ValidationPeriod(NamedTuple):
    training_log: ShardedLog  # the events before the period
    samples: list[Result[CaseSample]]  # of users who have travelled, and of those who have not


# Tasks are the unit of parallelism. Their arrays are small, so more threads would mostly spin-wait.
@threadpool_limits.wrap(1)
def train_model(log: EventLog | ShardedLog, settings: TrainingSettings) -> Bundle:
    """An `EventLog` is trained on as one shard, in this process."""
    log = ShardedLog.from_log(log) if isinstance(log, EventLog) else log
    if not log.summary.is_trainable:
        raise UserError("cannot train a model: the data has no travel events and no reviews")
    parse_device(settings.device)  # fail before the slow steps
    torch.set_num_threads(1)
    disabled_kinds = [entry_format.CELL] * (not settings.location) + [entry_format.SHOP] * (not settings.shopping)
    if disabled_kinds:
        log = log.transform_shards(_drop_entry_kinds, disabled_kinds)
    if not log.runner.progress.has_remaining_stages:
        expect_training(log, settings)

    # The latest period has the most training data, so its model selects the hyperparameters of all others.
    holdouts = (
        _hold_out_period(log, *period, settings.seed) for period in _find_validation_periods(log, settings)[::-1]
    )
    holdouts = (holdout for holdout in holdouts if len(holdout.training_log.summary.travel_times))
    final_model, hyperparameters = BaseModelTasks(log, settings), Hyperparameters(settings.epochs)
    datasets: list[ResultSequence[RankingDataset]] = []
    final_model.start_embeddings()
    if first_holdout := next(holdouts, None):
        first_model = BaseModelTasks(first_holdout.training_log, settings)
        first_model.start_embeddings()
        first_model.start_examples()
        first_model.start_fitting(hyperparameters, first_holdout.samples)
    final_model.start_examples()
    final_model.start_fitting(
        hyperparameters := first_model.get_hyperparameters() if first_holdout else hyperparameters
    )
    if first_holdout:
        datasets.append(_start_datasets(first_holdout, first_model.start_assembly(), settings.seed))
    for holdout in holdouts:
        datasets.append(
            _start_datasets(holdout, fit_base_model(holdout.training_log, hyperparameters, settings), settings.seed)
        )
    selections = _select_scorer_heads(log, datasets, settings.seed)
    bundle = final_model.start_assembly()
    arguments = bundle, selections, log.shards.results[0], settings
    return log.runner.load(log.runner.submit(stages.CALIBRATION, _finish_bundle, *arguments))


def expect_training(log: ShardedLog, settings: TrainingSettings) -> None:
    """Add one call of `train_model` to the estimate of the time left."""
    period_count = len(_find_validation_periods(log, settings))
    base_stages = [*stages.BASE_MODEL_STAGES, *[stages.HOTELS] * bool(len(log.summary.review_times))]
    expected = base_stages * (period_count + 1) + [stages.HOLDOUT, stages.RANKING_DATASET] * period_count
    expected += [stages.SEGMENT_PRIORS, stages.SCORER] * bool(period_count) + [stages.CALIBRATION]
    log.runner.progress.expect_stages(expected, log.summary.entry_count)


def _drop_entry_kinds(shard: EventLog, kinds: list[int]) -> EventLog:
    return shard.filter_entries(~np.isin(shard.entry_kinds, kinds))


def _find_validation_periods(log: ShardedLog, settings: TrainingSettings) -> list[tuple[int, int]]:
    timestamps = log.summary.travel_times
    if settings.ranking != "blend" or len(timestamps) < MIN_EVENTS_FOR_VALIDATION:
        return []
    quantiles: tuple[float, ...] = ORIGIN_QUANTILES[-settings.validation_periods :]
    if len(timestamps) > LARGE_LOG_EVENT_COUNT:
        quantiles = (float(np.clip(1 - TARGET_VALIDATION_EVENTS / len(timestamps), *LARGE_LOG_ORIGIN_QUANTILES)),)
    origins = np.unique(np.quantile(timestamps, quantiles).astype(np.int64)).tolist()
    return [period for period in pairwise([*origins, entry_format.TIME_MASK]) if period[0] > timestamps[0]]


def _hold_out_period(log: ShardedLog, start_ts: int, end_ts: int, seed: int) -> _ValidationPeriod:
    holdouts = log.runner.map(stages.HOLDOUT, hold_out_cases, log.shards, start_ts, end_ts, seed, len(log.shards))
    samples = [
        log.runner.reduce(stages.HOLDOUT, CaseSample.from_shards, holdouts.select_field(name), log.catalogue)
        for name in ("travelled", "never")
    ]
    return _ValidationPeriod(log.with_shards_before(holdouts.select_field("training_log"), start_ts), samples)


def _start_datasets(period: _ValidationPeriod, bundle: Result[Bundle], seed: int) -> ResultSequence[RankingDataset]:
    """The candidates that `bundle` retrieves for the period's cases, in the order of HEAD_NAMES."""
    runner = period.training_log.runner
    runner.wait_for(*period.samples)
    return runner.map(stages.RANKING_DATASET, _build_dataset, product(period.samples, (False, True)), bundle, seed)


def _build_dataset(task: tuple[Result[CaseSample], bool], bundle: Bundle, seed: int) -> RankingDataset:
    sample, with_place = task
    return build_ranking_dataset(replace(bundle), sample.load_value(), with_place, seed)


def _select_scorer_heads(
    log: ShardedLog, periods: list[ResultSequence[RankingDataset]], seed: int
) -> ResultSequence[HeadSelection]:
    """In the order of HEAD_NAMES. There are none if there were no validation cases."""
    log.runner.wait_for(*periods)
    parts_by_head = zip(*(period.results for period in periods), strict=True)
    datasets = {name: ResultSequence(parts) for name, parts in zip(HEAD_NAMES, parts_by_head, strict=False)}
    return log.runner.map(stages.SCORER, _select_scorer_head, datasets, datasets, seed)


def _select_scorer_head(head_name: str, datasets: dict[str, Sequence[RankingDataset]], seed: int) -> HeadSelection:
    # First trips also teach a traveller's head how to rank new places. The reverse would understate other features.
    dataset, auxiliary_parts = RankingDataset.from_parts(list(datasets[head_name])), datasets.get(f"never_{head_name}")
    auxiliary = RankingDataset.from_parts(list(auxiliary_parts)) if auxiliary_parts else None
    return select_head(dataset, seed, head_name.endswith("place"), auxiliary)


def _finish_bundle(
    bundle: Bundle, selections: Sequence[HeadSelection], shard: EventLog, settings: TrainingSettings
) -> Bundle:
    """`bundle` with the selected scorer heads, and with retrieval calibrated on the users of `shard`."""
    if heads := [selection.head for selection in selections]:
        bundle = replace(bundle, scorer_weights=ScorerWeights(*map(np.stack, zip(*heads, strict=True))))
    bundle, recall = calibrate_retrieval(
        bundle.with_lhrm_only() if settings.ranking == "lhrm" else bundle, shard, settings.seed
    )

    manifest = bundle.manifest
    manifest.validation["list_recall"] = round(recall, 4)
    limits = zip(CANDIDATE_LIMIT_NAMES, np.minimum(bundle.retrieval.candidate_limits, len(bundle.items)), strict=True)
    manifest.choices["breadths"] = ", ".join(f"{name} {limit}" for name, limit in limits)
    if bundle.hotel_model:
        hotel_metrics = bundle.hotel_model.validation.items()
        manifest.validation |= {f"hotel_{name}": value for name, value in hotel_metrics if isinstance(value, float)}
    for head_name, selection in zip(HEAD_NAMES, selections, strict=False):
        manifest.choices[f"{head_name}_blend"] = selection.name
        if selection.ndcg:
            manifest.validation[f"{head_name}_ndcg"] = round(selection.ndcg[selection.name], 4)
            manifest.validation[f"{head_name}_ndcg_popularity"] = round(selection.ndcg["popularity"], 4)
            best_input = max(INPUT_WEIGHTS, key=selection.ndcg.__getitem__)
            manifest.validation[f"{head_name}_ndcg_{best_input}"] = round(selection.ndcg[best_input], 4)
    return replace(bundle, manifest=manifest)
