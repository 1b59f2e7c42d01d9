"""Resolves each list's filters and campaigns, for its user, to bitsets of items and a table of promotions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from model.context.queries import PROMOTION_DTYPE, Queries
from model.filtering.attribute_index import AttributeIndex
from model.filtering.user_values import UserValues, find_user_conditions, group_by_attributes
from model.profiles.entry_format import hash_text
from model.profiles.profile_rows import ProfileBatch
from model.records.campaign_fold import CampaignFold
from model.records.filters import Filter, parse_filter
from model.records.record_types import Campaign, Request
from model.settings import Placement

FINGERPRINT_BITS = 24
DEFAULT_BOOST_WEIGHT = 1.0
_NO_USER = UserValues(np.zeros((0, 2), np.int64))


@dataclass(frozen=True, eq=False)  # hashed by identity
class ParsedCampaign:
    record: Campaign
    item_filter: Filter
    audience: Filter | None

    @classmethod
    def from_record(cls, record: Campaign) -> ParsedCampaign:
        item_filter = parse_filter(record.filter)
        assert item_filter is not None
        return cls(record, item_filter, parse_filter(record.audience, "audience"))

    @cached_property
    def is_personal(self) -> bool:
        return bool(find_user_conditions(self.item_filter))

    @cached_property
    def fingerprint(self) -> int:
        return hash_text(msgspec.json.encode(self.record, order="sorted").decode())


@dataclass(frozen=True, eq=False)  # hashed by identity
class CampaignSet:
    campaigns: tuple[ParsedCampaign, ...]  # pins are in order of position and id

    @cached_property
    def depends_on_user(self) -> bool:
        return any(campaign.audience or campaign.is_personal for campaign in self.campaigns)

    def select_campaigns(self, user: UserValues) -> list[ParsedCampaign]:
        return [entry for entry in self.campaigns if entry.audience is None or user.is_in_audience(entry.audience)]


class _Plan(NamedTuple):
    """The filters and campaigns of one list, with its user's values."""

    filters: tuple[Filter, ...]
    campaigns: tuple[ParsedCampaign, ...]
    personal_filters: tuple[Filter, ...]  # of the campaigns that are `is_personal`


class ListPlanner:
    def __init__(self, index: AttributeIndex, placements: Mapping[str, Placement], campaigns: CampaignFold) -> None:
        self._index, self._placements, self._fold = index, placements, campaigns
        self._placement_filters = {name: parse_filter(placement.filter) for name, placement in placements.items()}
        self._feed_placements = (None, *(name for name, placement in placements.items() if placement.push))
        self._active: tuple[Campaign, ...] = ()
        self._campaign_sets: dict[tuple[str | None, ...], CampaignSet] = {}

    def get_campaigns(self, placement_names: tuple[str | None, ...], time_ms: int) -> CampaignSet:
        """The campaigns that apply at `time_ms` to any of `placement_names`, in which None is the default list."""
        if (active := self._fold.get_active(time_ms)) is not self._active:
            self._active, self._campaign_sets = active, {}
        if placement_names not in self._campaign_sets:
            records = [record for record in active if any(self._applies_to(record, name) for name in placement_names)]
            records.sort(key=lambda record: record.position or 1)
            self._campaign_sets[placement_names] = CampaignSet(tuple(map(ParsedCampaign.from_record, records)))
        return self._campaign_sets[placement_names]

    def compute_fingerprints(self, profile_batch: ProfileBatch, now_ms: int) -> np.ndarray:
        """For each user, a hash of FINGERPRINT_BITS of the campaigns of their pushed feeds. It is 0 for none."""
        fingerprints = np.zeros(len(profile_batch.starts) - 1, np.int64)
        campaign_set = self.get_campaigns(self._feed_placements, now_ms)
        for user, user_indices in _group_users(profile_batch, [], campaign_set.depends_on_user):
            if campaigns := campaign_set.select_campaigns(user):
                total = sum(campaign.fingerprint for campaign in campaigns)
                fingerprints[list(user_indices)] = total % (2**FINGERPRINT_BITS - 1) + 1
        return fingerprints

    def apply_plans(
        self, queries: Queries, profile_batch: ProfileBatch, requests: Sequence[Request] | None, now_ms: int
    ) -> Queries:
        """`queries` with `masks` and `promotions`, to which its records are made to refer."""
        indices_by_plan: dict[_Plan, list[int]] = defaultdict(list)
        for plan, user_indices in self._group_by_plan(profile_batch, requests, now_ms):
            indices_by_plan[plan] += user_indices
        if not indices_by_plan:
            return queries
        tables = _PlanTables(self._index)
        for plan, user_indices in indices_by_plan.items():
            rows = np.array(user_indices, np.int64)
            for name, value in tables.add_plan(plan).items():
                queries.records[name][rows] = value
        return queries._replace(masks=np.array(tables.masks), promotions=np.array(tables.promotions, PROMOTION_DTYPE))

    def _applies_to(self, record: Campaign, placement_name: str | None) -> bool:
        if record.placements is not None and placement_name not in record.placements:
            return False
        allowed = True if placement_name is None else self._placements[placement_name].campaigns
        return record.action == "block" or allowed is True or record.campaign_id in (allowed or ())

    def _group_by_plan(
        self, profile_batch: ProfileBatch, requests: Sequence[Request] | None, now_ms: int
    ) -> Iterator[tuple[_Plan, Sequence[int]]]:
        """Omits the lists that have no filter and no campaign."""
        scopes: dict[tuple[CampaignSet, Filter | None, Filter | None], list[int]] = defaultdict(list)
        for user_index, request in enumerate(requests or ()):
            campaign_set = self.get_campaigns((request.placement,), now_ms if request.ts is None else request.ts)
            placement_filter = self._placement_filters.get(request.placement or "")
            scopes[campaign_set, placement_filter, parse_filter(request.filter)].append(user_index)
        if not requests:
            scopes[self.get_campaigns((None,), now_ms), None, None] = []
        for (campaign_set, *optional_filters), scope_indices in scopes.items():
            filters = [item_filter for item_filter in optional_filters if item_filter is not None]
            depends_on_user = campaign_set.depends_on_user or any(map(find_user_conditions, filters))
            for user, user_indices in _group_users(profile_batch, scope_indices, depends_on_user):
                campaigns = tuple(campaign_set.select_campaigns(user))
                if filters or campaigns:
                    bound_filters = tuple(user.bind_filter(item_filter, self._index) for item_filter in filters)
                    personal_filters = tuple(
                        user.bind_filter(entry.item_filter, self._index) for entry in campaigns if entry.is_personal
                    )
                    yield _Plan(bound_filters, campaigns, personal_filters), user_indices


