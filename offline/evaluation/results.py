"""The results of an evaluation. The field names are the keys of report.json."""

from typing import Any

from msgspec import Struct

from offline.evaluation.metrics import Estimate

REPORT_FORMAT = 1


class GroupMetrics(Struct):
    """The metrics of one method, on one task, for one group of users."""

    ndcg: Estimate
    hit_rate: Estimate
    coverage: Estimate
    ndcg_difference: Estimate | None = None  # this method minus the one it is `against`, on the same cases
    settings: str | None = None  # the hyperparameters selected on the validation period


class MethodResults(Struct):
    """`figures[task][group]` holds the metrics. A group with no cases is absent."""

    against: str | None
    figures: dict[str, dict[str, GroupMetrics]]


class GroupSize(Struct):
    cases: int
    users: int


class TravelResults(Struct):
    k: int
    items: int
    training_events: int
    start: int
    end: int
    validation_start: int | None  # None when the baselines were not tuned
    without_shopping: int
    sizes: dict[str, dict[str, GroupSize]]
    methods: dict[str, MethodResults]


class EvaluationResults(Struct):
    data: str
    travel: TravelResults | None
    hotels: dict[str, Any] | None
    format: int = REPORT_FORMAT
