"""Answers "why not this item?": the rule that removed it from a user's list, or its rank and largest features."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from model.artifacts import feature_schema
from model.artifacts.parameters import ScorerWeights
from model.context.list_plans import ParsedCampaign
from model.context.queries import Queries
from model.context.workspace import Workspace
from model.filtering.user_values import group_by_attributes
from model.kernels.bitset import has_bit
from model.pipeline.batch import RecommendationPipeline
from model.profiles import entry_format
from model.profiles.profile_rows import ProfileBatch, view_entries
from model.ranking.scorer import select_head
from model.records.filters import Combination, Filter, parse_filter
from model.records.record_types import Request
from model.records.rendering import DECIMALS
from model.reranking.selection import SCORE_SCALE, quantize_score

FEATURE_LIMIT = 8

type Rule = Literal[
    "unknown_item",
    "withdrawn",
    "dismissed",
    "booked",
    "include",
    "exclude",
    "place",
    "topic",
    "max_price",
    "near",
    "filter",
    "placement_filter",
    "blocked",
    "buried",
    "not_retrieved",
    "displaced",
    "outranked",
]


class FeatureContribution(Struct):
    """`contribution` is the feature's value times the score's gradient."""

    name: str
    value: float
    contribution: float


class ItemDiagnosis(Struct, omit_defaults=True):
    """A `removed` item broke a rule before scoring. A `ranked` one was scored, but is not in the list."""

    item_id: str
    status: Literal["listed", "ranked", "removed"]
    message: str
    rule: Rule | None = None  # None for a listed item
    position: int | None = None  # in the list, from 1
    rank: int | None = None  # by score among the candidates, from 1
    candidate_count: int | None = None
    score: float | None = None
    features: list[FeatureContribution] = []  # largest in magnitude first
    campaign_ids: list[str] = []  # of the user's campaigns that match the item


def diagnose_item(
    pipeline: RecommendationPipeline, item_id: str, request: Request, profile_row: bytes | None, now_ms: int
) -> ItemDiagnosis:
    item_index = pipeline.catalogue.find_index(item_id)
    if item_index is None:
        return ItemDiagnosis(item_id, "removed", "The item is not in the catalogue.", "unknown_item")
    diagnoser = _Diagnoser(pipeline, item_index, replace(request, page=None), profile_row, now_ms)
    removal = next(diagnoser.find_removals(), None)
    diagnosis = ItemDiagnosis(item_id, "removed", removal[1], removal[0]) if removal else diagnoser.rank_item()
    diagnosis.campaign_ids = [campaign.record.campaign_id for campaign in diagnoser.campaigns]
    return diagnosis


class _Diagnoser:
    """Tests each rule with the code that applies it, so that a diagnosis cannot disagree with the list."""

    def __init__(
        self,
        pipeline: RecommendationPipeline,
        item_index: int,
        request: Request,
        profile_row: bytes | None,
        now_ms: int,
    ) -> None:
        self._pipeline, self._item_index, self._request, self._now_ms = pipeline, item_index, request, now_ms
        self._item_id = pipeline.catalogue.items[item_index].item_id
        self._profile_batch = ProfileBatch.from_rows([profile_row])
        ((self._user, _),) = group_by_attributes(self._profile_batch, [0])
        campaign_set = pipeline.planner.get_campaigns(
            (request.placement,), now_ms if request.ts is None else request.ts
        )
        self.campaigns: list[ParsedCampaign] = [
            campaign for campaign in campaign_set.select_campaigns(self._user) if self._matches(campaign.item_filter)
        ]

    def find_removals(self) -> Iterator[tuple[Rule, str]]:
        """The rules that remove the item, with a message for each. Only the first is certain."""
        request, plain_request = self._request, Request(self._request.user_id, ts=self._request.ts)
        entries = view_entries(self._profile_batch.words, *self._profile_batch.starts)
        dismissals = entries[entry_format.get_kind(entries[:, 0]) == entry_format.DISMISSAL]
        if not self._is_eligible(plain_request, entries[:0]):
            yield "withdrawn", "The item is withdrawn."
        if not self._is_eligible(plain_request, dismissals):
            yield "dismissed", "The user dismissed the item."
        if not self._is_eligible(plain_request, entries):
            yield "booked", f"The user booked the item within {self._pipeline.rules.booked_days} days."
        if request.include is not None and self._item_id not in request.include:
            yield "include", "The request's include does not have the item."
        request_rules: tuple[Rule, ...] = ("exclude", "place", "topic", "max_price", "near")
        for name in request_rules:
            value = getattr(request, name)
            if value is not None and not self._is_eligible(replace(plain_request, **{name: value}), entries):
                yield name, f"The request's {name} removes the item."
        if path := self._find_failure(parse_filter(request.filter), "filter"):
            yield "filter", f"The item fails the request's {path}."
        placement = self._pipeline.placements.get(request.placement or "")
        if placement and (path := self._find_failure(parse_filter(placement.filter), "filter")):
            yield "placement_filter", f"The item fails {path} of the placement {request.placement}."
        if campaign_id := self._find_campaign_id("block"):
            yield "blocked", f"The campaign {campaign_id} blocks the item."

    def rank_item(self) -> ItemDiagnosis:
        pipeline, queries = self._pipeline, self._build_queries(self._request)
        listed_items, candidates = self._rank_items(queries)
        is_retrieved = self._item_index in candidates
        if not is_retrieved:
            queries.records["first_forced"], queries.records["end_forced"] = 0, 1
            _, candidates = self._rank_items(queries._replace(forced_items=np.array([self._item_index])))
        slot, workspace = candidates.index(self._item_index), pipeline.workspace
        scores = workspace.scores[: len(candidates)]
        head = select_head(queries.records["place"][0] != 0, workspace.context[feature_schema.TRAVEL_EVENT_COUNT] > 0)
        diagnosis = ItemDiagnosis(
            self._item_id,
            "ranked",
            "",
            rank=int((scores > scores[slot]).sum()) + 1,
            candidate_count=len(candidates),
            score=quantize_score(scores[slot]) / SCORE_SCALE,
            features=_compute_contributions(pipeline.bundle.scorer_weights, head, slot, workspace),
        )
        ranking = f"ranks {diagnosis.rank} of {len(candidates)} candidates"
        if self._item_index in listed_items:
            diagnosis.status, diagnosis.position = "listed", listed_items.index(self._item_index) + 1
            diagnosis.message = f"The item is at position {diagnosis.position} of the list."
        elif campaign_id := self._find_campaign_id("bury"):
            diagnosis.rule, diagnosis.message = "buried", f"The campaign {campaign_id} buries the item."
        elif not is_retrieved:
            diagnosis.rule, diagnosis.message = "not_retrieved", f"Retrieval did not find the item, which {ranking}."
        elif (diagnosis.rank or 0) <= len(listed_items):
            diagnosis.rule = "displaced"
            diagnosis.message = f"The item {ranking}, but a diversity cap, a pin or a new item displaced it."
        else:
            diagnosis.rule = "outranked"
            diagnosis.message = f"The item {ranking}, and the list has {len(listed_items)}."
        return diagnosis

    def _build_queries(self, request: Request) -> Queries:
        return self._pipeline.build_queries([request.user_id], self._profile_batch, [request], self._now_ms)

    def _rank_items(self, queries: Queries) -> tuple[list[int], list[int]]:
        """The listed items, and the candidates by slot."""
        pipeline = self._pipeline
        recommendations, candidate_count = pipeline.rank_batch(
            pipeline.encode_profiles(self._profile_batch), queries, pipeline.bundle.retrieval.candidate_limits
        )
        listed_items = recommendations.items[: recommendations.starts[1]]
        return listed_items.tolist(), pipeline.workspace.item_by_slot[:candidate_count].tolist()

    def _is_eligible(self, request: Request, entries: np.ndarray) -> bool:
        """Whether the item passes the rules of `request` and `entries`, without campaigns."""
        queries = self._build_queries(request)
        queries.records["eligible_mask"] = queries.records["unburied_mask"] = 0
        return len(self._pipeline.find_eligible_items(entries, queries, np.array([self._item_index]), 1)[0]) > 0

    def _matches(self, item_filter: Filter) -> bool:
        index = self._pipeline.catalogue.attribute_index
        return bool(has_bit(index.match_items(self._user.bind_filter(item_filter, index)), self._item_index))

    def _find_failure(self, item_filter: Filter | None, path: str) -> str | None:
        """The path of the smallest part of `item_filter` that is enough to remove the item, if one does."""
        if item_filter is None or self._matches(item_filter):
            return None
        if not isinstance(item_filter, Combination):
            return f"{path} (field {item_filter.field})"
        if item_filter.operator != "and":
            return f"{path}.{item_filter.operator}"
        operands = enumerate(item_filter.operands)
        return next(filter(None, (self._find_failure(operand, f"{path}.and[{index}]") for index, operand in operands)))

    def _find_campaign_id(self, action: str) -> str | None:
        return next((entry.record.campaign_id for entry in self.campaigns if entry.record.action == action), None)


def _compute_contributions(
    weights: ScorerWeights, head: int, slot: int, workspace: Workspace
) -> list[FeatureContribution]:
    values, is_active = workspace.features[:, slot], workspace.activations[:, slot] > 0
    contributions = values * (weights.linear[head] + (weights.output[head] * is_active) @ weights.hidden[head])
    return [
        FeatureContribution(
            feature_schema.FEATURES[column].name,
            round(float(values[column]), DECIMALS),
            round(float(contributions[column]), DECIMALS),
        )
        for column in np.argsort(-np.abs(contributions), kind="stable")[:FEATURE_LIMIT].tolist()
        if contributions[column]
    ]
