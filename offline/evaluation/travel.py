"""The travel experiment: train on the earlier events, then rank items for each later travel event."""

from collections.abc import Callable, Iterator

import numpy as np

from model.artifacts.bundle import Bundle
from model.errors import UserError
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.evaluation import metrics
from offline.evaluation.baselines.lists import BaselineRunner
from offline.evaluation.baselines.tuning import BASELINES, run_baseline
from offline.evaluation.labelled_requests import (
    USER_GROUPS,
    HoldoutPeriod,
    LabelledRequests,
    RankedLists,
    compute_split_time,
)
from offline.evaluation.plan import ABLATIONS, LHRM, LHRM_PAPER, PRODUCT, EvaluationPlan
from offline.evaluation.results import GroupMetrics, GroupSize, MethodResults, TravelResults
from offline.settings import TrainingSettings

VALIDATION_SHARE = 0.25  # of the training period's travel events
ProgressCallback = Callable[[str], None]


def evaluate_travel(
    log: ShardedLog, plan: EvaluationPlan, training: TrainingSettings, rules: Rules, progress: ProgressCallback
) -> TravelResults:
    test_period = hold_out_period(log, plan.train_share, plan)
    training_log = log.truncate_at(test_period.start_ts).transform_shards(_drop_users_without_entries)
    lists: dict[str, dict[str, RankedLists]] = {}
    for name, bundle in _train_models(training_log, plan, training, progress):
        progress(f"{name}: ranking the test period")
        lists[name] = {
            task: requests.generate_lists(bundle, rules, test_period.log)
            for task, requests in test_period.tasks.items()
        }

    settings, validation_runner = {}, None
    if baselines := [name for name in plan.methods if name in BASELINES]:
        test_runner = BaselineRunner(test_period, rules)
        validation_runner = (
            None if plan.quick else BaselineRunner(hold_out_period(training_log, 1 - VALIDATION_SHARE, plan), rules)
        )
        for name in baselines:
            lists[name], settings[name] = run_baseline(name, validation_runner, test_runner, progress)

    progress("resampling users for the intervals")
    return TravelResults(
        k=plan.k,
        items=len(test_period.log.catalogue),
        training_events=len(training_log.summary.travel_times),
        start=test_period.start_ts,
        end=int(log.summary.travel_times[-1]),
        validation_start=validation_runner.period.start_ts if validation_runner else None,
        without_shopping=test_period.no_shopping_case_count,
        sizes={task: _compute_group_sizes(requests) for task, requests in test_period.tasks.items()},
        methods={name: _evaluate_method(name, lists, settings.get(name, {}), test_period) for name in lists},
    )


def hold_out_period(log: ShardedLog, train_share: float, plan: EvaluationPlan) -> HoldoutPeriod:
    # The baselines' libraries fit on one matrix of all users, in memory.
    has_baselines = any(name in BASELINES for name in plan.methods)
    return HoldoutPeriod.from_log(log, find_holdout_start(log, train_share), plan.k, plan.max_cases, has_baselines)


def find_holdout_start(log: ShardedLog, train_share: float) -> int:
    times = log.summary.travel_times
    if not len(times) or (start_ts := compute_split_time(log, train_share)) == times[0]:
        raise UserError(f"{len(times):,} travel events are too few, or too close in time, to hold out a later period")
    return start_ts


def _drop_users_without_entries(shard: EventLog) -> EventLog:
    """Empty users would shift training's random draws, so the model would differ from the one `retrain` trains."""
    return shard.select_users(np.diff(shard.user_starts) > 0)


def _train_models(
    training_log: ShardedLog, plan: EvaluationPlan, settings: TrainingSettings, progress: ProgressCallback
) -> Iterator[tuple[str, Bundle]]:
    def train_variant(name: str, overrides: dict[str, object]) -> Bundle:
        from offline.training.pipeline import train_model  # baselines alone need no torch

        progress(f"{name}: training")
        return train_model(training_log, settings.model_copy(update=overrides))

    if PRODUCT in plan.methods or LHRM in plan.methods:
        bundle = train_variant(PRODUCT, {})
        if PRODUCT in plan.methods:
            yield PRODUCT, bundle
        if LHRM in plan.methods:
            yield LHRM, bundle.with_lhrm_only()
    if LHRM_PAPER in plan.methods:
        yield LHRM_PAPER, train_variant(LHRM_PAPER, {"form": "paper", "ranking": "lhrm"})
    for name, overrides in ABLATIONS.items():
        if name in plan.methods:
            bundle = train_variant(name, overrides)
            yield f"{PRODUCT} {name}", bundle
            yield f"{LHRM} {name}", bundle.with_lhrm_only()


def _get_group_indices(requests: LabelledRequests) -> dict[str, np.ndarray]:
    return {group: case_indices for group in USER_GROUPS if len(case_indices := requests.get_group_indices(group))}


def _compute_group_sizes(requests: LabelledRequests) -> dict[str, GroupSize]:
    return {
        group: GroupSize(len(case_indices), len(set(requests.user_indices[case_indices])))
        for group, case_indices in _get_group_indices(requests).items()
    }


def _evaluate_method(
    name: str, lists: dict[str, dict[str, RankedLists]], settings: dict[str, dict[str, str]], test_period: HoldoutPeriod
) -> MethodResults:
    """A variant of LHRM is compared with LHRM, and every other method with the product."""
    reference = LHRM if name.startswith(LHRM) and name != LHRM else PRODUCT
    method = MethodResults(reference if reference in lists and reference != name else None, {})
    for task, requests in test_period.tasks.items():
        method_lists = lists[name][task]
        scores = requests.compute_ndcg(method_lists)
        differences = scores - requests.compute_ndcg(lists[reference][task]) if method.against else None
        method.figures[task] = {}
        for group, case_indices in _get_group_indices(requests).items():
            user_indices = requests.user_indices[case_indices]
            method.figures[task][group] = GroupMetrics(
                metrics.bootstrap_mean(scores[case_indices], user_indices),
                metrics.bootstrap_mean(scores[case_indices] > 0, user_indices),
                metrics.estimate_coverage(
                    [method_lists[case_index] for case_index in case_indices],
                    user_indices,
                    len(test_period.log.catalogue),
                ),
                None if differences is None else metrics.bootstrap_mean(differences[case_indices], user_indices),
                settings.get(task, {}).get(group) or None,
            )
    return method
