"""Settings of filtering and reranking: the rules of every list, and the placements that a request can name."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from model.records.fields import MAX_ID_LENGTH
from model.records.filters import validate_filter
from model.records.record_types import (
    MAX_INCLUDED_IDS,
    MAX_ITEM_FIELDS,
    MAX_K,
    MAX_PAGED_ITEMS,
    InvalidRecordError,
    Request,
)

PlacementName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
_Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH)]


class Rules(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    k: int = Field(20, ge=1, le=MAX_K, description="Items in a list, unless the request says otherwise.")
    max_per_place: int = Field(10, ge=1, description="Maximum items of one place in a list, while others qualify.")
    max_per_topic: int = Field(12, ge=1, description="Maximum items of one topic in a list, while others qualify.")
    booked_days: int = Field(180, ge=0, description="Days for which a booked item stays out of the user's lists.")
    complement_days: int = Field(
        30, ge=0, description="Days after a booking for which other topics in its place rank above its substitutes."
    )
    new_item_share: float = Field(
        0.2, ge=0, le=1, description="Share of lists whose last position goes to an item that is newer than the model."
    )


class Placement(BaseModel):
    """A named preset of a request. Unset values are those of `Rules`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    k: int | None = Field(None, ge=1, le=MAX_K, description="Items in a list, unless the request says otherwise.")
    filter: Annotated[dict[str, Any] | None, BeforeValidator(lambda value: validate_filter(value))] = Field(
        None, description="Applies in addition to the request's filters."
    )
    max_per_place: int | None = Field(None, ge=1, le=MAX_INCLUDED_IDS, description="Replaces `rules.max_per_place`.")
    max_per_topic: int | None = Field(None, ge=1, le=MAX_INCLUDED_IDS, description="Replaces `rules.max_per_topic`.")
    fields: tuple[_Name, ...] = Field(
        (), max_length=MAX_ITEM_FIELDS, description="Item fields in the list, unless the request says otherwise."
    )
    campaigns: bool | tuple[_Name, ...] = Field(
        True, description="Whether campaigns apply, or the ids of those that do. Blocks always apply."
    )
    push: bool = Field(False, description="Whether workers publish this placement's list with each user's feed.")


def get_list_length(request: Request, rules: Rules, placements: Mapping[str, Placement]) -> int:
    """The `k` that applies to `request`."""
    default_k = rules.k if request.include is None else max(len(request.include), 1)
    return request.k or (placements[request.placement].k if request.placement else None) or default_k


def get_field_names(request: Request, placements: Mapping[str, Placement]) -> tuple[str, ...]:
    """The item fields that the list for `request` has."""
    if request.fields is None:
        return placements[request.placement].fields if request.placement else ()
    return tuple(request.fields)


def check_request(request: Request, rules: Rules, placements: Mapping[str, Placement]) -> None:
    """Raise InvalidRecordError if `request` is invalid under these settings, which its decoder does not know."""
    if request.placement is not None and request.placement not in placements:
        known_names = f"choose from {', '.join(placements)}" if placements else "the settings define none"
        raise InvalidRecordError(f"unknown placement {request.placement[:64]!r}; {known_names}")
    if request.page:
        k = get_list_length(request, rules, placements)
        if (request.page - 1) * k >= MAX_PAGED_ITEMS and request.include is None:
            raise InvalidRecordError(f"page {request.page} with k {k} starts after the first {MAX_PAGED_ITEMS:,} items")
