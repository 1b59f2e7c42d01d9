"""Names, ids, times, prices and actions mean the same in CSV, JSON lines and Parquet."""

import json
import uuid

import polars as pl
import pytest

from model.errors import UserError
from model.records.record_types import Item, Location, Review, Travel, User
from offline.data.readers import delimited, json_lines, parquet
from tests.support.files import SUFFIXES, read_with_causes, write_rows

TS = 1_711_361_700  # Monday, 2024-03-25 10:15 UTC
MIDNIGHT = 1_711_324_800
EVENT = {"user_id": "u", "item_id": "h", "ts": TS}


@pytest.fixture(params=SUFFIXES)
def read_rows(request, tmp_path):
    return lambda stream, rows: read_with_causes(write_rows(tmp_path / f"file{request.param}", rows), stream)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 600)
    monkeypatch.setattr(json_lines, "CHUNK_CHARACTERS", 1500)
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 30)


def build_events(name, values):
    return [EVENT | {name: value} for value in values]


def build_items(prices):
    return [{"item_id": "h", "price": price} for price in prices]


def test_names_are_matched_in_any_spelling(read_rows):
    item = {"Item ID": "h", "TITLE": "Inn", "latitude": -8.5, "Lng": 115.25, "isAvailable": "no", "Stars": "4"}
    assert read_rows("items", [item])[0] == [
        Item("h", title="Inn", lat=-8.5, lon=115.25, available=False, attributes={"Stars": "4"})
    ]


@pytest.mark.parametrize("name", ["EVENT_TYPE", "type", "funnel_step"])
def test_a_column_that_carries_the_action_supplies_it(read_rows, name):
    rows = [{"USER_ID": "u", "itemId": "h", "created_at": TS, name: action} for action in ("book", "\uff26av.", "clk")]
    if name == "type":
        rows[1][name] = "Fav"
    assert read_rows("travel", rows) == ([Travel("u", "h", TS, action) for action in ("book", "fav", "click")], [])


def test_an_alias_supplies_the_action_of_rows_that_have_none(read_rows):
    rows = [EVENT | {"action": "fav", "event": "track"}, EVENT | {"action": "", "event": "book"}]
    assert [record.action for record in read_rows("travel", rows)[0]] == ["fav", "book"]


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("event_type", ["book", "book", "not_interested"], "event_type 'not_interested' is not one of click"),
        ("is_booking", [0, 0, 1], "`is_booking` implies one"),
        ("__deleted", ["false", "false", "true"], "`__deleted` marks the record as deleted"),
        ("deleted_at", [None, None, "25 Mar 2024"], "`deleted_at` marks the record as deleted"),
    ],
)
def test_an_event_that_cannot_be_mapped_is_rejected_by_name(read_rows, name, values, cause):
    records, causes = read_rows("travel", build_events(name, values))
    assert len(records) == 2
    assert cause in causes[0]


def test_deletion_and_time_columns_of_users_items_and_reviews_are_mapped(read_rows):
    assert read_rows("users", [{"user_id": "u", "IS_DELETED": "Y"}])[0] == [User("u", deleted=True)]
    items = [{"item_id": "a", "updated_at": "25 Mar 2024"}, {"item_id": "b", "deleted_at": "2024/3/25"}]
    assert read_rows("items", items)[0] == [Item("a", MIDNIGHT), Item("b", MIDNIGHT, available=False)]
    review = {"user_id": "u", "item_id": "h", "rating": "4,5", "reviewText": "ok", "Date": "March 25, 2024"}
    assert read_rows("reviews", [review])[0] == [Review("u", "h", 4.5, "ok", MIDNIGHT)]


def test_a_column_that_may_hold_a_missing_field_causes_a_warning(read_rows, capsys):
    read_rows("items", [{"item_id": "h", "title": "Inn", "topic": "inn", "place": "Oslo", "price_usd": 90}])
    assert "no column named price; if it is among 'price_usd'" in capsys.readouterr().err


def test_exact_scientific_ids_are_expanded_and_rounded_ones_are_rejected(read_rows):
    ids = ["299999", "3e+05", "2.5e+07", "1.234567e+06", "12e5", "1.23457e+11", "1E+11"]
    records, causes = read_rows("travel", build_events("user_id", ids))
    assert [record.user_id for record in records] == ["299999", "300000", "25000000", "1234567", "12e5"]
    assert [cause.partition(" was rounded")[0] for cause in causes] == ["user_id '1.23457e+11'", "user_id '1E+11'"]


