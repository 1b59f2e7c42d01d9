"""The check on a new model. Training is replaced by models of known quality, so that each verdict can be forced."""

import re
import time
from dataclasses import replace

import msgspec
import pytest

from model.artifacts import feature_schema
from model.artifacts.parameters import ScorerWeights
from model.artifacts.registry import Registry
from model.errors import UserError
from model.records.record_types import Review, Travel
from model.settings import Rules
from offline.data.cases import ACTIVE
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.evaluation.labelled_requests import LabelledRequests, build_review_requests, compute_split_time
from offline.evaluation.metrics import Estimate
from offline.nightly.comparison import Comparison, ModelComparator, find_failure
from offline.nightly.publishing import Publisher
from offline.settings import NightlySettings

pytestmark = pytest.mark.slow

START_S = 1_700_000_000


@pytest.fixture(scope="module")
def inverted_bundle(bundle):
    return replace(
        bundle,
        scorer_weights=ScorerWeights.from_linear_weights(
            {feature_schema.LHRM_SCORE: -1.0, feature_schema.LHRM_ITEM_BIAS: -1.0}
        ),
        hotel_model=None,
    )


class NightlyRun:
    """A registry whose live model was trained up to `trained_until`, and a stub trainer that returns `bundles`."""

    def __init__(self, directory, live_bundle, trained_until, *bundles):
        self.registry, self.bundles, self.training_watermarks = Registry(directory), list(bundles), []
        self.live_version = self.registry.add_bundle(set_trained_until(live_bundle, trained_until))
        self.registry.promote_version(self.live_version)

    def train_model(self, log):
        self.training_watermarks.append(log.watermark)
        return set_trained_until(self.bundles.pop(0), log.watermark)

    def retrain_model(self, log, promote=True, **settings):
        nightly_settings = NightlySettings(**{"min_cases": 50, "max_cases": 150} | settings)
        return Publisher(self.registry, self.train_model, Rules(), nightly_settings, print, promote).retrain_with_check(
            ShardedLog.from_log(log, 3)
        )


def set_trained_until(bundle, trained_until):
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, trained_until=trained_until))


def test_the_candidate_is_evaluated_on_held_out_cases_and_the_published_model_is_trained_on_all(tmp_path, log, bundle):
    trained_until = compute_split_time(log, 0.6)
    nightly = NightlyRun(tmp_path, bundle, trained_until, bundle, bundle)
    assert nightly.retrain_model(log).verdict == "published"
    assert trained_until < nightly.training_watermarks[0] < compute_split_time(log, 0.85)
    assert nightly.registry.load_live_bundle().manifest.trained_until == log.watermark
    assert nightly.registry.rollback() == nightly.live_version


@pytest.mark.parametrize("failing_model", ["the candidate", "the model trained on everything"])
def test_a_worse_model_is_refused_and_nothing_is_stored(tmp_path, log, bundle, inverted_bundle, failing_model):
    bundles = [inverted_bundle] if failing_model == "the candidate" else [bundle, inverted_bundle]
    nightly = NightlyRun(tmp_path, bundle, compute_split_time(log, 0.6), *bundles)
    assert str(nightly.retrain_model(log)).startswith(
        f"refused: {nightly.live_version} stays; {failing_model} is worse: trips NDCG"
    )
    assert nightly.registry.list_versions() == [nightly.live_version] == [nightly.registry.read_pointer().live]


def test_a_better_model_is_published(tmp_path, log, bundle, inverted_bundle):
    assert (
        NightlyRun(tmp_path, inverted_bundle, compute_split_time(log, 0.6), bundle, bundle).retrain_model(log).verdict
        == "published"
    )


