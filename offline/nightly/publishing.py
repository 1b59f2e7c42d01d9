"""Trains a model and publishes it, with or without the check against the live one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from model.artifacts.bundle import Bundle
from model.artifacts.parameters import MIN_LIST_RECALL
from model.artifacts.registry import Registry
from model.errors import UserError
from model.settings import Rules
from offline.data.sharded_log import ShardedLog
from offline.evaluation.reports.sections import format_timestamp
from offline.nightly.comparison import Comparison, ModelComparator, find_failure, get_timestamps_after, get_watermark
from offline.settings import NightlySettings


class Outcome(NamedTuple):
    verdict: Literal["published", "stored", "waiting", "refused"]
    detail: str

    def __str__(self) -> str:
        return f"{self.verdict}: {self.detail}"


@dataclass(frozen=True)
class Publisher:
    """The caller holds `registry.lock_retraining()`. If `promote` is False, a new model is stored but not made live."""

    registry: Registry
    train_model: Callable[[ShardedLog], Bundle]
    rules: Rules
    settings: NightlySettings
    on_progress: Callable[[str], None]
    promote: bool = True
    # Adds one call of `train_model` to the estimate of the time left.
    expect_training: Callable[[ShardedLog], None] = lambda _: None

    def retrain_without_check(self, log: ShardedLog) -> Outcome:
        self.registry.read_pointer()  # a corrupt pointer must raise before training, not after
        return self._publish_bundle(self.train_model(log), None, "not checked")

    def retrain_with_check(self, log: ShardedLog) -> Outcome:
        """Publish only if a model trained this way is no worse than the live one on cases that neither has seen.

        The candidate that is evaluated is trained without the latest events. Publishing it would leave every live model
        stale by that period, so once it passes, the published model is retrained on all of `log`.
        """
        version = self.registry.read_pointer().live
        if version is None:
            return self._publish_bundle(self.train_model(log), None, "the first model, with none to check it against")
        if not log.summary.is_trainable:  # an upstream failure, not merely a lack of new events
            raise UserError(f"the data has no travel events and no reviews, so {version} stays live")
        live_bundle = self.registry.load_bundle(version)
        min_cases = self.settings.min_cases
        unseen_timestamps = get_timestamps_after(log, get_watermark(live_bundle.manifest, log))
        sufficient_timestamps = [timestamps for timestamps in unseen_timestamps if len(timestamps) >= min_cases]
        if not sufficient_timestamps:
            case_count = max(map(len, unseen_timestamps))
            detail = f"{version} stays; {case_count:,} cases are newer than it, and a check needs {min_cases:,}"
            return Outcome("waiting", detail)

        # The candidate trains on the earlier half of the unseen events, so that the check detects bad new data too.
        start_ts = min(int(timestamps[-max(len(timestamps) // 2, min_cases)]) for timestamps in sufficient_timestamps)
        self.on_progress(f"scoring {version} on the cases from {format_timestamp(start_ts)} on")
        comparator = ModelComparator(log, start_ts, self.settings.max_cases, live_bundle, self.rules)
        self.on_progress("training a candidate without those cases")
        candidate_log = log.truncate_at(start_ts)
        self.expect_training(candidate_log)
        self.expect_training(log)
        held_out_results = comparator.compare_model(self.train_model(candidate_log))
        if failure := find_failure(held_out_results, self.settings):
            results = _format_comparisons(held_out_results)
            return Outcome("refused", f"{version} stays; the candidate {failure}: {results}")

        self.on_progress("the candidate passed; training on all events")
        final_bundle = self.train_model(log)
        # It was trained on these cases, so passing proves little, but failing shows a broken training run.
        if failure := find_failure(in_sample_results := comparator.compare_model(final_bundle), self.settings):
            results = _format_comparisons(in_sample_results)
            return Outcome("refused", f"{version} stays; the model trained on everything {failure}: {results}")
        note = f"checked against {version}: {_format_comparisons(held_out_results)}"
        return self._publish_bundle(final_bundle, version, note)

    def _publish_bundle(self, bundle: Bundle, expected_live_version: str | None, note: str) -> Outcome:
        if (recall := bundle.manifest.validation["list_recall"]) < MIN_LIST_RECALL:
            return Outcome(
                "refused",
                f"nothing is stored; the new model's list recall is {recall:.4f} at the largest candidate limits, "
                f"below the required {MIN_LIST_RECALL}",
            )
        version = self.registry.add_bundle(bundle)
        if not self.promote:
            return Outcome("stored", f"{version}; {note}")
        self.registry.promote_version(version, expected_live_version)
        self.registry.prune_versions(self.settings.keep)
        return Outcome("published", f"{version}; {note}")


def _format_comparisons(comparisons: list[Comparison]) -> str:
    return "; ".join(map(str, comparisons))
