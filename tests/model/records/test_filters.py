import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.records.campaign_fold import CampaignFold
from model.records.codec import decode_record, encode_record
from model.records.record_types import Campaign, InvalidRecordError

NOW_MS = 1_800_000_000_000
STARS = {"field": "stars", "gte": 4}
BLOCK = {"campaign_id": "c", "version": 1, "action": "block", "filter": STARS}


def decode(stream, row):
    return decode_record(stream, json.dumps(row).encode(), NOW_MS)


def nest_filter(depth):
    return STARS if depth == 1 else {"and": [nest_filter(depth - 1)]}


@pytest.mark.parametrize(
    ("item_filter", "message"),
    [
        ({}, "filter must have `field`, or exactly one of and, or, not"),
        ({"and": [STARS], "or": [STARS]}, "filter must have `field`, or exactly one of"),
        ({"or": []}, "filter.or must be a non-empty list of filters"),
        ({"not": [STARS]}, "filter.not must be an object"),
        ({"and": [STARS, {"field": "stars", "gte": "many"}]}, "filter.and[1].gte must be a number or an ISO 8601 date"),
        ({"field": "stars", "gte": True}, "filter.gte must be a number"),
        ({"field": "stars", "gte": "nan"}, "filter.gte must be a number"),
        ({"field": "stars", "min": 4}, "filter.min is not an operator; use eq, in, gt, gte, lt, lte"),
        ({"field": "stars"}, "filter must have either eq, or in, or any of gt"),
        ({"field": "stars", "eq": 4, "lt": 5}, "filter must have either eq, or in, or any of gt"),
        ({"field": 7, "eq": 4}, "filter.field must be a string"),
        ({"field": "", "eq": 4}, "filter.field is empty"),
        ({"field": "stars", "eq": None}, "filter.eq must be a string, number or boolean"),
        ({"field": "stars", "in": 4}, "filter.in must be a list of values"),
        ({"field": "stars", "in": [4, [5]]}, "filter.in[1] must be a string, number or boolean"),
        ({"field": "stars", "eq": {"usr": "a"}}, 'filter.eq must be a value, or {"user": NAME}'),
        ({"or": [STARS] * 33}, "filter has more than 32 conditions"),
        ({"or": [{"field": "a", "in": [1] * 501}] * 2}, "lists of filter have more than 1,000 values"),
        (nest_filter(9), "filter is nested more than 8 levels deep"),
        ("stars >= 4", "filter is not valid JSON"),
        ("[" * 30_000, "filter is n"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_malformed_filter_is_rejected_with_the_path_of_the_fault(item_filter, message):
    with pytest.raises(InvalidRecordError, match=re.escape(message)):
        decode("requests", {"user_id": "u", "filter": item_filter})


@pytest.mark.parametrize("item_filter", [nest_filter(8), {"or": [STARS] * 32}, {"field": "a", "in": [1] * 1000}])
def test_a_filter_at_the_limits_is_accepted_as_an_object_or_as_text(item_filter):
    request = decode("requests", {"user_id": "u", "filter": item_filter})
    assert request.filter == item_filter
    assert decode("requests", {"user_id": "u", "filter": json.dumps(item_filter)}) == request


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"include": ["a"] * 1001}, "include has 1,001 entries; the limit is 1,000"),
        ({"fields": ["a"] * 33}, "fields has 33 entries; the limit is 32"),
        ({"fields": [""]}, "an entry of fields is empty"),
        ({"page": 0}, "page must be a number from 1"),
    ],
)
def test_a_request_beyond_a_limit_is_rejected(changes, message):
    with pytest.raises(InvalidRecordError, match=message):
        decode("requests", {"user_id": "u"} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": None}, "a campaign needs version or ts"),
        ({"action": "hide"}, "action 'hide' is not one of boost, bury, pin, block"),
        ({"filter": None}, "a campaign needs action and filter"),
        ({"audience": {"field": "a", "eq": {"user": "b"}}}, "audience.eq must be a value"),
        ({"start": "2027-02-01", "end": "2027-01-01"}, "end must be after start"),
        ({"start": "soon"}, "start 'soon' is not Unix seconds"),
        ({"weight": 2}, "weight applies only to the action boost"),
        ({"action": "pin", "position": 0}, "position must be a number from 1 to 500"),
        ({"placement": "home"}, "unknown field `placement`"),
    ],
)
def test_an_invalid_campaign_is_rejected_with_its_cause(changes, message):
    with pytest.raises(InvalidRecordError, match=message):
        decode("campaigns", BLOCK | changes)


@pytest.mark.parametrize("start", [5, "2027-03-01"])
def test_a_campaign_survives_encoding(start):
    campaign = decode("campaigns", BLOCK | {"ts": 7, "start": start, "end": "2099-01-01", "placements": ["home"]})
    assert decode_record("campaigns", encode_record(campaign), NOW_MS) == campaign


campaign_records = st.builds(
    Campaign,
    st.sampled_from("ab"),
    version=st.integers(0, 2),
    ts=st.sampled_from([None, NOW_MS, NOW_MS + 1]),
    deleted=st.booleans(),
    action=st.sampled_from(["block", "bury"]),
    filter=st.just(STARS),
)


@given(data=st.data(), records=st.lists(campaign_records, min_size=1, max_size=8))
def test_the_fold_keeps_the_highest_version_in_any_order(data, records):
    fold = CampaignFold(records)
    assert list(CampaignFold(data.draw(st.permutations(records * 2)))) == list(fold)
    assert not any(map(fold.add_record, records))
    for record in records:
        winner = fold.get_record(record.campaign_id)
        assert (winner.version, winner.ts or 0, winner.deleted) >= (record.version, record.ts or 0, record.deleted)


def test_a_campaign_is_active_from_its_start_until_its_end_or_its_deletion():
    fold = CampaignFold([decode("campaigns", BLOCK | {"start": NOW_MS, "end": NOW_MS + 2})])
    assert [len(fold.get_active(NOW_MS + offset)) for offset in (-1, 0, 2, 1, -1, 1)] == [0, 1, 0, 1, 0, 1]
    assert fold.add_record(decode("campaigns", {"campaign_id": "c", "version": 2, "deleted": True}))
    assert fold.get_active(NOW_MS + 1) == ()