def test_ids_in_the_archive_are_never_changed(tmp_path):
    pl.DataFrame(build_events("user_id", ["3e+05"])).write_parquet(
        tmp_path / "part.parquet", metadata={"tripcast.archive": "2"}
    )
    assert read_with_causes(tmp_path / "part.parquet", "travel")[0][0].user_id == "3e+05"


def test_binary_ids_are_uuids_or_text_and_binary_attributes_are_dropped(tmp_path):
    uuids = [uuid.UUID("9F1C2B3A-0000-4000-8000-00AA00BB00CC"), uuid.UUID(int=1)]
    ids = [*(value.bytes for value in uuids), b"sixteen-letters!", b"\xff\xfe", b""]
    path = write_rows(tmp_path / "items.parquet", [{"item_id": value, "geometry": b"\x01\xff"} for value in ids])
    records, causes = read_with_causes(path, "items")
    assert records == [Item(str(uuids[0])), Item(str(uuids[1])), Item("sixteen-letters!")]
    assert causes == ["item_id b'\\xff\\xfe' is neither UTF-8 text nor a UUID", "item_id is empty"]


def test_json_values_of_one_field_may_differ_in_type_and_name(tmp_path):
    lines = [
        f'{{"user_id": 7.0, "item_id": 123456789012345678901234, "ts": {TS}}}',
        '{"userId": "7.0", "item_id": 3e+05, "timestamp": "25 Mar 2024 10:15", "action": NaN}',
        f'{{"user_id": 7, "item_id": "3e\\u002B05", "ts": {TS}000.0}}',
    ]
    (tmp_path / "file.jsonl").write_text("\n".join(lines))
    expected = [Travel("7", "123456789012345678901234", TS), Travel("7.0", "300000", TS), Travel("7", "300000", TS)]
    assert read_with_causes(tmp_path / "file.jsonl", "travel") == (expected, [])


def test_a_name_that_first_appears_late_in_a_json_file_is_matched(tmp_path, small_chunks):
    rows = [EVENT | {"session": {"id": 1}}] * 100 + [EVENT | {"EventType": "book"}] + [EVENT] * 100
    path = write_rows(tmp_path / "file.jsonl", rows)
    with path.open("a") as file:
        file.write(json.dumps(EVENT)[:-1] + ', "EventType": 1e999}\n')
    records, causes = read_with_causes(path, "travel")
    assert [record.action for record in records] == ["click"] * 100 + ["book"] + ["click"] * 100
    assert len(causes) == 1


def test_time_formats_are_parsed(read_rows):
    texts = [
        *("2024-03-25 10:15:00 UTC", "2024-03-25 10:15:00.000000 UTC", "2024-03-25 18:15:00+08", "20240325T101500Z"),
        *("Mon Mar 25 10:15:00 +0000 2024", "Mon Mar 25 06:15:00 EDT 2024", "Mon Mar 25 10:15:00 2024"),
        *("Mon Mar 25 2024 11:15:00 GMT+0100 (Central European Standard Time)", "25/Mar/2024:15:45:00 +0530"),
        *("2024-03-25 11:15:00.000 +0100 CET", "2024-03-25T11:15+01:00[Europe/Paris]", "2024-03-25 12:15 GMT+2"),
        *("2024-03-25 06:15:00 America/New_York", "2024年3月25日 10:15", "Mar 25, 2024 at 10:15 a.m."),
        *(f"{TS}000000", f"{TS}000000000", "1,711,361,700", "1.7113617E+09", "20240325101500", "202403251015"),
    ]
    records, causes = read_rows("travel", build_events("ts", texts))
    assert dict(zip(texts, (record.ts for record in records), strict=False)) == dict.fromkeys(texts, TS * 1000)
    assert causes == []


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([20240325, 20240326], [MIDNIGHT, MIDNIGHT + 86_400]),
        ([20240325.0, float(TS)], [MIDNIGHT, TS]),
        ([202403251015], [TS]),
        ([TS * 10**6, TS * 10**9], [TS, TS]),
    ],
)
def test_numeric_times_are_parsed(read_rows, values, expected):
    assert [record.ts / 1000 for record in read_rows("travel", build_events("ts", values))[0]] == expected


