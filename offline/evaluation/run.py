"""Runs the experiments that a data directory supports, and writes the JSON report."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from model.errors import UserError
from model.settings import Rules
from offline.data.sharded_log import ShardedLog
from offline.evaluation import extras
from offline.evaluation.baselines.tuning import BASELINES
from offline.evaluation.plan import HOTELS, EvaluationPlan
from offline.evaluation.results import EvaluationResults
from offline.evaluation.travel import evaluate_travel
from offline.settings import TrainingSettings


def run_evaluation(
    name: str,
    log: ShardedLog,
    plan: EvaluationPlan,
    training: TrainingSettings,
    rules: Rules,
    progress: Callable[[str], None],
) -> EvaluationResults:
    travel_methods = (
        tuple(method for method in plan.methods if method != HOTELS) if len(log.summary.travel_times) else ()
    )
    includes_hotels = HOTELS in plan.methods and bool(len(log.summary.review_times))
    if not (travel_methods or includes_hotels):
        raise UserError(
            f"nothing to evaluate in {name}: `{HOTELS}` needs reviews, and every other method travel events"
        )
    required_modules = [
        module for method in travel_methods if method in BASELINES for module in BASELINES[method].REQUIRED_MODULES
    ]
    extras.require_modules(
        *required_modules, *(["cornac", "matplotlib"] if includes_hotels else []), alternative="choose other --methods"
    )

    results = EvaluationResults(name, None, None)
    if travel_methods:
        results.travel = evaluate_travel(log, replace(plan, methods=travel_methods), training, rules, progress)
    if includes_hotels:
        from offline.evaluation.hotels import experiments

        reviews, catalogue = log.runner.load(log.collect_reviews()), log.runner.load(log.catalogue)
        results.hotels = experiments.run_experiments(reviews, catalogue, progress, plan.quick)
    return results


def write_json(results: EvaluationResults, path: Path) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")
