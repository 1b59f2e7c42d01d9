"""The A/B test: users' travel events after lists from the live model, and after lists from the challenger."""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from model.artifacts.registry import ModelPointer, is_in_challenger_arm
from model.errors import UserError
from model.storage.locations import list_matches
from model.storage.parquet import scan_parquet_files
from offline.data.data_directory import DataDirectory
from offline.evaluation.metrics import Estimate

_IS_INTEREST = ~pl.col("action").is_in(["dismiss", "cancel"])
# One value per user, from their travel events after their first list of the test.
METRICS = {
    "share of users who clicked a listed item": (pl.col("is_listed") & _IS_INTEREST).any(),
    "clicks on listed items per user": (pl.col("is_listed") & _IS_INTEREST).sum(),
    "share of users with any travel event": _IS_INTEREST.any(),
    "travel events per user": _IS_INTEREST.sum(),
    "bookings per user": (pl.col("action") == "book").sum(),
}
_LIST_SCHEMA: dict[str, Any] = {
    "user_id": pl.String,
    "model": pl.String,
    "sequence": pl.Int64,
    "published": pl.Int64,
    "item_ids": pl.List(pl.String),
    "placement": pl.String,  # not in older parts
}


class ArmCounts(NamedTuple):
    user_count: int
    list_count: int
    challenger_list_count: int  # should be near 0 or `list_count`, or the workers did not serve the configured model


class MetricComparison(NamedTuple):
    live: Estimate
    challenger: Estimate
    difference: Estimate


class AbTestResult(NamedTuple):
    live: ArmCounts
    challenger: ArmCounts
    metrics: dict[str, MetricComparison]


def compare_arms(data: DataDirectory, pointer: ModelPointer) -> AbTestResult:
    """Intention to treat: from their first list, a user counts in their assigned arm, whichever model served them."""
    if pointer.challenger is None or pointer.since is None:
        raise UserError("no challenger is set; `tripcast models challenge` sets one")
    paths = list_matches(data.path / "recommendations", "[!.]*.parquet")
    if not paths:
        raise UserError(f"{data.path} has no published lists; run `tripcast archive`, with archive.lists_days above 0")
    lists = scan_parquet_files(paths, _LIST_SCHEMA, extra_columns="ignore")
    lists = lists.filter(pl.col("published") >= pointer.since).with_columns(pl.col("placement").fill_null(""))
    list_counts = {"lists": pl.len(), "challenger_lists": (pl.col("model") == pointer.challenger).sum()}
    users = lists.group_by("user_id").agg(**list_counts).collect()
    events = _join_preceding_lists(_read_travel_events(data, pointer.since), lists)
    users = users.join(events.group_by("user_id").agg(**METRICS).collect(), on="user_id", how="left")
    mask = pl.Series([is_in_challenger_arm(user_id, pointer) for user_id in users["user_id"]], dtype=pl.Boolean)
    arms = users.filter(~mask), users.filter(mask)
    if min(map(len, arms)) < 2:
        raise UserError(f"too few users have had a list yet: {len(arms[0])} live and {len(arms[1])} challenger")
    live, challenger = (
        ArmCounts(len(arm), int(arm["lists"].sum()), int(arm["challenger_lists"].sum())) for arm in arms
    )
    values = {name: [arm[name].cast(pl.Float64).fill_null(0).to_numpy() for arm in arms] for name in METRICS}
    return AbTestResult(live, challenger, {name: _compare_means(*pair) for name, pair in values.items()})


def _read_travel_events(data: DataDirectory, since_ts: int) -> pl.LazyFrame:
    events = (event for chunk in data.read_records("travel") for event in chunk if event.ts >= since_ts)
    rows = {(event.user_id, event.item_id, event.action, event.ts) for event in events}
    schema = {"user_id": pl.String, "item_id": pl.String, "action": pl.String, "ts": pl.Int64}
    return pl.LazyFrame(list(rows), schema, orient="row")


def _join_preceding_lists(events: pl.LazyFrame, lists: pl.LazyFrame) -> pl.LazyFrame:
    """The `events` that followed a list. `is_listed`: the item was on the latest preceding list of any placement."""
    sorted_lists = lists.join(events, on="user_id", how="semi").sort("published", "sequence")
    placements = sorted_lists.select("user_id", "placement").unique()
    joined = (
        events.join(placements, on="user_id")
        .sort("ts")
        .join_asof(
            sorted_lists,
            left_on="ts",
            right_on="published",
            by=["user_id", "placement"],
            allow_exact_matches=False,
            check_sortedness=False,
        )
    )
    joined = joined.drop_nulls("published").with_columns(is_listed=pl.col("item_ids").list.contains(pl.col("item_id")))
    return joined.group_by("user_id", "item_id", "action", "ts").agg(pl.col("is_listed").any())


def _compare_means(live: np.ndarray, challenger: np.ndarray) -> MetricComparison:
    """Users are independent and may number millions, so the intervals use Student's t and not the bootstrap."""
    standard_errors = [float(stats.sem(values)) for values in (live, challenger)]
    means = [float(values.mean()) for values in (live, challenger)]
    return MetricComparison(
        _compute_interval(means[0], standard_errors[0], len(live)),
        _compute_interval(means[1], standard_errors[1], len(challenger)),
        _compute_interval(means[1] - means[0], math.hypot(*standard_errors), min(len(live), len(challenger))),
    )


def _compute_interval(value: float, standard_error: float, user_count: int) -> Estimate:
    margin = standard_error * float(stats.t.ppf(0.975, user_count - 1))
    return Estimate(value, value - margin, value + margin)