def test_a_lossy_or_ambiguous_time_is_rejected_by_name(read_rows):
    cause_by_text = {
        "2024-03-25 10:15 CST": "unknown or ambiguous time zone",
        "2024-10-27 02:30 Europe/Paris": "change of daylight saving time",
        "1.71136E+09": "was rounded",
        "20240231": "is not a date",
    }
    records, causes = read_rows("travel", build_events("ts", [*cause_by_text, *["20240325"] * 5]))
    assert len(records) == 5
    for (text, expected), cause in zip(cause_by_text.items(), causes, strict=True):
        assert cause.startswith(f"ts {text!r}") and expected in cause


def test_spreadsheet_day_numbers_are_an_error(read_rows):
    with pytest.raises(UserError, match="ts '45376' looks like a spreadsheet's day number"):
        read_rows("travel", build_events("ts", [45376, 45377]))


def test_a_value_in_a_later_chunk_determines_the_convention(read_rows, small_chunks):
    events, _ = read_rows("travel", build_events("ts", ["03/04/2024"] * 100 + ["03/25/2024"]))
    assert {event.ts // 1000 for event in events} == {MIDNIGHT - 21 * 86_400, MIDNIGHT}
    items, _ = read_rows("items", build_items(["1.250"] * 100 + ["9,50"]))
    assert {item.price for item in items} == {1250, 9.5}


def test_both_date_orders_in_different_chunks_are_an_error(read_rows, small_chunks):
    with pytest.raises(UserError, match="'03/25/2024' is month first, but '25/03/2024' is day first"):
        read_rows("travel", build_events("ts", ["25/03/2024"] * 100 + ["03/25/2024"]))


@pytest.mark.parametrize(
    "price_by_text",
    [
        {"US$80": 80, "CA$ 80": 80, "80 USD": 80, "$80 usd": 80, "R$80": 80, "80 zł": 80, "Rs. 80": 80, "80元": 80},
        {"3,400": 3400, "2,150.75": 2150.75, "1,20,000": 120_000, "1.5e+03": 1500, "N/A": None},
        {"3.400": 3400, "2.150,75 €": 2150.75, "CHF 1'200,-": 1200, "1\u202f200": 1200},
        {"US$3,400": 3400, "US$80": 80},
        {"KWD 12.500": 12.5, "KWD 0.750": 0.75},
    ],
)
def test_prices_are_parsed(read_rows, price_by_text):
    assert [item.price for item in read_rows("items", build_items(price_by_text))[0]] == list(price_by_text.values())


def test_text_that_is_not_one_price_is_rejected(read_rows):
    texts = ["about 80", "80-120", "1.2K", "2 nights $80", "1,23,4", "KWD 12.500"]
    items, causes = read_rows("items", build_items([*texts, *["80"] * 6]))
    assert {item.price for item in items} == {80}
    assert [cause.split("'")[1] for cause in causes] == texts


def test_an_infinite_price_or_time_is_rejected(read_rows):
    for name in ("price", "ts"):
        items, causes = read_rows("items", [{"item_id": "h", name: value} for value in (1e9, 1e9, float("inf"))])
        assert (len(items), len(causes)) == (2, 1)


def test_mixed_currencies_cause_a_warning(read_rows, capsys):
    read_rows("items", build_items(["$80", "€80"]))
    assert "has a price in each of $, €; amounts are not converted" in capsys.readouterr().err


def test_a_json_number_is_exact_whatever_the_texts_in_its_column(tmp_path):
    path = write_rows(tmp_path / "items.jsonl", build_items([1.234, "1.234", "5,50"]))
    assert [item.price for item in read_with_causes(path, "items")[0]] == [1.234, 1234, 5.5]


def test_negative_coordinates_are_parsed_in_any_notation(read_rows):
    texts = ["\u221233,86", "(33.86)", "33.86-", "33.86° S", "S33.86"]
    rows = [{"user_id": "u", "ts": TS, "lat": text, "lon": "151.2E"} for text in texts]
    assert read_rows("location", rows) == ([Location("u", TS, -33.86, 151.2)] * len(texts), [])
