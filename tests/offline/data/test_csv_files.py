"""CSV files as text editors, Windows and spreadsheets save them."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model.errors import UserError
from model.records.record_types import Near, Travel
from offline.data.data_directory import read_file
from offline.data.normalization.read_statistics import ReadStatistics
from offline.data.readers import delimited

TS = 1_711_361_700  # 2024-03-25 10:15 UTC


@pytest.fixture(scope="module")
def read_csv_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "file.csv"

    def read_csv_text(stream, text):
        path.write_bytes(text.encode())
        statistics = ReadStatistics()
        records = [record for chunk in read_file(path, stream, statistics) for record in chunk]
        return records, dict(statistics.files[path].examples)

    return read_csv_text


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeffuser_id,item_id,ts\r\n007,7,{TS}\r\n",
        f"user_id,item_id,ts\r007,7,{TS}",
        f"sep=;\nuser_id;item_id;ts\n007;7;{TS}\n",
        f"user_id\titem_id\tts\n007\t7\t{TS}\n",
        f"Bookings, March\nExported by: sales\n\nuser_id,item_id,ts\n,,\n007,7,{TS}\n\n",
        f'"User ID", "itemId", "Timestamp"\n"007", "7", "{TS}"\n',
        f",ts,item_id,user_id,\n0, {TS} ,7.0,007,\n",
        f"user_id,item_id,ts\nuser_id,item_id,ts\n007,7,{TS},,\n",
        'user_id,item_id,ts,action\n007,7,"1,711,361,700",NULL\n',
    ],
)
def test_csv_dialects_of_one_table_give_the_same_records(read_csv_text, text):
    assert read_csv_text("travel", text) == ([Travel("007", "7", TS)], {})


@pytest.mark.parametrize(
    "date_text",
    [
        *("2024-03-25 10:15:00", "2024-03-25T18:15:00+08:00", "2024-03-25 10:15:00 UTC", "2024-03-25 05:15 -0500"),
        *("2024/3/25 10:15", "25.03.2024 10:15", "3/25/24 10:15 AM", "25-Mar-24 10:15", "March 25th, 2024 10:15 am"),
        "Mon, 25 Mar 2024 10:15:00 GMT",
    ],
)
def test_unambiguous_date_formats_are_parsed(read_csv_text, date_text):
    assert read_csv_text("travel", f"user_id;item_id;ts\nu;a;{date_text}\n")[0][0].ts == TS * 1000


@pytest.mark.parametrize(
    ("unambiguous_date", "expected"), [("25/03/2024", 1_706_745_600), ("03/25/2024", 1_704_153_600)]
)
def test_one_unambiguous_date_determines_the_day_month_order_of_the_file(read_csv_text, unambiguous_date, expected):
    records, _ = read_csv_text("travel", f"user_id,item_id,ts\nu,a,01/02/2024 12:00 AM\nu,a,{unambiguous_date}\n")
    assert records[0].ts == expected * 1000


@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        (["01/01/2024", "01/02/2024"], "line 3: ts '01/02/2024' could be day first or month first"),
        (["25/03/2024", "03/25/2024"], "line 3: ts '03/25/2024' is month first, but '25/03/2024' is day first"),
        (["45376.43", "45377"], "line 2: ts '45376.43' looks like a spreadsheet's day number"),
        (["202403"], "line 2: ts '202403' looks like a year and a month"),
    ],
)
def test_ambiguous_dates_are_an_error(read_csv_text, dates, cause):
    with pytest.raises(UserError, match=f"{cause}; write dates as YYYY-MM-DD"):
        read_csv_text("travel", "user_id,item_id,ts\n" + "".join(f"u,a,{date}\n" for date in dates))


@pytest.mark.parametrize(
    ("cells", "expected_prices"),
    [
        (["$1,250.50", "1,250", "99"], [1250.5, 1250, 99]),
        (["1.250,50 €", "1.250", "0,125"], [1250.5, 1250, 0.125]),
        (["1 250,5", "1'250", "NA", "-"], [1250.5, 1250, None, None]),
        (["1.250", "0.5"], [1.25, 0.5]),
    ],
)
def test_prices_with_separators_and_currency_signs_are_parsed(read_csv_text, cells, expected_prices):
    items, _ = read_csv_text("items", "item_id;price\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert [item.price for item in items] == expected_prices


def test_items_and_attributes_from_a_european_spreadsheet_are_parsed(read_csv_text):
    (item,), _ = read_csv_text(
        "items", "Item ID;Latitude;Longitude;Available;Place;Stars;View\n1;\u221233,86;151,2;No;NA;4.0;#N/A\n"
    )
    assert (item.lat, item.lon, item.available, item.place) == (-33.86, 151.2, False, "NA")
    assert item.attributes == {"Stars": "4"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1.23457E+11;5", "item_id '1.23457E+11' was rounded to scientific notation"),
        ("a;1,250", "price '1,250' could be thousands or decimals"),
        ('"a;5', 'a quote (") is never closed'),
        ("Total;10", "row of totals"),
        ("NULL;5", "item_id has no value"),
        ("a", "has 1 cells where 2 are expected"),
        ("a;5;6", "has 3 cells where 2 are expected"),
    ],
)
def test_a_lossy_ambiguous_or_ragged_row_is_rejected(read_csv_text, row, cause):
    items, rejections = read_csv_text("items", f"item_id;price\nb;5\n{row}\nc;5\n")
    assert [item.item_id for item in items] == ["b", "c"]
    assert cause in rejections[3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,item_id,when\n1,2,3\n", "no column named user_id or ts; rename one of 'user, item_id, when'"),
        ("user_id,item_id,ts,TS\n", "more than one column named 'ts'"),
        (",,\n1,2,3\n", "line 1: the header has no column names"),
    ],
)
def test_a_malformed_table_is_an_error(read_csv_text, text, cause):
    with pytest.raises(UserError, match=cause):
        read_csv_text("travel", text)


@pytest.mark.parametrize(
    "text",
    [
        "user_id,near_lat,near.lon,Near km,exclude\nu,48.5,2,30,a|007\n",
        'user_id,near,exclude\nu,"{""lat"": 48.5, ""lon"": 2, ""km"": 30}","[""a"", ""007""]"\n',
        "user_id;near;exclude\nu;{'lat': 48.5, 'lon': 2, 'km': 30};['a', '007']\n",
    ],
)
def test_near_and_exclude_are_parsed_from_text_or_columns(read_csv_text, text):
    (request,), _ = read_csv_text("requests", text)
    assert (request.near, request.exclude) == (Near(48.5, 2, 30), ["a", "007"])


def test_an_unknown_column_causes_a_warning_if_a_recommended_one_is_missing(read_csv_text, capsys):
    read_csv_text("travel", f"user_id,item_id,ts,action,session\nu,a,{TS},book,1\n")
    assert capsys.readouterr().err == ""
    read_csv_text("travel", f"user_id,item_id,ts,step\nu,a,{TS},paid\n")
    assert "no column named action; if it is among 'step', rename it" in capsys.readouterr().err


REVIEW_HEADER = ("user_id", "item_id", "rating", "text")


def format_reviews(texts, delimiter):
    rows = [REVIEW_HEADER, *((f"u{index}", "h", "4", text) for index, text in enumerate(texts))]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize(
    "texts",
    [
        ['"Best in town', "fine", 'a 40" screen', "fine"],
        ["fine", '"Best in town', "fine", "fine"],
        ['"Grand" is too kind', 'the "spa" is a tub', '"', '"Again'],
    ],
)
def test_quotes_in_an_unquoted_file_are_text(read_csv_text, texts, delimiter):
    reviews, rejections = read_csv_text("reviews", format_reviews(texts, delimiter))
    assert ([review.text for review in reviews], rejections) == (texts, {})


def test_two_quotes_around_lines_that_look_like_rows_are_rejected_by_name(read_csv_text):
    """The lines are also one valid row, whose text a user could have written to forge reviews."""
    texts = ["fine"] * 4 + ['"Best in town', "fine", 'the screen is 40"']
    reviews, rejections = read_csv_text("reviews", format_reviews(texts, "\t"))
    assert len(reviews) == 4
    assert 'a quote (") opens here and closes on line 8' in rejections[6]


def test_a_quoted_text_of_several_lines_with_commas_is_one_cell(read_csv_text):
    text = "Good\nrooms, pool, 2 bars, beach"
    assert read_csv_text("reviews", format_reviews([f'"{text}"'], ","))[0][0].text == text


def test_backslash_escapes_are_parsed(read_csv_text):
    cells = [r'"in C:\\tmp"', r'"a \"view\", of a wall"', r'"40\""', r"\N", r'"say \", twice"']
    reviews, rejections = read_csv_text("reviews", format_reviews(cells, ","))
    assert [review.text for review in reviews] == ["in C:\\tmp", 'a "view", of a wall', '40"', None, 'say ", twice']
    assert rejections == {}


def test_a_backslash_is_text_in_a_standard_file(read_csv_text):
    reviews, _ = read_csv_text("reviews", format_reviews(['"C:\\"', r'"a\\b"', '"spaced, out" '], ","))
    assert [review.text for review in reviews] == ["C:\\", r"a\\b", "spaced, out"]


def test_many_quotes_that_never_close_are_an_error_and_not_quadratic(read_csv_text):
    with pytest.raises(UserError, match="never closed, and neither are those on many other lines"):
        read_csv_text("reviews", "user_id,item_id,rating,text\n" + 'a","b\n' * 3000)


def test_a_frequent_rejection_cause_does_not_hide_a_rare_one(read_csv_text):
    rows = [f"u,a,{TS},wish"] * 20 + [f"u,a,{TS},book"] * 30 + ["u,a,soon,book"]
    _, rejections = read_csv_text("travel", "\n".join(["user_id,item_id,ts,action", *rows]))
    assert list(rejections) == [2, 3, 4, 52]


def test_a_misspelt_filter_column_is_rejected_by_name(read_csv_text):
    """Gorse 834."""
    with pytest.raises(UserError, match="max_prize"):
        read_csv_text("requests", "user_id,max_prize\nu,100\n")


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    texts=st.lists(st.text('ab,;"\n 好', max_size=8), min_size=30, max_size=45), chunk_characters=st.integers(1, 300)
)
def test_chunk_boundaries_change_neither_text_nor_line_numbers(read_csv_text, texts, chunk_characters):
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows([("user_id", "item_id", "rating", "text"), *(("u", "h", 4, f"<{text}>") for text in texts)])
    last_line = file.getvalue().count("\n") + 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "CHUNK_CHARACTERS", chunk_characters)
        reviews, rejections = read_csv_text("reviews", file.getvalue() + "u,h,great,x\n")
    assert [review.text for review in reviews] == [f"<{text}>" for text in texts]
    assert list(rejections) == [last_line]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    cells=st.lists(st.text("0129/.:,;-+eE \"[]{}'\x00\n€MarpmT", max_size=12), min_size=5, max_size=5),
    extra_column=st.sampled_from(["x", "^.*$", "*", "cells", "#line", "#0", "attributes_json", "near.lat", "date"]),
)
def test_no_text_crashes_the_reader(read_csv_text, cells, extra_column):
    try:
        records, rejections = read_csv_text(
            "requests", f"user_id|ts|max_price|near|exclude|{extra_column}\nu|{'|'.join(cells)}\nv|||||\n"
        )
    except UserError as error:
        assert "file.csv" in str(error)
    else:
        assert records or rejections