@pytest.mark.parametrize("quantile", [0.999, 1.0])
def test_with_too_few_unseen_cases_nothing_is_trained_and_the_live_model_stays(tmp_path, log, bundle, quantile):
    nightly = NightlyRun(tmp_path, bundle, log.watermark if quantile == 1 else compute_split_time(log, quantile))
    assert nightly.retrain_model(log).verdict == "waiting"
    assert not nightly.training_watermarks and nightly.registry.list_versions() == [nightly.live_version]


def test_with_reviews_alone_the_hotel_lists_are_checked(tmp_path, log, bundle, inverted_bundle):
    reviews = EventLog.from_records([*log.items, *log.reviews])
    outcome = NightlyRun(tmp_path, bundle, compute_split_time(log, 0.3), inverted_bundle).retrain_model(reviews)
    assert outcome.verdict == "refused" and "hotels NDCG" in outcome.detail and "trips" not in outcome.detail


def test_a_model_that_is_only_stored_does_not_serve(tmp_path, log, bundle):
    nightly = NightlyRun(tmp_path, bundle, compute_split_time(log, 0.6), bundle, bundle)
    assert nightly.retrain_model(log, promote=False).verdict == "stored"
    assert len(nightly.registry.list_versions()) == 2 and nightly.registry.read_pointer().live == nightly.live_version


def test_a_manual_promotion_during_training_is_not_overwritten(tmp_path, log, bundle):
    class InterruptedRun(NightlyRun):
        def train_model(self, log):
            self.registry.promote_version(operator_version)
            return super().train_model(log)

    nightly = InterruptedRun(tmp_path, bundle, compute_split_time(log, 0.6), bundle, bundle)
    operator_version = nightly.registry.add_bundle(bundle)
    with pytest.raises(UserError, match="stored but not live"):
        nightly.retrain_model(log)
    assert nightly.registry.read_pointer().live == operator_version


@pytest.mark.parametrize(
    ("case_count", "difference", "is_worse"),
    [
        (500, Estimate(0.01, -0.02, 0.04), False),
        (500, Estimate(0.0, 0.0, 0.0), False),
        (500, Estimate(-0.004, -0.012, 0.004), False),  # small and not significant
        (500, Estimate(-0.004, -0.006, -0.002), True),  # small but significant
        (500, Estimate(-0.03, -0.08, 0.02), True),  # not significant but large
        (50, Estimate(-0.03, -0.08, 0.02), False),  # large, but on fewer than `min_cases` cases
        (50, Estimate(-0.05, -0.08, -0.02), True),
        (1, Estimate(-0.05, -0.05, -0.05), False),  # too few cases for an interval
    ],
)
def test_a_regression_counts_when_it_is_significant_or_large(case_count, difference, is_worse):
    assert (
        Comparison("trips", case_count, 0.2, 0.2 + difference.value, difference).is_worse(NightlySettings()) == is_worse
    )


def test_a_cold_start_regression_is_not_masked_by_a_gain_among_active_users(tmp_path, log, bundle, monkeypatch):
    def generate_lists(labelled, model, rules, log):
        """The live model has hits only for cold-start users, and any other model only for active users."""
        is_correct = (labelled.status == ACTIVE) != (model.version == nightly.live_version)
        return [
            list(relevant_items) if is_hit else []
            for relevant_items, is_hit in zip(labelled.relevant_items, is_correct, strict=True)
        ]

    monkeypatch.setattr(LabelledRequests, "generate_lists", generate_lists)
    nightly = NightlyRun(tmp_path, bundle, compute_split_time(log, 0.6), bundle)
    outcome = nightly.retrain_model(log)
    assert outcome.verdict == "refused"
    assert re.search(r"trips NDCG \S+ against \S+ \+.*cold-start NDCG 0.0000 against 1.0000", outcome.detail)