def _group_users(
    profile_batch: ProfileBatch, user_indices: list[int], depends_on_user: bool
) -> Iterator[tuple[UserValues, Sequence[int]]]:
    """`user_indices` is empty for all users. Unless `depends_on_user`, this does no work per user."""
    indices = user_indices or range(len(profile_batch.starts) - 1)
    yield from group_by_attributes(profile_batch, indices) if depends_on_user else [(_NO_USER, indices)]


class _PlanTables:
    """The `masks` and `promotions` of one batch. Equal promoted sets share a row."""

    def __init__(self, index: AttributeIndex) -> None:
        self._index = index
        self.masks = [index.create_bitset()]  # row 0 stands for no mask
        self.promotions: list[tuple[int, float, int, int]] = []
        self._promoted_rows: dict[Filter, int] = {}

    def add_plan(self, plan: _Plan) -> dict[str, float]:
        """The values of a query's fields for `plan`."""
        filters_by_action = defaultdict(list)
        first_promotion = len(self.promotions)
        personal_filters = iter(plan.personal_filters)
        for campaign in plan.campaigns:
            item_filter = next(personal_filters) if campaign.is_personal else campaign.item_filter
            filters_by_action[campaign.record.action].append(item_filter)
            if campaign.record.action in ("boost", "pin"):
                self._add_promotion(campaign.record, item_filter)
        eligible_mask = self._narrow_mask(0, plan.filters, filters_by_action["block"])
        unburied_mask = self._narrow_mask(eligible_mask, (), filters_by_action["bury"])
        return {
            "has_filter": bool(plan.filters),
            "eligible_mask": eligible_mask,
            "unburied_mask": unburied_mask,
            "removed_share": 1 - self._index.compute_share(self.masks[unburied_mask]) if unburied_mask else 0,
            "first_promotion": first_promotion,
            "end_promotion": len(self.promotions),
        }

    def _add_promotion(self, record: Campaign, item_filter: Filter) -> None:
        if item_filter not in self._promoted_rows:
            self._promoted_rows[item_filter] = self._narrow_mask(0, [item_filter], ())
        if record.action == "boost":
            self.promotions.append((self._promoted_rows[item_filter], record.weight or DEFAULT_BOOST_WEIGHT, 0, 0))
        else:
            self.promotions.append((self._promoted_rows[item_filter], 0, (record.position or 1) - 1, record.count or 1))

    def _narrow_mask(self, row: int, required: Sequence[Filter], forbidden: Sequence[Filter]) -> int:
        """The row of the items of `row` that match all of `required` and none of `forbidden`."""
        if not required and not forbidden:
            return row
        mask = self.masks[row].copy() if row else ~self.masks[0]
        for item_filter in required:
            mask &= self._index.match_items(item_filter)
        for item_filter in forbidden:
            mask &= ~self._index.match_items(item_filter)
        self.masks.append(mask)
        return len(self.masks) - 1