def test_hotel_lists_are_compared_when_reviews_follow_bookings(log, bundle):
    comparator = ModelComparator(ShardedLog.from_log(log, 3), compute_split_time(log, 0.8), 150, bundle, Rules())
    inverted_hotel_bundle = replace(
        bundle, scorer_weights=ScorerWeights.from_linear_weights({feature_schema.GLOHOREC_SCORE: -1.0})
    )
    (hotels,) = (
        comparison for comparison in comparator.compare_model(inverted_hotel_bundle) if comparison.kind == "hotels"
    )
    assert 0 < hotels.old_ndcg < 0.9 and hotels.is_worse(NightlySettings())


def test_a_hotel_request_precedes_the_first_interaction_with_that_hotel():
    events = [Travel("u", "other", START_S), Travel("u", "a", START_S + 50), Travel("u", "a", START_S + 60, "book")]
    reviews = [Review("u", "a", 5, ts=START_S + 900), Review("v", "a", 5, ts=START_S + 700)]
    requests = build_review_requests(
        EventLog.from_records([*events, *reviews, Travel("v", "a", START_S + 800)]), reviews
    ).requests
    assert [request.ts for request in requests] == [(START_S + 49) * 1000, (START_S + 699) * 1000]


@pytest.mark.parametrize("withdrawn_topic", ["hotel", None])
def test_a_comparison_in_which_neither_model_has_a_hit_does_not_pass(tmp_path, log, bundle, withdrawn_topic):
    items = [
        msgspec.structs.replace(item, available=False) if withdrawn_topic in (None, item.topic) else item
        for item in log.items
    ]
    nightly = NightlyRun(tmp_path, bundle, compute_split_time(log, 0.6), bundle, bundle)
    outcome = nightly.retrain_model(replace(log, items=items))
    assert outcome.verdict == "refused" and "could not be checked" in outcome.detail
    assert "hotels inconclusive" in outcome.detail and nightly.registry.list_versions() == [nightly.live_version]


def test_a_few_cases_without_hits_neither_pass_nor_fail_a_model():
    tie, settings = Estimate(0.0, 0.0, 0.0), NightlySettings()
    small_inconclusive = Comparison("cold-start", 5, 0.0, 0.0, tie)
    assert find_failure([Comparison("trips", 500, 0.2, 0.2, tie), small_inconclusive], settings) is None
    assert find_failure([small_inconclusive], settings) == "could not be checked"


@pytest.mark.parametrize("path", ["first model", "checked", "unchecked", "stored only"])
def test_a_model_with_low_list_recall_is_not_stored(tmp_path, log, bundle, path):
    low_recall_bundle = replace(
        bundle, manifest=msgspec.structs.replace(bundle.manifest, validation={"list_recall": 0.64})
    )
    registry = Registry(tmp_path)
    if path != "first model":
        registry.promote_version(registry.add_bundle(set_trained_until(bundle, compute_split_time(log, 0.6))))
    versions, settings = registry.list_versions(), NightlySettings(min_cases=50, max_cases=50)
    publisher = Publisher(
        registry, lambda _: low_recall_bundle, Rules(), settings, print, promote=path != "stored only"
    )
    outcome = (
        publisher.retrain_with_check(ShardedLog.from_log(log))
        if path in ("first model", "checked")
        else publisher.retrain_without_check(ShardedLog.from_log(log))
    )
    assert outcome.verdict == "refused" and "list recall is 0.6400" in outcome.detail
    assert registry.list_versions() == versions


def test_a_live_model_whose_watermark_is_ahead_of_the_data_does_not_block_the_check(tmp_path, log, bundle):
    training_log = log.truncate_at(compute_split_time(log, 0.6))
    sizes = {"travel_events": len(training_log.travel_events.ts), "reviews": len(training_log.reviews)}
    live_bundle = replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, sizes=sizes))
    nightly = NightlyRun(tmp_path, live_bundle, int(time.time() * 1000) + 20 * 3_600_000, bundle, bundle)
    assert nightly.retrain_model(training_log).verdict == "waiting"
    assert nightly.retrain_model(log).verdict == "published" and nightly.training_watermarks[0] > training_log.watermark
